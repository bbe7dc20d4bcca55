"""Checks a cell against what its build says that it has."""

import re
from collections.abc import Callable

from matrix.errors import BrokenError
from matrix.model.cell import Cell
from matrix.mpi import FAMILIES
from matrix.mpi.family import lacking
from matrix.mpi.transport import TRANSPORT

_PARAMETER = re.compile(r"(OMPI_MCA|MPIR_CVAR|MPIR_PARAM|MPICH)_\w+")


def check_transport(cell: Cell, inventory: Callable[[], str]) -> None:
    family, transport = FAMILIES[cell.build.family], cell.settings.get(TRANSPORT)
    if not transport or family.has_transport(transport, ""):
        return
    if not (listed := inventory()):
        raise BrokenError(f"{cell.build.id} does not say which transports it has")
    if not family.has_transport(transport, listed):
        raise lacking(cell.build, transport)


def warnings_for(cell: Cell, inventory: Callable[[], str]) -> list[str]:
    """An MPI ignores a parameter that it does not know, and the cell then tests nothing."""
    family, found = FAMILIES[cell.build.family], []
    for name in filter(_PARAMETER.fullmatch, cell.variables):
        known = family.knows(name, inventory())
        if known is None:
            found.append(f"this build does not say whether it knows {name}")
        elif not known:
            found.append(f"this build does not know {name}, which so has no effect")
    return found
