"""Finds the caller's MPI variables, which a cell does not inherit."""

import re
from collections.abc import Iterable, Sequence

from matrix.core.model.build import OwnInstall
from matrix.core.model.cell import Cell

_TUNES_AN_MPI = re.compile(
    r"(OMPI|PRTE|PMIX|ORTE|OPAL)_MCA_\w"
    r"|(MPIR_CVAR|MPIR_PARAM|MPICH|MPIEXEC|HYDRA|ROMIO|I_MPI|MV2|MVP|LAM_MPI_SSI)_\w"
    r"|(UCX|UCC|FI|PSM2|PSM3|HCOLL)_\w"
)
# Modules and activation scripts set these to locate an install, and Slurm to start its daemons.
_DESCRIBES_THE_HOST = re.compile(
    r".*_(ROOT|HOME|DIR|PREFIX|PATH|BIN|LIB|INC|INCLUDE|VERSION|CC|CXX|FC|F77|F90)"
    r"|.*(DIR|_ONEAPI_\w+|_PMI_LIBRARY)|.*(?i:slurm|bootstrap).*|HYDRA_LAUNCHER_EXTRA_ARGS"
)


def unpassed_variables(cells: Sequence[Cell], names: Iterable[str]) -> list[str]:
    """Return those of the names that tune an MPI, and that some cell runs without."""
    tuning = [n for n in names if _TUNES_AN_MPI.match(n) and not _DESCRIBES_THE_HOST.fullmatch(n)]
    apart = [cell for cell in cells if not isinstance(cell.build.origin, OwnInstall)]
    return sorted(name for name in tuning if any(name not in cell.variables for cell in apart))
