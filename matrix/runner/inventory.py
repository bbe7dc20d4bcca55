"""Asks a build what it has: its components and its parameters."""

import subprocess

from .job import TOOLS, TOOLS_FOLDER, Job
from .launch import environment_of

_SECONDS = 120


def inventory(command: list[str], job: Job) -> str:
    """Empty if the build cannot say."""
    words = [word.replace(TOOLS_FOLDER, str(TOOLS)) for word in command]
    try:
        output = subprocess.check_output(
            words,
            env=environment_of(job),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return output.decode(errors="replace")
