"""Finds the prompts of a terminal session, as it was pasted or as `script` recorded it."""

import re
from dataclasses import dataclass

from matrix.core.protocol.launcher_line import WRAPPERS, is_a_launch, names_a_launcher
from matrix.inputs.shell import nodes_of, parse

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|[()][\w]|[=>78M])|\a")
_TIME = r"(?:\d{4}-\d\d-\d\d[ T])?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?Z?)?(?: ?[AP]M)?"
_STAMP = re.compile(rf"(?:\[{_TIME}\]|(?:[A-Z][a-z]{{2}} +\d+ )?{_TIME}) ?")
_TIME_AT_THE_RIGHT = re.compile(rf"(?<! ) {{4,}}(?:\S+ ){{0,4}}\[?{_TIME}\]?\s*$")
_BEFORE = rf"[ \t]*(?:{_STAMP.pattern}|\([\w./: -]+\) ?)*"  # such as conda's environment
_BRANCH = r"(?: ?(?:git:)?[(\[][^()\[\]]{1,60}[)\]]){0,2}"
_FOLDER = r"[~/][\w./~+-]*"
_PLACES = (
    rf"\[(?:{_TIME} )?[\w.-]+@[^\]]*\](?::?{_FOLDER})?{_BRANCH} ?[$#%>]",
    r"[\w.-]+@[\w.-]+(?:[: ][^$#%>]{0,200})?[$#%>\u276f]",
    r"(?:(?:ba|z)?sh-[\d.]+|shell|Singularity|Apptainer) ?[$#%>]",
    rf"[\w.-]+:{_FOLDER}{_BRANCH} ?[$#%>]",
    rf"[\w.-]+:[\w.~-]+ [a-z][\w.-]*{_BRANCH}[$#]",  # macOS
    rf"\[[\w.-]+:[^\]]*\] [a-z][\w.-]*[%#]|\[[\w.~/ -]+\]{_BRANCH}\$",
    r"PS (?:[A-Z]:|/)[^>]*>",
    r"\u279c +\S+(?: git:\([^)]*\))?(?: \u2717)?",  # oh-my-zsh
)
_PLACED = re.compile(rf"{_BEFORE}(?:{'|'.join(_PLACES)})(?: |$|(?<=[\]~]\$)|(?<=\w\$)(?=mpi))")
# A bare `#` begins a comment, and a bare `>` goes on with a command.
_BARE = re.compile(
    rf"{_BEFORE}(?:(?:{_FOLDER}{_BRANCH} ?)?[$%\u276f\u03bb]"
    r"|[\u2514\u2570][\u2500\u257c]* ?[$#%>\u276f\u27a4\u03bb]?)(?: |$)"
)
_MPI_COMMAND = r"(?:\S*/)?(?:(?:mpi(?:run|exec)\S*|srun) +[-./]|mpi(?:cc|cxx|c\+\+|f\w+) )"
_USUAL_COMMAND = re.compile(
    rf"{_MPI_COMMAND}|\./\w|\w+=|\$[{{(\w]|(?:cat|cd|ls|make|cmake|ctest|export|module|echo|printf"
    r"|python3?|pytest|gcc|g\+\+|gfortran|time(?!  )|timeout|env|sudo|sbatch|salloc|qsub|bash|sh"
    r"|for|if|set|source|ulimit|mkdir|cp|mv|rm|diff|cmp|grep|uname|which|ompi_info|mpichversion"
    r")(?: |$)"
)
# A program may print a line of nothing else, such as `rank=0 size=2`.
_ASSIGNMENTS = re.compile(r"""^(?:\w+=(?:"[^"]*"|'[^']*'|\S)*+ +)+(?:\w+=\S*$)?""")
_LAUNCHERS_PROSE = re.compile(r"\S+ (?:noticed|detected|has|was|is|could|does|will) ")
# Any other prompt shows itself by a command of the MPI's behind it.
_UNKNOWN = re.compile(
    r"(?![ \t]*(?:[#>+*!]|/[/*]))(?P<start>[ \t]{0,16}+\W{0,3}\w{0,40}+)[^\"'`]{0,80}?"
    rf"(?P<end>(?<![=-])[#>]|[$%\u276f\u00bb\u2192\u27a4]) +(?={_MPI_COMMAND})"
)
_FIRST_OF_TWO_LINES = re.compile(
    r"[\u250c\u256d]|.*\w ?@ ?\w|(?:\(\S+\) )?(?:~|/\w)|\S+ (?:on|via|took) |\[?\d\d:\d\d"
)
_LONGEST_PROMPT = 400


