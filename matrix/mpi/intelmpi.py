import re

from matrix.model.build import Build
from matrix.model.host import Toolchain
from matrix.mpi.family import NODE_SHELL
from matrix.mpi.mpich import Mpich


class IntelMpi(Mpich):
    name = "intelmpi"
    title = "Intel MPI"
    library_name = r"Intel\(R\) MPI Library "
    header_version = r'define I_MPI_VERSION "([^"]+)"'
    compiler_variables = ("I_MPI_CC", "I_MPI_CXX", "I_MPI_F90")
    version_file = None
    remote_shell = ("-bootstrap", "rsh", "-bootstrap-exec", NODE_SHELL)

    def variables(self, build: Build, prefix: str, toolchain: Toolchain) -> dict[str, str]:
        own = {
            "I_MPI_ROOT": prefix,
            # Pinning would put the ranks of cells that run side by side on the same cores.
            "I_MPI_PIN": "0",
            # It loads its own libfabric by name.
            "LD_LIBRARY_PATH": f"{prefix}/lib",
            "FI_PROVIDER_PATH": f"{prefix}/lib",
        }
        return super().variables(build, prefix, toolchain) | own

    def library_pattern(self, build: Build) -> str:
        # The library leaves out the third number.
        return self.library_name + re.escape(".".join(build.version.split(".")[:2])) + r"(?!\d)"
