"""Where our data and our cache are."""

import os
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).parents[1]
# A wheel carries the data inside the package; a checkout has it beside the package.
_DATA = PACKAGE if (PACKAGE / "containers").is_dir() else PACKAGE.parent
CONTAINERS = _DATA / "containers"
SHIPPED = _DATA / "repro"
TEMPLATES = PACKAGE / "reports/templates"
GRID_FILE = "matrix.toml"
# A results folder has this file if it was there before us, and so may hold the user's files too.
SHARED_MARK = ".shared"


def cache(*parts: str) -> Path:
    """Return a path in our cache."""
    root = os.environ.get("MPI_MATRIX_CACHE") or platformdirs.user_cache_dir("mpi-matrix")
    if parts and parts[0] in ("proofs", "programs"):
        # The tests prove and compile everything anew, but share the downloads.
        root = os.environ.get("MPI_MATRIX_PROOF_CACHE") or root
    return Path(root).resolve().joinpath(*parts)
