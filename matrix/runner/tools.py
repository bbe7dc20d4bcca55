"""The folder that holds the runner and its scripts, and the variables of what it starts."""

import os
from pathlib import Path

from matrix.core.protocol.job import TOOLS_FOLDER

TOOLS_HERE = Path(__file__).parents[2]


def with_tools(word: str) -> str:
    return word.replace(TOOLS_FOLDER, str(TOOLS_HERE))


def variables_with(environment: dict[str, str], path: list[str]) -> dict[str, str]:
    """Return our own variables, with a job's on top."""
    added = {name: with_tools(value) for name, value in environment.items()}
    return {**os.environ, **added, "PATH": ":".join([*path, os.environ["PATH"]])}


def take_launcher_timeout(variables: dict[str, str]) -> int:
    """Take over the launcher's own limit, at which it would end a job before we had its stacks."""
    seconds = variables.pop("MPIEXEC_TIMEOUT", "").strip()
    return int(seconds) if seconds.isdecimal() else 0
