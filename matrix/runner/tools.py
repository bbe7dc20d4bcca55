"""The folder that holds the runner and its scripts, and the variables of what it starts."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from matrix.core.protocol.cluster import START_SCRIPT
from matrix.core.protocol.job import TOOLS_FOLDER

TOOLS_HERE = Path(__file__).parents[2]
START_HERE = [sys.executable, "-I", "-S", str(TOOLS_HERE / START_SCRIPT)]
_INVENTORY_SECONDS = 120


def with_tools(word: str) -> str:
    return word.replace(TOOLS_FOLDER, str(TOOLS_HERE))


def variables_with(environment: dict[str, str], path: list[str]) -> dict[str, str]:
    """Return our own variables, with a job's on top."""
    added = {name: with_tools(value) for name, value in environment.items()}
    return {**os.environ, **added, "PATH": ":".join([*path, os.environ["PATH"]])}


def write_command(path: Path, words: list[str]) -> None:
    write_script(path, f'exec {shlex.join(words)} "$@"\n')


def write_script(path: Path, lines: str) -> None:
    path.write_text(f"#!/bin/sh\n{lines}")
    path.chmod(0o755)


def become(command: list[str], variables: dict[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")


def inventory_from(command: list[str], variables: dict[str, str]) -> str:
    """Return what a build prints of its components and parameters, or nothing if it cannot say."""
    words, null = list(map(with_tools, command)), subprocess.DEVNULL
    try:
        output = subprocess.check_output(
            words, env=variables, stdin=null, stderr=null, timeout=_INVENTORY_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return output.decode(errors="replace")
