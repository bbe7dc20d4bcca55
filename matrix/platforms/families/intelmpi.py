"""Intel MPI."""

import re

from matrix.core.model.build import Build, Wheels
from matrix.core.model.contribution import Contribution
from matrix.core.model.image import Toolchain
from matrix.core.model.layout import Layout
from matrix.core.protocol.placement import BARE_HOSTS_IN_TURN
from matrix.platforms.families.family import NODE_SHELL
from matrix.platforms.families.mpich import Mpich
from matrix.platforms.families.transport import OFF_THE_NETWORK, OVER_TCP, lacking, verbs_variables


class IntelMpi(Mpich):
    """Intel MPI derives from MPICH, and reaches every network through its own libfabric."""

    name = "intelmpi"
    title = "Intel MPI"
    descends_from = "mpich"
    library_name = r"Intel\(R\) MPI Library "
    header_version = r'define I_MPI_VERSION "([^"]+)"'
    compiler_variables = ("I_MPI_CC", "I_MPI_CXX", "I_MPI_F90")
    parameter_prefixes = (*Mpich.parameter_prefixes, "I_MPI_")
    segment_prefixes = ("Intel_MPI",)
    package_prefix = "impi-rt"
    version_file = None
    remote_shell = ("-bootstrap", "rsh", "-bootstrap-exec", NODE_SHELL)
    hosts = BARE_HOSTS_IN_TURN  # it takes a count after a name, and ignores it

    def variables(self, build: Build, prefix: str, toolchain: Toolchain) -> dict[str, str]:
        libraries = providers = f"{prefix}/lib"
        if isinstance(build.origin, Wheels) and build.release < (2021, 15):
            libraries = f"{prefix}/lib:{prefix}/lib/libfabric"
            providers = f"{prefix}/lib/libfabric/prov"
        own = {
            "I_MPI_ROOT": prefix,
            # Pinning would put the ranks of cells that run side by side on the same cores.
            "I_MPI_PIN": "0",
            # It loads its own libfabric by name.
            "LD_LIBRARY_PATH": libraries,
            "FI_PROVIDER_PATH": providers,
        }
        return super().variables(build, prefix, toolchain) | own

    def yielding(self, build: Build) -> Contribution:
        return Contribution({"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"})

    def select_transport(self, build: Build, transport: str, layout: Layout) -> Contribution:
        if transport == "ucx":
            raise lacking(build, transport)
        if transport == "shm":
            return Contribution({"I_MPI_FABRICS": "shm"}, claims=(OFF_THE_NETWORK,))
        # Its one way to TCP is libfabric.
        return Contribution({"I_MPI_FABRICS": "ofi", "FI_PROVIDER": "tcp"}, claims=(OVER_TCP,))

    def select_verbs(self, build: Build, transport: str, layout: Layout) -> Contribution:
        if transport != "ofi":
            raise lacking(build, transport)
        return Contribution(verbs_variables(transport, layout))

    def has_transport(self, transport: str, inventory: str) -> bool:
        return True

    def library_pattern(self, build: Build) -> str:
        # The library leaves out the third number.
        return self.library_name + re.escape(".".join(build.version.split(".")[:2])) + r"(?!\d)"
