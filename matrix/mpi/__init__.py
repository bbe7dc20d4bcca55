"""One file an MPI family: how it compiles, launches and tells of an error."""

from matrix.mpi.family import Family
from matrix.mpi.intelmpi import IntelMpi
from matrix.mpi.lam import Lam
from matrix.mpi.mpich import Mpich
from matrix.mpi.mvapich import Mvapich
from matrix.mpi.openmpi import OpenMpi

FAMILIES: dict[str, Family] = {
    family.name: family for family in (OpenMpi(), Mpich(), Mvapich(), IntelMpi(), Lam())
}
LAUNCHER_FLAGS = {
    flag: values for each in FAMILIES.values() for flag, values in each.launcher_flags.items()
}
# Where the user names no build.
DEFAULT_FAMILIES = (OpenMpi.name, Mpich.name)
