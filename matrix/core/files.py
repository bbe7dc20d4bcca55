"""Files that several runs share."""

import atexit
import contextlib
import logging
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from matrix.core import paths

log = logging.getLogger(__name__)
_until_exit = contextlib.ExitStack()


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` when it is complete. On an error, `path` stays.

    The umask applies to `mode`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as out:
            yield out
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as out:
        out.write(content)


def pieces_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(1024 * 1024):
            yield piece


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder in the cache, which has room and can hard-link packages."""
    parent = paths.cache("scratch")
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def lasting_scratch_folder() -> Path:
    """Return a temporary folder in the cache, which is removed when this process ends."""
    return _until_exit.enter_context(scratch_folder())


@atexit.register
def remove_lasting_scratch() -> None:
    _until_exit.close()


def cache_lock(name: str) -> FileLock:
    """Return the lock to hold while making something, so that two runs do not both make it."""
    log.debug("using the cache lock %s", name)
    folder = paths.cache("locks")
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / f"{name}.lock")
