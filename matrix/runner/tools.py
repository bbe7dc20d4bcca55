"""The folder that holds the runner and its scripts, and the variables of what it starts."""

import os
import subprocess
import sys
from pathlib import Path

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
