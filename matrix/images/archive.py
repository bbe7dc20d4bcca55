"""Tar archives for the daemon, with which we share no file system."""

import contextlib
import io
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO

from matrix.core.paths import scratch_folder

USER_ID = 10001  # that of the cells' user, which `containers/layers/base.sh` makes


@contextlib.contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """Yield a nameless file on the cache's disk, since /tmp may be too small for an archive."""
    with scratch_folder() as scratch, tempfile.TemporaryFile(dir=scratch) as file:
        yield file


def of_files(files: Mapping[str, bytes]) -> bytes:
    """Return an archive of executable files that belong to root."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            add_file(archive, name.lstrip("/"), content)
    return buffer.getvalue()


def add_file(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o755
    archive.addfile(entry, io.BytesIO(content))


def anonymize(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Drop the user's name and umask, which do not belong in an image."""
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry
