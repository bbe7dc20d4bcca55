"""Tells whether one of our limits, and not the MPI, ended a cell."""

import ctypes
import errno
import os
import re
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import TypedDict

from matrix.core import cgroup
from matrix.core.protocol.cluster import SHARE_BYTES, SHARE_FILES
from matrix.core.protocol.diagnosis import Limit
from matrix.core.protocol.limits import MAX_PROCESSES
from matrix.runner.errors import SetupError
from matrix.runner.nodes import processes

_MOST_BYTES_A_LOOK = 512 * 2**20
_BLOCK_BYTES = 4096
_GROUP_BYTES = 8 * _BLOCK_BYTES * _BLOCK_BYTES  # its bitmap is one block
_DESCRIPTOR = struct.Struct("<18xH8xH2x")  # bg_flags and bg_itable_unused
_BLOCK_UNINIT = 2
_FAILED_REQUEST = re.compile(rb" error, dev \w+, sector ")


class KernelLimits:
    """Kept by a container's or a guest's kernel, which counts each time that one is reached."""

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
    """For the user's machine, where nothing keeps a limit unless we look."""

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


class DiskMarks(TypedDict):
    """How full the disk behind the guests' share has been, though a job may remove its files.

    ext4 sets up a group's block bitmap and its inodes only on their first use, and never undoes
    that, so its descriptors are high-water marks.
    """

    bytes_never_used: int
    inodes_never_used: int
    has_failed: bool  # the host refused a request


def make_disk(image: Path) -> None:
    with image.open("wb") as file:
        file.truncate(SHARE_BYTES)
    # No journal and few inodes, so that little is written; the root belongs to our user.
    options = ["-q", "-O", "^has_journal,^64bit,sparse_super2,metadata_csum", "-E", "root_owner"]
    options += ["-b", str(_BLOCK_BYTES), "-N", str(SHARE_FILES), "-m", "0"]
    made = subprocess.run(["/usr/sbin/mkfs.ext4", *options, image], capture_output=True)
    if made.returncode:
        raise SetupError(f"cannot make the server's disk: {made.stderr.decode(errors='replace')}")


def marks_of(device: str) -> DiskMarks:
    """Call this in the guest that has mounted the device, whose cache has the latest figures."""
    with open(device, "rb") as disk:
        disk.seek(_BLOCK_BYTES)
        table = disk.read(SHARE_BYTES // _GROUP_BYTES * _DESCRIPTOR.size)
    groups = list(_DESCRIPTOR.iter_unpack(table))
    return DiskMarks(
        bytes_never_used=sum(_GROUP_BYTES for flags, _ in groups if flags & _BLOCK_UNINIT),
        inodes_never_used=sum(unused for _, unused in groups),
        has_failed=bool(_FAILED_REQUEST.search(_kernel_log())),
    )


def _kernel_log() -> bytes:
    """The console is no help, since it is a file on the same full disk."""
    read_all, text = 3, ctypes.create_string_buffer(2**18)
    length = ctypes.CDLL(None).klogctl(read_all, text, len(text))
    return text.raw[: max(length, 0)]
