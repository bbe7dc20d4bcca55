"""Reads what the compiler, the linker and make said when a program did not build."""

import re
from collections.abc import Iterator

_LONGEST_LINE, _LONGEST_CAUSE = 1000, 300
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x1b\]8;[^\x07\x1b]*(?:\x07|\x1b\\)")
_TEMPORARY_OBJECT = re.compile(r"(?<!\S)/\S*/cc\w{6}(?:\.\w+)*\.o\b")
_LINKER = re.compile(r"(?:\S*[/-])?ld(?:\.\w+)?: (?:error: )?")
_SYMBOL = re.compile(r"(?:undefined reference to|multiple definition of) [^;]*")
_FORTRAN_PLACE = re.compile(r"\S+:\d+:\d+:$")
_ERROR = re.compile(r"\b[Ee]rror: |^\w*Error\b|^Sorry: ")
# These only say that a step failed, or quote the source, or lead up to the line that matters.
_CHATTER = re.compile(
    r"collect2: |compilation terminated|g?make(?:\[\d+\])?: (?:\*\*\* \[|Leaving|Entering)"
    r"|\s*\d*\s\|"
)
_ASIDE = re.compile(r"warning: |: in function |^skipping |^NOTE: ", re.IGNORECASE)
_PLAIN_QUOTES = str.maketrans("\u2018\u2019", "''")
_MISSING = [
    re.compile(pattern)
    for pattern in (
        r"^\S+ [Ff]atal [Ee]rror: (?!#error)(.+): No such file or directory",
        r"^\S+ error: (?!#error)(.+): (?:No such file or directory|linker input file not found)",
        r"Error: (?:Can't|Cannot) open (?:included|module) file '(.+?)'",
        r"Error: Module file '(.+?)' has not been generated",
        r"^\S*ld(?:\.\w+)?: cannot find ([^:]+)",
        r"^g?make\S* \*\*\* No rule to make target [`'](.+?)'",
        r"^g?make\S* \*\*\* No targets specified and no (makefile) found",
        r"^\S+ (?:\d+: |line \d+: )?(?:\.: )?cannot open (.+): No such file",
        r"^\S+ (?:\d+: |line \d+: )?([^: ]+): (?:not found|No such file or directory)$",
    )
]


def cause_in(log: str) -> str:
    """Return the line that says best why the build failed."""
    lines = [line for line in _lines(log) if not _CHATTER.match(line)]
    last = lines[-1].strip()[:_LONGEST_CAUSE] if lines else "the compiler gave no reason"
    return first_error_in(log) or last


def first_error_in(log: str) -> str:
    """Return the first error of a compiler or a linker, among other output, if there is one."""
    error = next(_errors([line for line in _lines(log) if not _CHATTER.match(line)]), "")
    return _TEMPORARY_OBJECT.sub("an object file", error).strip()[:_LONGEST_CAUSE]


def files_missed_in(log: str) -> tuple[str, ...]:
    """Return the files that the tools could not find. A library is named as `-lNAME`."""
    matches = (
        pattern.search(line)
        for line in _lines(log.translate(_PLAIN_QUOTES))
        for pattern in _MISSING
    )
    return tuple(dict.fromkeys(found[1] for found in matches if found))[:20]


def _lines(log: str) -> list[str]:
    # Cutting each line keeps the time linear in the log, whatever the patterns do within one.
    return [_COLOUR.sub("", line[:_LONGEST_LINE]) for line in log.splitlines() if line.strip()]


def _errors(lines: list[str]) -> Iterator[str]:
    place = ""
    for line in lines:
        linker = _LINKER.match(line)
        if _FORTRAN_PLACE.match(line):
            place = f"{line} "
        elif symbol := _SYMBOL.search(line):
            yield symbol[0]
        elif linker and not _ASIDE.search(line[linker.end() :]):
            yield line[linker.end() :]
        elif _ERROR.search(line):
            yield place + line if line.startswith(("Error", "Fatal Error")) else line
