"""MVAPICH."""

from matrix.platforms.families.mpich import Mpich


class Mvapich(Mpich):
    """MVAPICH is MPICH under another name, with its own release numbers."""

    name = "mvapich"
    title = "MVAPICH"
    descends_from = "mpich"
    library_name = r"MVAPICH2? Version\s*:\s*"
    header_version = r'define MVAPICH2?_VERSION "([^"]+)"'
    parameter_prefixes = (*Mpich.parameter_prefixes, "MVP_", "MV2_")
    cross_memory_since = (4,)
    throttles_since = None
    version_file = None
