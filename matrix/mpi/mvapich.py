from matrix.mpi.mpich import Mpich


class Mvapich(Mpich):
    name = "mvapich"
    title = "MVAPICH"
    library_name = r"MVAPICH2? Version\s*:\s*"
    header_version = r'define MVAPICH2?_VERSION "([^"]+)"'
    cross_memory_since = (4,)
    version_file = None
