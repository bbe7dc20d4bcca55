"""Tells whether one of our limits, and not the MPI, ended a cell."""

import errno
import os
import re
import tempfile
from pathlib import Path

from matrix.core import cgroup
from matrix.core.protocol.diagnosis import Limit
from matrix.core.protocol.limits import MAX_PROCESSES
from matrix.runner.nodes import processes

_MOST_BYTES_A_LOOK = 512 * 2**20


class KernelLimits:
    """These limits are kept by a container's or a guest's kernel, which counts each time."""

    def __init__(self, own_kernel: bool = False) -> None:
        self._own_kernel = own_kernel
        self._seen = self._counts()

    def reached(self) -> Limit | None:
        before, self._seen = self._seen, self._counts()
        return next((limit for limit, count in self._seen.items() if count > before[limit]), None)

    def _counts(self) -> dict[Limit, int]:
        if self._own_kernel:
            return {Limit.MEMORY: _counter(Path("/proc/vmstat"), "oom_kill")}
        return {Limit.MEMORY: cgroup.memory_kills(), Limit.PROCESSES: cgroup.refused_forks()}


class SampledLimits:
    """These limits are for the user's machine, where nothing keeps them unless we look."""

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._kills = cgroup.memory_kills()

    def reached(self) -> Limit | None:
        # A batch system gives a job a cgroup, whose limit may be far below ours.
        before, self._kills = self._kills, cgroup.memory_kills()
        if self._kills > before:
            return Limit.MEMORY
        living = processes.descendants()
        if len(living) > MAX_PROCESSES:
            return Limit.PROCESSES
        # Resident sizes count shared pages once for each rank: a cheap first look, no more.
        if sum(p.memory for p in living) <= self._memory:
            return None
        shares = sum(_counter(Path(f"/proc/{p.pid}/smaps_rollup"), "Pss:") for p in living)
        return Limit.MEMORY if shares * 1024 > self._memory else None


class LowWater:
    """Notes that a disk was about to fill, since a job may remove its files when a write fails."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._last = folder, os.statvfs(folder)
        self.was_reached = False

    def look(self) -> None:
        before, now = self._last, os.statvfs(self._folder)
        self._last = now
        # At its present pace, it could be full and empty again before the next look.
        taken = (before.f_bavail - now.f_bavail) * now.f_frsize
        if now.f_blocks and now.f_bavail * now.f_frsize < min(2 * taken, _MOST_BYTES_A_LOOK):
            self.was_reached = True
        if now.f_files and now.f_favail < 2 * (before.f_favail - now.f_favail):
            self.was_reached = True


def is_full(folder: str) -> bool:
    """Try to write there, which also meets a quota that the file system's figures do not show."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(256 * 1024))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False


def _counter(file: Path, key: str) -> int:
    try:
        found = re.search(rf"^{key} +(\d+)", file.read_text(), re.MULTILINE)
    except OSError:
        return 0
    return int(found[1]) if found else 0
