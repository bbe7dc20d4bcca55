"""Processes on this machine that must not outlive the command."""

import contextlib
import logging
import shlex
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matrix.core.errors import BrokenError

_log = logging.getLogger(__name__)


class Children:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: list[subprocess.Popen[bytes]] = []
        self._closed = False

    def start(self, command: Sequence[str | Path], **options: Any) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise BrokenError("interrupted")
            _log.debug("starting %s", shlex.join(map(str, command)))
            # In a session of its own, so that Ctrl-C reaches the driver alone.
            child = subprocess.Popen(command, start_new_session=True, **options)
            self._running = [c for c in self._running if c.poll() is None] + [child]
        return child

    def run(
        self,
        command: Sequence[str | Path],
        given: str = "",
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> tuple[int, str, str]:
        pipe = subprocess.PIPE
        child = self.start(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=env)
        out, errors = child.communicate(given.encode())
        return child.returncode, out.decode(errors="replace"), errors.decode(errors="replace")

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for child in self._running:
            child.terminate()
        for child in self._running:
            reap(child)


def reap(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(10)
    child.kill()
    child.wait()
