"""Finds the launches that a script attempted, or may yet attempt, and that never reach us."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from matrix.protocol.diagnosis import Cause, Diagnosis
from matrix.protocol.job import Script
from matrix.protocol.launcher_line import is_a_launch, names_a_launcher
from matrix.runner.launch import records
from matrix.runner.scripts.compiles import Compiles

# bash executes nothing for a command that is not on PATH, so `exec.h` would not see it.
_NOT_FOUND_HANDLER = """() {
    printf '0 unstarted 2 %s\\n' "${*//$'\\n'/ }" >> "$MPI_MATRIX_UNSTARTED"
    printf '%s: line %s: %s: command not found\\n' "$0" "$BASH_LINENO" "$1" >&2
    return 127
}"""
_SHELLS_COMPLAINT = re.compile(
    r"^(?P<shell>\S{1,300}): (?:line )?(?P<line>\d{1,9}): (?P<said>(?:cannot (?:open|create) )?"
    r"(?P<word>[^:\n]{1,300}): (?:(?:command )?not found|No such file.*|Permission denied"
    r"|Directory nonexistent|ambiguous redirect))$",
    re.MULTILINE,
)
_INTERPRETER = re.compile(r"(?:ba|da|k|z|t?c)?sh|python[\d.]*|perl")
_STARTS_COMMANDS = ("make", "gmake", "ninja", "ctest", "xargs")


def variables_for_noting(log: Path) -> dict[str, str]:
    return {
        "MPI_MATRIX_UNSTARTED": str(log),
        "BASH_FUNC_command_not_found_handle%%": _NOT_FOUND_HANDLER,
    }


def launch_never_started(
    script: Script, log: Path, said: str, compiles: Compiles
) -> Diagnosis | None:
    """`said` is the script's output, in which its shell tells of a failed redirection too."""
    for _, note in records.read_notes(log):
        words = note.text.split() or [""]
        if compiles.has_failed(os.path.basename(words[0])):
            return Diagnosis(Cause.COMPILE_ERROR, f"{words[0]} was started, but did not compile")
        if is_a_launch(words) or words[0] in ("-n", "-np"):  # as after an unset $MPIRUN
            why = f"{words[0]}: {os.strerror(note.number)}"
            return _never_started(f"`{note.text[:120]}`", why)
    entry = ["bash", *_words_of(script)[:3]]
    for found in _SHELLS_COMPLAINT.finditer(said):
        own = script["shell"]["launch_lines"].get(found["line"])
        is_a_launchs = own is not None and (not own or found["word"] in own)
        if found["shell"] not in entry:  # dash has no handler, and we do not know this file
            is_a_launchs = names_a_launcher(found["word"]) and found["said"].endswith(": not found")
        if is_a_launchs:
            return _never_started(f"on line {found['line']}", found["said"])
    return None


def may_launch(
    words: list[str], script: Script, mentions_a_launcher: Callable[[str], bool]
) -> bool:
    """Say whether a process that the script left in the background could still start a launch."""
    name, *arguments = words
    if arguments == ["-c", script["command"]] or words == _words_of(script):  # a subshell
        return script["shell"]["launches_in_the_background"]
    if os.path.basename(name) in _STARTS_COMMANDS:
        return True
    if any(map(names_a_launcher, " ".join(words).replace(";", " ").split())):
        return True
    file = next((word for word in arguments if not word.startswith("-")), "")
    return bool(_INTERPRETER.fullmatch(os.path.basename(name))) and mentions_a_launcher(file)


def _never_started(which: str, why: str) -> Diagnosis:
    return Diagnosis(Cause.SETUP, f"the launch {which} never started ({why})")


def _words_of(script: Script) -> list[str]:
    try:
        return shlex.split(script["command"])
    except ValueError:
        return []
