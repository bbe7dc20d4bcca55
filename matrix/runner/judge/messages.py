"""Picks, from the output of a program, an MPI or a compiler, what says what went wrong.

Our own searches are over one line of bounded length, so the time is linear in the output.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from matrix.core.protocol.job import ErrorPatterns
from matrix.core.text import with_detail
from matrix.runner.launch.records import Output

_LONGEST_LINE = 500
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[A-Za-z]")
# Sanitizers and valgrind put the process id before each line, and addresses after the finding.
_PROCESS_ID = re.compile(r"==\d+==\s?|\s?\(pid=\d+\)")
_ADDRESSES = re.compile(r" on (?:unknown )?address 0x.*")
_CRASH_CAUSE = re.compile(
    r"(?<=: )\S+:\d+: .*Assertion .* failed\.|what\(\): .*|terminate called .*|"
    r"^(?:free|malloc|double free|munmap_chunk|corrupted |\*\*\* stack smashing).*"
)
# A run-time library's own account of why it ended the program, or pytest's.
_LAST_WORDS = re.compile(
    r"SUMMARY: \w+Sanitizer: .*|ERROR STOP.*|Fortran runtime error: .*|^FAILED \S+::.*"
)
_COMPLAINT = re.compile(r"\b(?:wrong|fail|mismatch|expected|error)", re.IGNORECASE)
_SPEAKS_OF_AN_ERROR = re.compile(
    r"\b(?:wrong|incorrect|mismatch(?:es)?|fail(?:s|ed|ures?)?|errors?|corrupt(?:ed)?)\b", re.I
)
# As in "no errors", "0 failed", "mismatches: 0" and "max error = 1.2e-15".
_MEANS_NO_ERROR = re.compile(
    r"\b(?:no|not|0|zero|without|max(?:imum)?|mean|relative|absolute|rms|l2|std)\W+(?:\w+ )?"
    r"(?:wrong|incorrect|mismatch|fail|error|corrupt)\w*"
    r"|\b(?:wrong|incorrect|mismatch|fail|error|corrupt)\w*(?: \w+)?[\s:=]+"
    r"(?:0\b|[-+]?\d*\.\d|[-+]?\d+e-)",
    re.IGNORECASE,
)
_RULE = re.compile(r"^-{20,}$", re.MULTILINE)
MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_UNITTESTS_SUMMARY = re.compile(
    r"^Ran (\d{1,9}) tests? in [\d.]+s\n\n(?:OK|NO TESTS RAN)(?: \(skipped=(\d{1,9})\))?",
    re.MULTILINE,
)
_WARNS = re.compile(r"\s*WARNING")
_WRONG = re.compile(r"^[ \t]{0,80}(WRONG:.{0,500})", re.MULTILINE)
_TRACEBACK = "Traceback (most recent call last):"
_PYTESTS_EXPLANATION = re.compile(r"E {3,}(.*)")
# We build and run programs in folders of these names. Other files are a library's.
_OWN_FILE = r"(.*/(?:program|cell)-\d+/.+|(?!\.\./)[^/<].*)"
# Python and pytest print the innermost frame last, and Fortran prints it first.
_PYTHON_FRAME = re.compile(rf'  File "{_OWN_FILE}", line (\d+), in .*')
_PYTESTS_FRAME = re.compile(rf"{_OWN_FILE}(?<=\.py):(\d+): [\w.]*")
_FORTRAN_FRAME = re.compile(r"\tat (.*/(?:program|cell)-\d+/.+):(\d+)")

_LONGEST_COMPILER_LINE, _LONGEST_CAUSE = 1000, 300
_COMPILER_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x1b\]8;[^\x07\x1b]*(?:\x07|\x1b\\)")
_TEMPORARY_OBJECT = re.compile(r"(?<!\S)/\S*/cc\w{6}(?:\.\w+)*\.o\b")
_LINKER = re.compile(r"(?:\S*[/-])?ld(?:\.\w+)?: (?:error: )?")
_SYMBOL = re.compile(r"(?:undefined reference to|multiple definition of) [^;]*")
_FORTRAN_PLACE = re.compile(r"\S+:\d+:\d+:$")
_COMPILER_ERROR = re.compile(r"\b[Ee]rror: |^\w*Error\b|^Sorry: ")
# These only say that a step failed, or quote the source, or lead up to the line that matters.
_CHATTER = re.compile(
    r"collect2: |compilation terminated|g?make(?:\[\d+\])?: (?:\*\*\* \[|Leaving|Entering)"
    r"|\s*\d*\s\|"
)
_ASIDE = re.compile(r"warning: |: in function |^skipping |^NOTE: ", re.IGNORECASE)
_PLAIN_QUOTES = str.maketrans("\u2018\u2019", "''")
_MISSING_FILE = [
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


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


def own_lines(output: str, patterns: ErrorPatterns) -> list[str]:
    """Return the lines that the program wrote, without the MPI's, colours or process ids."""
    text = without_colours("\n".join(line[:_LONGEST_LINE] for line in output.split("\n")))
    for pattern in patterns["notices"]:
        text = re.sub(pattern, "", text, flags=re.MULTILINE)
    return [line for line in _PROCESS_ID.sub("", text).split("\n") if line.strip()]


