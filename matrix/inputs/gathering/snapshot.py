"""Reads the chosen files, so that every cell gets them as they were at one moment."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from matrix.core import paths
from matrix.core.errors import BrokenError, UsageError
from matrix.core.files import lasting_scratch_folder
from matrix.core.model.tree import PIECE_BYTES, Entry, Extent
from matrix.core.protocol.archive import FileAttributes
from matrix.inputs import limits
from matrix.inputs.projects import scripts


class Snapshot:
    """Small files stay in memory. The rest are copied to the cache until this process ends."""

    def __init__(self) -> None:
        self._room = limits.SOURCE_BYTES
        self._spool: Path | None = None

    def read(self, path: Path, name: str, mends: bool) -> Entry:
        """If it `mends`, a script is read as Linux can run it. `name` is that of the copy."""
        with copying(path):
            about = path.stat()
            mode = about.st_mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR
            attributes = FileAttributes(mode, max(about.st_mtime, 0))
            if stat.S_ISDIR(about.st_mode):
                return Entry(b"", replace(attributes, mode=mode | stat.S_IXUSR), is_folder=True)
            if not stat.S_ISREG(about.st_mode):
                raise _changed(path)
            with path.open("rb") as file:
                is_script = scripts.is_any_script(name, file.read(scripts.HEAD_BYTES))
                file.seek(0)
                if mends and is_script and about.st_size <= limits.SOURCE_BYTES:
                    entry = executable(Entry(scripts.mended(file.read(about.st_size)), attributes))
                elif about.st_size <= min(self._room, PIECE_BYTES):
                    self._room -= about.st_size
                    entry = Entry(file.read(about.st_size), attributes)
                else:
                    entry = Entry(self._spooled(file, about.st_size), attributes)
                now = os.fstat(file.fileno())
                is_whole = file.tell() == now.st_size == about.st_size
        if not is_whole or now.st_mtime_ns != about.st_mtime_ns:
            raise _changed(path)
        return entry

    def _spooled(self, file: BinaryIO, size: int) -> Extent:
        total = hashlib.sha256()
        try:
            self._spool = self._spool or lasting_scratch_folder() / "contents"
            with self._spool.open("ab") as out:
                offset = out.tell()
                while piece := file.read(min(PIECE_BYTES, size - file.tell())):
                    total.update(piece)
                    out.write(piece)
        except OSError as error:
            cause = f"cannot copy {file.name} to the cache {paths.cache()}: {error.strerror}"
            raise BrokenError(cause) from None
        return Extent(str(self._spool), offset, size, total.hexdigest())


def executable(entry: Entry) -> Entry:
    """Let whoever may read it run it."""
    mode = entry.attributes.mode
    return replace(entry, attributes=replace(entry.attributes, mode=mode | (mode & 0o444) >> 2))


@contextmanager
def copying(what: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOENT:
            raise _changed(error.filename or what) from None
        raise UsageError(
            f"cannot read {error.filename or what}: {error.strerror}; leave it out with --exclude"
        ) from None


def _changed(path: object) -> UsageError:
    return UsageError(
        f"{path} changed while it was being copied; run again, or leave it out with --exclude"
    )
