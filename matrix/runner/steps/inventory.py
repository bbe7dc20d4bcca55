"""Asks a build what it has: its components and its parameters."""

import subprocess

from matrix.core.protocol.messages import InventoryRequest
from matrix.runner.tools import variables_with, with_tools

_SECONDS = 120


def inventory(request: InventoryRequest) -> str:
    """Return what the build prints, or nothing if it cannot say."""
    words = [with_tools(word) for word in request["command"]]
    try:
        output = subprocess.check_output(
            words,
            env=variables_with(request["environment"], request["path"]),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return output.decode(errors="replace")
