"""Reads shell scripts and pasted sessions with a real grammar, and makes them fit to run."""

import codecs
import os
import re
import shlex
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tree_sitter import Language, Node, Parser

from matrix.core.errors import UsageError
from matrix.core.model.reproducer import known_suffix
from matrix.inputs.files import SHELL_SUFFIXES, UTF16_MARKS, decode, is_renamed_script, read_head

HEAD_BYTES = 512
UNKNOWN = "\0"  # in a word, stands for what only a run fills in
BOURNE_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_SHELLS = (*BOURNE_SHELLS, "csh", "tcsh")
# Rust's `#![attribute]` is no interpreter line.
_INTERPRETER_LINE = re.compile(rb"#![ \t]*([/\w][^\r\n]*)")
_PLACE = r"(?:\[[\w.-]+@[^\]]*\]|[\w.-]+@[\w.-]+(?:[: ][^$#%>]*)?|(?:ba|z)?sh-[\d.]+|shell)"
# A bare `#` begins a comment, and a bare `>` goes on with a command.
_FOLDER = r"(?:[\w.-]+:)?(?:[~/][\w./~-]* ?)?"
_PROMPT = re.compile(rf"[ \t]*(?:\([\w./ -]+\) ?)*(?:{_PLACE} ?[$#%>]|{_FOLDER}[$%\u276f])[ \xa0]")
# Any other prompt shows itself by a command of the MPI's behind it.
_UNKNOWN_PROMPT = re.compile(
    r"(?![ \t]*[#>+]).{0,80}?(?:[^\s=-][#>]|[$%\u276f\u00bb]|^\u279c +\S+)[ \xa0]"
    r"(?=mpi(?:run|exec) +[-./]|mpi(?:cc|cxx|c\+\+|f\w+) )"
)
_SECOND_PROMPT = re.compile(r"^[ \t]*>(?: |$)")


def parse(text: str) -> Node:
    return Parser(_bash()).parse(text.encode(errors="replace")).root_node


def nodes_of(root: Node, *kinds: str) -> Iterator[Node]:
    """Yield the nodes of these kinds, in the order of the text."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.type in kinds:
            yield node
        waiting += reversed(node.children)


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def words_of(command: Node) -> tuple[str, ...]:
    """Return them unquoted. One that is known only when the script runs is as written."""
    words = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    return tuple(map(_unquoted, words))


def _unquoted(word: Node) -> str:
    try:
        return " ".join(shlex.split(text_of(word)))
    except ValueError:
        return text_of(word)


@cache
def _bash() -> Language:
    import tree_sitter_bash

    return Language(tree_sitter_bash.language())


def is_shell_script(path: Path) -> bool:
    """Return whether a file that the user named is a script, and not a program's source."""
    if known_suffix(path.name) or not path.is_file():
        return False
    return is_shell_text(path.name, read_head(path, HEAD_BYTES))


def is_shell_text(name: str, content: bytes) -> bool:
    if _has_shell_suffix(name):
        return True
    head = content[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8)
    return head.lstrip().startswith(b"$ ") or _shell_in(head) is not None


def is_any_script(name: str, head: bytes) -> bool:
    """Return whether a file of a project is meant to be run, by a shell or by anything else."""
    head = head.removeprefix(codecs.BOM_UTF8)
    return _has_shell_suffix(name) or bool(_INTERPRETER_LINE.match(head))


def normalize_script(content: bytes) -> bytes:
    """Return a script in UTF-8, with Unix line ends and no byte-order mark."""
    if content.startswith(UTF16_MARKS):
        content = decode(content).encode()
    # A self-extracting archive has a payload, in which every byte counts.
    if b"\0" in content:
        return content
    content = content.removeprefix(codecs.BOM_UTF8)
    if content.partition(b"\n")[0].endswith(b"\r"):
        content = content.replace(b"\r\n", b"\n")
    return content


def runnable(content: bytes) -> bytes:
    """Return the user's own script, normalized. Of a transcript, the commands remain."""
    content = normalize_script(content)
    text = content.decode(errors="surrogateescape").replace("\r\n", "\n")
    if _is_transcript(text) and not _has_own_commands(text):
        return commands_of(text).encode(errors="surrogateescape")
    return content


def command_for(name: str, content: bytes) -> str:
    """Return the command that starts a runnable script in its folder."""
    if not content.strip():
        raise UsageError(f"the script {name} is empty")
    shell = _shell_in(content)
    if shell is None:
        shell = [] if _INTERPRETER_LINE.match(content) else ["bash"]
    return shlex.join([*shell, f"./{name}"])


def _has_own_commands(text: str) -> bool:
    """Return whether a #! line is followed by a plain command, before any prompt."""
    lines = (line.strip() for line in text.split("\n"))
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return text.startswith("#!") and not first.startswith("$")


def _has_shell_suffix(name: str) -> bool:
    return name.lower().endswith(SHELL_SUFFIXES) or is_renamed_script(name)


def _shell_in(head: bytes) -> list[str] | None:
    """Return the shell of a #! line, with its flags, but not the folder that it was in."""
    found = _INTERPRETER_LINE.match(head)
    words = found[1].decode(errors="replace").split() if found else []
    if words and os.path.basename(words[0]).lower() == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    if not words or os.path.basename(words[0]).lower() not in _SHELLS:
        return None
    # A login shell would set PATH anew, and so lose the cell's MPI.
    flags = [word.replace("l", "") if re.fullmatch(r"-\w+", word) else word for word in words[1:]]
    return [os.path.basename(words[0]).lower(), *(f for f in flags if f not in ("-", "--login"))]


def _is_transcript(text: str) -> bool:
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
            lines.append(_SECOND_PROMPT.sub("", line))
            if lines[-1].strip() == end_of_document:
                lines[-1], end_of_document, command = end_of_document, "", ""
            continue
        if prompt:
            typed = command = line[prompt.end() :]
        elif _goes_on(command):
            typed = _SECOND_PROMPT.sub("", line)
            command += f"\n{typed}"
        else:
            lines.append(f"# {line}".rstrip())
            command = ""
            continue
        lines.append(typed)
        for start in nodes_of(parse(f"{typed}\n"), "heredoc_start"):
            end_of_document = text_of(start).strip("'\"\\")
    return "\n".join(lines) + "\n"


def _goes_on(command: str) -> bool:
    """Return whether a shell would ask for another line."""
    return command.endswith("\\") or parse(f"{command}\n").has_error
