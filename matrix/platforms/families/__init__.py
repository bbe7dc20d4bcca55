"""The MPI families: how each compiles, launches and tells of an error."""

from matrix.platforms.families.family import Family
from matrix.platforms.families.lam import Lam
from matrix.platforms.families.mpich import IntelMpi, Mpich, Mvapich
from matrix.platforms.families.openmpi import OpenMpi

FAMILIES: dict[str, Family] = {
    family.name: family for family in (OpenMpi(), Mpich(), Mvapich(), IntelMpi(), Lam())
}
LAUNCHER_FLAGS = {
    flag: values
    for each in reversed(FAMILIES.values())
    for flag, values in each.launcher_flags.items()
}
# Where the user names no build.
DEFAULT_FAMILIES = (OpenMpi.name, Mpich.name)


def unrelated_family(name: str) -> str:
    """Return a default family that shares no code with this one."""
    return next(each for each in DEFAULT_FAMILIES if each != (FAMILIES[name].descends_from or name))
