"""A command in a guest, whose input and output pass through the agent's calls."""

import base64
import contextlib
import os
import select
import shutil
import subprocess
import termios
from typing import TypedDict

from matrix.core.protocol.cluster import USER

_PIECE_BYTES = 32 * 1024
_ECHO_SECONDS = 0.02


class Relayed(TypedDict):
    taken: int  # bytes of the input
    outputs: list[str]  # in base64: a terminal's one, or the standard output and error
    status: int | None  # once it has ended, and all that it printed has been read


class Console:
    def __init__(
        self, command: list[str], variables: dict[str, str], folder: str, is_terminal: bool
    ) -> None:
        self._input: int | None
        if is_terminal:
            self._input, terminal = os.openpty()
            self._outputs, theirs = [self._input], [terminal] * 3
            command = ["setsid", "--ctty", *command]
        else:
            (reader, self._input), out, error = os.pipe(), os.pipe(), os.pipe()
            self._outputs, theirs = [out[0], error[0]], [reader, out[1], error[1]]
            command = ["setsid", *command]
        for each in (self._input, *self._outputs):
            os.set_blocking(each, False)
        for each in theirs:
            shutil.chown(f"/proc/self/fd/{each}", USER)
        self._process = subprocess.Popen(
            command,
            env=variables,
            cwd=folder,
            stdin=theirs[0],
            stdout=theirs[1],
            stderr=theirs[2],
            user=USER,
            group=USER,
        )
        for each in set(theirs):
            os.close(each)

    def relay(self, typed: str | None, size: list[int] | None) -> Relayed:
        """`typed` is in base64, or None at the input's end. `size` has rows and columns."""
        taken = self._take(typed)
        if size:
            termios.tcsetwinsize(self._outputs[0], (size[0], size[1]))
        status = self._process.poll()
        select.select(self._outputs, [], [], _ECHO_SECONDS if taken else 0)
        outputs = [base64.b64encode(_read(each)).decode() for each in self._outputs]
        return Relayed(taken=taken, outputs=outputs, status=None if any(outputs) else status)

    def _take(self, typed: str | None) -> int:
        if self._input is None or typed == "":
            return 0
        if typed is None:
            os.close(self._input)
            self._input = None
            return 0
        try:
            return os.write(self._input, base64.b64decode(typed))
        except OSError:  # it is not reading
            return 0


def _read(descriptor: int) -> bytes:
    said = b""
    with contextlib.suppress(OSError):  # there is no more for now
        while len(said) < _PIECE_BYTES and (piece := os.read(descriptor, _PIECE_BYTES)):
            said += piece
    return said
