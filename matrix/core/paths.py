"""Where our data is, and our cache with its scratch folders and locks."""

import atexit
import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

if TYPE_CHECKING:
    from filelock import FileLock


PACKAGE = Path(__file__).parents[1]
# A wheel carries the data inside the package; a checkout has it beside the package.
_DATA = PACKAGE if (PACKAGE / "containers").is_dir() else PACKAGE.parent
CONTAINERS = _DATA / "containers"
SHIPPED = _DATA / "repro"
TEMPLATES = PACKAGE / "reports/templates"
GRID_FILE = "matrix.toml"
# A results folder has this file if it was there before us, and so may hold the user's files too.
SHARED_MARK = ".shared"
_until_exit = contextlib.ExitStack()


def cache(*parts: str) -> Path:
    """Return a path in our cache."""
    root = os.environ.get("MPI_MATRIX_CACHE") or platformdirs.user_cache_dir("mpi-matrix")
    if parts and parts[0] in ("proofs", "programs"):
        # The tests prove and compile everything anew, but share the downloads.
        root = os.environ.get("MPI_MATRIX_PROOF_CACHE") or root
    return Path(root).resolve().joinpath(*parts)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder in the cache, which has room and can hard-link packages."""
    parent = cache("scratch")
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def lasting_scratch_folder() -> Path:
    """Return a temporary folder in the cache, which is removed when this process ends."""
    return _until_exit.enter_context(scratch_folder())


@atexit.register
def remove_lasting_scratch() -> None:
    _until_exit.close()


def cache_lock(name: str) -> "FileLock":
    """Return the lock to hold while making something, so that two runs do not both make it."""
    import logging  # late, so that `--help` stays quick

    from filelock import FileLock

    logging.getLogger(__name__).debug("using the cache lock %s", name)
    folder = cache("locks")
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / f"{name}.lock")
