"""Files that several runs share."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from matrix import paths


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """`path` gets all that is written, or stays as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as out:
            yield out
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as out:
        out.write(content)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """In the cache, which has room for a compiler and can hard-link conda's packages."""
    (parent := paths.cache("scratch")).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def cache_lock(name: str) -> FileLock:
    """Held while something is made, so that two runs do not both make it."""
    (folder := paths.cache("locks")).mkdir(parents=True, exist_ok=True)
    return FileLock(folder / f"{name}.lock")
