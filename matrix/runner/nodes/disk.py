"""The disk behind the guests' share, and the marks that it keeps of having been full.

A job may remove its files as soon as a write fails. But ext4 sets up a group's block bitmap and its
inodes only on their first use, and never undoes that, so its descriptors are high-water marks.
"""

import ctypes
import re
import struct
import subprocess
from pathlib import Path
from typing import TypedDict

from matrix.core.protocol.cluster import SHARE_BYTES, SHARE_FILES
from matrix.runner.errors import SetupError

_BLOCK_BYTES = 4096
_GROUP_BYTES = 8 * _BLOCK_BYTES * _BLOCK_BYTES  # its bitmap is one block
_DESCRIPTOR = struct.Struct("<18xH8xH2x")  # bg_flags and bg_itable_unused
_BLOCK_UNINIT = 2
_FAILED_REQUEST = re.compile(rb" error, dev \w+, sector ")


class DiskMarks(TypedDict):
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
