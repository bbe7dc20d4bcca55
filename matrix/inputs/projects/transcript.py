"""Turns a pasted shell session into a script."""

import re

from matrix.inputs.shell import nodes_of, parse, text_of

_PLACE = r"(?:\[[\w.-]+@[^\]]*\]|[\w.-]+@[\w.-]+(?:[: ][^$#%>]*)?|(?:ba|z)?sh-[\d.]+|shell)"
# A bare `#` begins a comment, and a bare `>` goes on with a command.
_FOLDER = r"(?:[\w.-]+:)?(?:[~/][\w./~-]* ?)?"
_PROMPT = re.compile(rf"[ \t]*(?:\([\w./ -]+\) ?)*(?:{_PLACE} ?[$#%>]|{_FOLDER}[$%\u276f])[ \xa0]")
# Any other prompt shows itself by a command of the MPI's behind it.
_UNKNOWN_PROMPT = re.compile(
    r"(?![ \t]*[#>+]).{0,80}?(?:[^\s=-][#>]|[$%\u276f\u00bb]|^\u279c +\S+)[ \xa0]"
    r"(?=mpi(?:run|exec) +[-./]|mpi(?:cc|cxx|c\+\+|f\w+) )"
)
_SECOND_PROMPT = re.compile(r"[ \t]*>(?: |$)")


def is_transcript(text: str) -> bool:
    """A script may print a prompt, or write one into a file."""
    rows = [row for row, line in enumerate(text.split("\n")) if _PROMPT.match(line)]
    if not rows:
        return False
    root = parse(text)
    quoted = {
        row
        for node in nodes_of(root, "heredoc_redirect", "string", "raw_string")
        for row in range(node.start_point.row + 1, node.end_point.row + 1)
    }
    return not quoted.issuperset(rows)


def commands_of(transcript: str) -> str:
    """Return the commands. Output becomes comments, so each command keeps its line's number."""
    lines, command, end_of_document = [], "", ""
    for line in transcript.removesuffix("\n").split("\n"):
        prompt = _PROMPT.match(line) or _UNKNOWN_PROMPT.match(line)
        if end_of_document:
            lines.append(_without_second_prompt(line))
            if lines[-1].strip() == end_of_document:
                lines[-1], end_of_document, command = end_of_document, "", ""
            continue
        if prompt:
            typed = command = line[prompt.end() :]
        elif _goes_on(command):
            typed = _without_second_prompt(line)
            command += f"\n{typed}"
        else:
            lines.append(f"# {line}".rstrip())
            command = ""
            continue
        lines.append(typed)
        for start in nodes_of(parse(f"{typed}\n"), "heredoc_start"):
            end_of_document = text_of(start).strip("'\"\\")
    return "\n".join(lines) + "\n"


def _without_second_prompt(line: str) -> str:
    found = _SECOND_PROMPT.match(line)
    return line[found.end() :] if found else line


def _goes_on(command: str) -> bool:
    """Return whether a shell would ask for another line."""
    return command.endswith("\\") or parse(f"{command}\n").has_error
