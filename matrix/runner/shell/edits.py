"""Finds what a person has changed in a staged job's folder."""

import base64
import contextlib
import fcntl
import os
import signal
from collections.abc import Iterator
from pathlib import Path

from matrix.core.protocol.limits import KEPT_BYTES
from matrix.core.protocol.messages import EditsReply
from matrix.core.protocol.staging import OURS
from matrix.runner.nodes import processes

_LENT = f"{OURS}/lent"  # it has the id of a process that has taken the files elsewhere
_LARGEST_NEW_FILE = 2**20


@contextlib.contextmanager
def lent(folder: Path) -> Iterator[None]:
    """Say that we have the files elsewhere, and bring them back on SIGHUP."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # then no driver will ask either
            note = stack.enter_context((folder / _LENT).open("w"))
            fcntl.flock(note, fcntl.LOCK_EX)
            print(os.getpid(), file=note, flush=True)
        yield


class Edits:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._before = self._states()

    def collect(self) -> EditsReply:
        """Return the changed files, and the new ones that a person may have written."""
        self._recall()
        files, left, room = {}, [], KEPT_BYTES
        states = self._states()
        for name in sorted(states, key=lambda name: (name not in self._before, name)):
            size, is_new = states[name][0], name not in self._before
            if states[name] == self._before.get(name) or (is_new and size > _LARGEST_NEW_FILE):
                continue
            try:
                content = (self._folder / name).read_bytes() if size <= room else None
            except OSError:
                content = None
            if content is None:
                left.append(name)
            elif not (is_new and b"\0" in content):
                files[name] = base64.b64encode(content).decode()
                room -= size
        return EditsReply(files, tuple(left))

    def _recall(self) -> None:
        """A shell outlives the terminal that was closed under it."""
        with contextlib.suppress(FileNotFoundError), (self._folder / _LENT).open() as note:
            try:
                fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                processes.send(int(note.read()), signal.SIGHUP)
                fcntl.flock(note, fcntl.LOCK_EX)

    def _states(self) -> dict[str, tuple[int, int]]:
        states = {}
        for path in self._folder.rglob("*"):
            name = path.relative_to(self._folder)
            if name.parts[0] != OURS and path.is_file() and not path.is_symlink():
                about = path.stat()
                states[str(name)] = (about.st_size, about.st_ctime_ns)
        return states
