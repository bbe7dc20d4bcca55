"""Tells which files are scripts, mends what editors and downloads do to them, and starts them."""

import codecs
import os
import re
import shlex
from pathlib import Path

from matrix.core.decoding import decode
from matrix.core.errors import UsageError
from matrix.core.model.reproducer import known_suffix
from matrix.inputs.attachments.names import is_renamed_script
from matrix.inputs.projects.transcript import commands_of, is_transcript

HEAD_BYTES = 512
_SUFFIXES = (".sh", ".bash")
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh")
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Rust's `#![attribute]` is no interpreter line.
_INTERPRETER_LINE = re.compile(rb"#![ \t]*([/\w][^\r\n]*)")


def is_shell_script(path: Path) -> bool:
    """Return whether a file that the user named is a script, and not a program's source."""
    if known_suffix(path.name) or not path.is_file():
        return False
    with path.open("rb") as file:
        return is_shell_text(path.name, file.read(HEAD_BYTES))


def is_shell_text(name: str, content: bytes) -> bool:
    if _has_shell_suffix(name):
        return True
    head = content[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8)
    return head.lstrip().startswith(b"$ ") or _shell_in(head) is not None


def is_any_script(name: str, head: bytes) -> bool:
    """Return whether a file of a project is meant to be run, by a shell or by anything else."""
    head = head.removeprefix(codecs.BOM_UTF8)
    return _has_shell_suffix(name) or bool(_INTERPRETER_LINE.match(head))


def mended(content: bytes) -> bytes:
    """Return a script as Linux can run it."""
    if content.startswith(_UTF16_MARKS):
        content = decode(content).encode()
    # A self-extracting archive has a payload, in which every byte counts.
    if b"\0" in content:
        return content
    content = content.removeprefix(codecs.BOM_UTF8)
    if content.partition(b"\n")[0].endswith(b"\r"):
        content = content.replace(b"\r\n", b"\n")
    return content


def runnable(content: bytes) -> bytes:
    """Return the script that the user named, mended. Of a transcript, the commands remain."""
    text = mended(content).decode(errors="surrogateescape").replace("\r\n", "\n")
    if is_transcript(text) and not _has_own_commands(text):
        return commands_of(text).encode(errors="surrogateescape")
    return mended(content)


def command_for(name: str, content: bytes) -> str:
    """Return the command that starts a script in its folder."""
    content = runnable(content)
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
    return name.lower().endswith(_SUFFIXES) or is_renamed_script(name)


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