def complaint(lines: list[str]) -> str:
    for line in reversed(lines):
        found = _LAST_WORDS.search(line)
        if found and not line.rstrip().endswith(":"):
            return _ADDRESSES.sub("", found[0].removeprefix("SUMMARY: "))
    last = lines[-1] if lines else ""
    exception = last_exception(lines) or _pytests_failure(lines)
    return exception or next(filter(_COMPLAINT.search, lines), last)


def headline(lines: list[str]) -> str:
    """Return the first line of a message, with the next if it only leads up to that, as numpy's."""
    first, second, *_ = [*filter(None, map(str.strip, lines)), "", ""]
    return f"{first} {second}".strip() if re.search(r"(?:^|: )[\w.]+:$", first) else first


def failing_line(lines: list[str]) -> str:
    """Return the program's innermost `file:line` in what its language printed as it ended."""
    frames = [
        *map(_PYTESTS_FRAME.fullmatch, reversed(lines)),
        *map(_PYTHON_FRAME.fullmatch, reversed(lines)),
        *map(_FORTRAN_FRAME.fullmatch, lines),
    ]
    found = next(filter(None, frames), None)
    return f"{os.path.basename(found[1])}:{found[2]}" if found else ""


def _pytests_failure(lines: list[str]) -> str:
    """Return the start of the last explanation, whose lines pytest marks with an E."""
    explanation: list[str] = []
    for found in map(_PYTESTS_EXPLANATION.match, reversed(lines)):
        if found:
            explanation.append(found[1])
        elif explanation:
            break
    return headline(explanation[::-1])


def advice_in(output: str) -> str:
    """Return the first paragraph that an MPI set between rules, or else the line that complains."""
    text = without_colours(output)
    blocks = [each.strip() for each in _RULE.split(text)[1::2] if not _WARNS.match(each)]
    if blocks:
        return blocks[0].partition("\n\n")[0]
    return complaint([line[:_LONGEST_LINE] for line in text.split("\n") if line.strip()])


def wrong_lines(output: str) -> list[str]:
    """Return the lines by which a program says that a result is wrong, whatever its status."""
    return _WRONG.findall(without_colours(output)) if "WRONG:" in output else []


def last_exception(lines: list[str]) -> str:
    """Return the line that names the exception of the last Python traceback, if there is one."""
    exception, statement, in_traceback = "", "", False
    for number, line in enumerate(lines):
        if line.endswith(_TRACEBACK):
            statement, in_traceback = "", True
        elif in_traceback and not line.startswith(" "):
            exception, in_traceback = headline(lines[number : number + 2]), False
        elif in_traceback and line.lstrip().startswith("assert"):
            statement = line.strip()
    return with_detail(exception, statement) if exception == "AssertionError" else exception