@dataclass(frozen=True)
class Prompts:
    """The prompts that one session may have."""

    own: tuple[re.Pattern[str], ...] = ()

    def at_start_of(self, line: str) -> str:
        found = (each.match(line[:_LONGEST_PROMPT]) for each in (_PLACED, _BARE, *self.own))
        return next((each[0] for each in found if each), "")

    def after_output(self, line: str, before: str) -> tuple[str, str]:
        """Return the end of what a command printed at the prompt `before`, and the next prompt."""
        end, found, _ = line.partition(before.strip() + " ")
        if found and end.strip() and len(before.strip()) > 3 and not self.at_start_of(line):
            return end, found
        end = "^C" if line.startswith("^C") else ""
        prompt = self.at_start_of(line.removeprefix(end))
        is_like_the_last = not before or _sign_of(prompt) == _sign_of(before)
        typed = line[len(end + prompt) :]
        is_a_command = _is_usual(typed) or is_a_launch(typed.split())
        return end, prompt if is_like_the_last or is_a_command else ""

    def after_a_file(self, line: str, before: str) -> tuple[str, str]:
        """Return the end of a file that was shown at the prompt `before`, and the next prompt.

        The file may hold what looks like a bare prompt, and its last line may have no end.
        """
        prompt, is_bare = self.at_start_of(line), len(before.strip()) == 1
        is_usual = _is_usual(line[len(prompt) :])
        if len(prompt.strip()) > 1 and (is_usual or prompt.strip()[-1] == before.strip()[-1]):
            at = line.find(before)
            if at <= 0 or is_bare or _PLACED.match(line[:at] + " $"):
                return "", prompt
            return line[:at], before
        if prompt.rstrip() == before.rstrip():
            return "", prompt if is_usual or prompt.strip() not in "#>" else ""
        end, found, typed = line.partition(before.lstrip())
        if (
            found
            and end.strip()
            and (not is_bare or _uses_mpi(typed) or re.match("make|cat ", typed))
        ):
            is_a_remark = is_bare and (end[-1].isspace() or "#" in before)
            return ("", "") if is_a_remark else (end, found)
        return "", ""


def _sign_of(prompt: str) -> str:
    return "\u279c" if "\u279c" in prompt else prompt.strip()[-1:]


def _uses_mpi(typed: str) -> bool:
    words = (command := _ASSIGNMENTS.sub("", typed)).split() or [""]
    leads = names_a_launcher(words[0]) or re.fullmatch(rf"(?:\S*/)?(?:{WRAPPERS}|exec)", words[0])
    is_prose = _LAUNCHERS_PROSE.match(command)
    return bool(re.match(_MPI_COMMAND, command) or (leads and is_a_launch(words) and not is_prose))


def _is_usual(typed: str) -> bool:
    return bool(_USUAL_COMMAND.match(typed)) or _uses_mpi(typed)


def as_on_the_screen(text: str) -> list[str]:
    """Return the lines without colours, without what was erased, and without a log's times."""
    lines = []
    for line in _ESCAPE.sub("", text).replace("\xa0", " ").removesuffix("\n").split("\n"):
        shown: list[str] = []
        for character in line.rstrip("\r").rpartition("\r")[2]:
            if character == "\b":
                del shown[-1:]
            else:
                shown.append(character)
        lines.append("".join(shown))
    if all(_STAMP.match(line) for line in lines if line):
        return [_STAMP.sub("", line, count=1) for line in lines]
    return lines


def without_right_prompt(typed: str) -> str:
    return _TIME_AT_THE_RIGHT.sub("", typed)


def prompts_of(lines: list[str]) -> Prompts | None:
    """Return None for a script, which may print a prompt or write one into a file."""
    first = next((line for line in map(str.strip, lines) if line and line[0] != "#"), "")
    if lines[0].startswith("#!") and not (first.startswith("$ ") or _PLACED.match(first)):
        return None
    own, rows = set(), []
    has_plain_commands = any(_is_usual(line.lstrip()) for line in lines)
    for row, line in enumerate(lines):
        found = None if _is_usual(line.lstrip()) else _UNKNOWN.match(line[:_LONGEST_PROMPT])
        if len(line.strip()) > 1 and Prompts().at_start_of(line):
            rows.append(row)
        elif found and not (has_plain_commands and " # " in found[0]):  # which is a comment
            start = re.sub(r"\d+", r"\\d+", re.escape(found["start"]))
            own.add(rf"{start}[^\"'`]{{0,80}}?(?<![=-]){re.escape(found['end'])}(?: +|$)")
            rows.append(row)
    prompts = Prompts(tuple(map(re.compile, sorted(own)[:8])))
    is_session = bool(rows) and (not rows[0] or not _quoted_rows(lines).issuperset(rows))
    typed = (lines[row].removeprefix(prompts.at_start_of(lines[row])) for row in rows)
    if not (is_session and any(map(_is_usual, typed))):
        for sign in (each for each in "#>" if _is_the_prompt(each, lines)):
            return _bare(sign)
    return prompts if is_session else None


def as_root(prompts: Prompts) -> Prompts:
    return Prompts((*prompts.own, *_bare("#").own))


def has_two_lines(above: list[str]) -> bool:
    """`above` has the line above each prompt. A paste may begin below the first of them."""
    starts = {line.partition(" ")[0] for line in above}
    if len(above) > 1 and len(starts) == 1 and starts != {""}:
        return True
    return all(map(_FIRST_OF_TWO_LINES.match, above[1:]))


def _bare(sign: str) -> Prompts:
    return Prompts((re.compile(rf"[ \t]*{sign}(?: |$)"),))


def _is_the_prompt(sign: str, lines: list[str]) -> bool:
    """Say whether all that looks like a command stands behind the sign, but for files shown."""
    launches = shows = False
    for line in map(str.strip, lines):
        if line.startswith(f"{sign} ") and _is_usual(line[2:]):
            launches = launches or _uses_mpi(line[2:])
            shows = line.startswith("cat ", 2) or line.endswith("\\")
        elif not shows and _is_usual(_ASSIGNMENTS.sub("", line)):
            return False
    return launches


def _quoted_rows(lines: list[str]) -> set[int]:
    root = parse("".join(f"{line}\n" for line in lines))
    return {
        row
        for node in nodes_of(root, "heredoc_redirect", "string", "raw_string")
        for row in range(node.start_point.row + 1, node.end_point.row + 1)
    }
