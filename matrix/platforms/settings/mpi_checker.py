"""What `--set check=mpi` adds to a cell."""

from matrix.core.errors import UnavailableError
from matrix.core.model.contribution import CellContext, Contribution
from matrix.core.model.preload import Preload

_CHECKER = Preload("checker.h", "checks the program's MPI calls", folder="checker")


def contribute(context: CellContext) -> Contribution:
    """Raise UnavailableError where the checker cannot work."""
    if context.cell.build.family == "lam":
        raise UnavailableError("the checker needs an MPI of version 3 or later")
    return Contribution(preloads=(_CHECKER,), slowdown=2)
