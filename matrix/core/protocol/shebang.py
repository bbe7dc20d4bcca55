"""Reads a script's #! line."""

import os
import re

BOURNE_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_SHELLS = (*BOURNE_SHELLS, "csh", "tcsh")
# Rust's `#![attribute]` is no interpreter line.
INTERPRETER_LINE = re.compile(rb"#![ \t]*([/\w][^\r\n]*)")


def shell_in(head: bytes) -> list[str] | None:
    """Return the shell of a #! line, with its flags, but not the folder that it was in."""
    found = INTERPRETER_LINE.match(head)
    words = found[1].decode(errors="replace").split() if found else []
    if words and os.path.basename(words[0]).lower() == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    if not words or os.path.basename(words[0]).lower() not in _SHELLS:
        return None
    # A login shell would set PATH anew, and so lose the cell's MPI.
    flags = [word.replace("l", "") if re.fullmatch(r"-\w+", word) else word for word in words[1:]]
    return [os.path.basename(words[0]).lower(), *(f for f in flags if f not in ("-", "--login"))]


def interpreter_of(head: bytes) -> list[str]:
    """Return the words that go before a script's path, to start it."""
    return shell_in(head) or ([] if INTERPRETER_LINE.match(head) else ["bash"])