def missing_module(lines: list[str]) -> str:
    found = MISSING_MODULE.match(last_exception(lines))
    return found[1] if found else ""


def unittest_counts(output: str) -> list[tuple[int, int]]:
    """Return how many tests each of unittest's summaries has, and how many it skipped."""
    found = _UNITTESTS_SUMMARY.findall(without_colours(output)) if "Ran " in output else []
    return [(int(tests), int(skipped or 0)) for tests, skipped in found]


def crash_cause(lines: list[str]) -> str:
    for line in reversed(lines):
        if found := _CRASH_CAUSE.search(line):
            return found[0]
    return ""


def line_about_an_error(lines: list[str]) -> str:
    for line in lines:
        if _SPEAKS_OF_AN_ERROR.search(line) and _SPEAKS_OF_AN_ERROR.search(
            _MEANS_NO_ERROR.sub("", line)
        ):
            return line.strip()
    return ""


@dataclass(frozen=True)
class MpiReport:
    """The library's own account of an error or of a call of MPI_Abort."""

    time: float
    rank: int | None  # as the text gives it
    error: str = ""
    abort_code: int | None = None
    lost_peer: bool = False  # it only says that another rank has gone


def reports_in(output: Output, patterns: ErrorPatterns) -> Iterator[MpiReport]:
    for pattern in [*patterns["error"], *patterns["abort"]]:
        for found in re.finditer(pattern, output.text, re.MULTILINE):
            groups, time = found.groupdict(), output.time_of(found.start())
            rank = int(groups["rank"]) if groups.get("rank") else None
            if "code" in groups:
                yield MpiReport(time, rank, abort_code=int(groups["code"]))
            else:
                error = with_detail(groups.get("what") or found[0], groups.get("detail") or "")
                lost_peer = bool(re.search(patterns["lost_peer"], found[0]))
                yield MpiReport(time, rank, error, lost_peer=lost_peer)


def cause_in(log: str) -> str:
    """Return the line that says best why the build failed."""
    lines = [line for line in _compiler_lines(log) if not _CHATTER.match(line)]
    last = lines[-1].strip()[:_LONGEST_CAUSE] if lines else "the compiler gave no reason"
    return first_error_in(log) or last


def first_error_in(log: str) -> str:
    """Return the first error of a compiler or a linker, among other output, if there is one."""
    error = next(
        _compiler_errors([line for line in _compiler_lines(log) if not _CHATTER.match(line)]), ""
    )
    return _TEMPORARY_OBJECT.sub("an object file", error).strip()[:_LONGEST_CAUSE]


def files_missed_in(log: str) -> tuple[str, ...]:
    """Return the files that the tools could not find. A library is named as `-lNAME`."""
    matches = (
        pattern.search(line)
        for line in _compiler_lines(log.translate(_PLAIN_QUOTES))
        for pattern in _MISSING_FILE
    )
    return tuple(dict.fromkeys(found[1] for found in matches if found))[:20]


def _compiler_lines(log: str) -> list[str]:
    # Cutting each line keeps the time linear in the log, whatever the patterns do within one.
    return [
        _COMPILER_COLOUR.sub("", line[:_LONGEST_COMPILER_LINE])
        for line in log.splitlines()
        if line.strip()
    ]


def _compiler_errors(lines: list[str]) -> Iterator[str]:
    place = ""
    for line in lines:
        linker = _LINKER.match(line)
        if _FORTRAN_PLACE.match(line):
            place = f"{line} "
        elif symbol := _SYMBOL.search(line):
            yield symbol[0]
        elif linker and not _ASIDE.search(line[linker.end() :]):
            yield line[linker.end() :]
        elif _COMPILER_ERROR.search(line):
            yield place + line if line.startswith(("Error", "Fatal Error")) else line
