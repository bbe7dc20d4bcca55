"""What every MPI family can do, and the transports that it may select."""

import re
from abc import ABC, abstractmethod
from typing import ClassVar

from matrix.core.errors import UnavailableError
from matrix.core.model.build import Build
from matrix.core.model.contribution import YIELD, CellContext, Contribution, fold, observer
from matrix.core.model.host import Architecture, Layout
from matrix.core.model.image import Toolchain
from matrix.core.model.reproducer import Language
from matrix.core.protocol.job import TOOLS_FOLDER, Claim
from matrix.core.protocol.placement import placed

NODE_SHELL = f"{TOOLS_FOLDER}/node-shell"
# UCX, in any family, puts the time, the host and the process before what it logs.
UCX_NOTICE = r"\[\d+\.\d+\] \[[\w.-]+:\d+ *:.*"
FABRIC_NOTICE = r"^(?:librdmacm|libibverbs|hwloc(?:/\w+)?): .*"
# ROMIO, in any family, ends the job with a plain MPI_Abort.
ROMIO_LOCK_FAILED = (
    r"(?P<what>File locking failed in \w+)\((?:[\s\S]{0,2000}?^ADIOI_\w+:: (?P<detail>.*))?"
)
# UCX and ROMIO, in any family, say what they use. See `Family.logging`.
LIBRARY_LOGGING = {"UCX_LOG_LEVEL": "info", "ROMIO_PRINT_HINTS": "1"}
LIBRARY_COMPONENTS = {
    "UCX's transports": r"UCX +INFO .{0,80}cfg.{0,10} tag\((?P<name>[^)\n]{1,200})\)",
    "ROMIO's driver": r"romio_filesystem_type +value = (?P<name>\w+)",
}
TRANSPORTS = {
    "shm": "shared memory",
    "tcp": "TCP",
    "ucx": "UCX",
    "ofi": "libfabric",
    "openib": "openib with rdmacm",
}

OVER_TCP = Claim(says="messages arrive over TCP", fact="over_tcp", match=["yes"])
OFF_THE_NETWORK = Claim(says="messages stay off the network", fact="over_tcp", match=["no"])
EACH_RANK_APART = Claim(
    says="the MPI's own shared memory is off", fact="sharing_memory", match=["^1$"]
)
RANKS_TOGETHER = Claim(
    says="the MPI's own shared memory is on", fact="sharing_memory", match=["^(?!1$)"]
)


def layer_claim(title: str, layer: str) -> Claim:
    return Claim(says=f"messages go through {title}", fact="layer", match=[f"^{layer}$"])


def verbs_variables(transport: str, layout: Layout) -> dict[str, str]:
    """Return the variables that put UCX or libfabric on the layout's device, in any family."""
    if transport == "ucx":
        return {
            "UCX_TLS": "rc,sm,self",
            "UCX_NET_DEVICES": f"{layout.verbs_device}:1",
            # Soft-RoCE does not fill in the address that UCX checks, and UCX would wait for ever.
            "UCX_UD_VERBS_ETH_DGID_CHECK": "n",
            # Otherwise closing sends one more packet, which Soft-RoCE repeats for ever if the peer
            # has ended. MPICH from 4.2 on does not wait for its peers there.
            "UCX_RC_TX_CQ_MODERATION": "0",
            # With its other fence, Open MPI's MPI_Accumulate draws a remote access error here.
            "UCX_FENCE_MODE": "weak",
        }
    # By default it sizes its queues for 1,024 peers, which is more than the device allows.
    return {"FI_PROVIDER": "verbs", "FI_UNIVERSE_SIZE": "16"}


class TransportUnavailableError(UnavailableError):
    def __init__(self, build: Build, transport: str) -> None:
        super().__init__(f"{build.id} has no transport through {TRANSPORTS[transport]}")


def flags_taking(*by_count: str) -> dict[str, int]:
    """Return a table from the names of the flags that take no value, one value and two."""
    return {name: count for count, names in enumerate(by_count) for name in names.split()}


class Family(ABC):
    """One implementation of MPI: how it compiles, launches and tells of errors."""

    name: ClassVar[str]
    title: ClassVar[str]
    descends_from: ClassVar[str] = ""  # the family with which it shares its code, and so its bugs
    # What comes before the version in MPI_Get_library_version.
    library_name: ClassVar[str]
    # Finds the version in an install's mpi.h.
    header_version: ClassVar[str]
    # The variables that choose the wrappers' C, C++ and Fortran compilers.
    compiler_variables: ClassVar[tuple[str, str, str]]
    # The variables in which its launchers give a rank its number.
    rank_variables: ClassVar[tuple[str, ...]]
    transports_beyond_loopback: ClassVar[tuple[str, ...]] = ()  # these need another interface
    # The script of `containers/tools` that prints what `protocol.tuning` reads.
    inventory_script: ClassVar[str] = ""
    # How the names begin of its tuning variables, of its files in /dev/shm, and of its package.
    parameter_prefixes: ClassVar[tuple[str, ...]] = ()
    segment_prefixes: ClassVar[tuple[str, ...]] = ()
    package_prefix: ClassVar[str] = ""  # if that is not the family's name
    # The tuning variables that change something which a probe reports.
    proved_parameters: ClassVar[tuple[str, ...]] = ()
    # See `protocol.launcher_line.LauncherForm`.
    launcher_flags: ClassVar[dict[str, int]] = {}
    export_flag: ClassVar[tuple[str, ...]] = ()
    label_flag: ClassVar[str] = ""
    parameter_flags: ClassVar[dict[str, str]] = {}
    displaced_flags: ClassVar[dict[str, list[str]]] = {}
    takes_hosts_in_turn: ClassVar[bool] = False
    # A pattern for the names of the variables that its launcher reads.
    launcher_reads: ClassVar[str] = ""
    # Whether its launcher starts daemons that are not the launcher's descendants.
    has_daemons: ClassVar[bool] = False
    # The command whose output its maintainers want in a bug report.
    launcher_info: ClassVar[str] = ""
    # A command of its `bin` that tells how it was configured, and a pattern for that line.
    build_info: ClassVar[str] = ""
    configure_pattern: ClassVar[str] = ""
    # Variables with which it logs its components, and a pattern for each kind's `name`.
    logging: ClassVar[dict[str, str]] = {}
    component_patterns: ClassVar[dict[str, str]] = {}
    # See `protocol.job.ErrorPatterns`.
    error_patterns: ClassVar[tuple[str, ...]]
    abort_patterns: ClassVar[tuple[str, ...]]
    lost_peer_pattern: ClassVar[str]
    lost_message_patterns: ClassVar[tuple[str, ...]] = ()
    too_few_cores_patterns: ClassVar[tuple[str, ...]] = ()
    fault_tolerance_pattern: ClassVar[str] = ""
    notice_patterns: ClassVar[tuple[str, ...]] = ()
    # For the observer, as C: the type of a handle, and the value of MPI_INFO_NULL.
    handle_type: ClassVar[str] = "void*"
    info_null: ClassVar[str] = "0"
    sessions_since: ClassVar[tuple[int, ...] | None] = None
    # Makes a compiler wrapper print its command.
    show_flag: ClassVar[str]
    # A wrapper -> the names that pkg-config has for its flags, beside those of every MPI.
    pkg_config_names: ClassVar[dict[str, list[str]]] = {}
    # Whether its issue template asks for the submodules of a git checkout.
    asks_for_submodules: ClassVar[bool] = False

    def certain_notices(self) -> tuple[str, ...]:
        """Return patterns for the notices that no program would print as its result."""
        return self.notice_patterns

    def wrapper(self, language: Language) -> str:
        return {Language.C: "mpicc", Language.CXX: "mpicxx", Language.FORTRAN: "mpif90"}[language]

    def variables(self, build: Build, prefix: str, toolchain: Toolchain) -> dict[str, str]:
        """Return what the wrappers and the launcher need, in a cell or by hand."""
        compilers = (toolchain.cc, toolchain.cxx, toolchain.fc)
        chosen = zip(self.compiler_variables, compilers, strict=True)
        return {name: compiler for name, compiler in chosen if compiler}

    def link_flags(self, build: Build, prefix: str) -> list[str]:
        return []

    def contribute(self, context: CellContext) -> Contribution:
        build = context.cell.build
        interface = [f"-DHANDLE={self.handle_type}", f"-DINFO_NULL={self.info_null}"]
        if self.sessions_since and build.release >= self.sessions_since:
            interface.append("-DHAS_SESSIONS")
        observing = Contribution(preloads=(observer(tuple(interface)),))
        return fold([observing, self.yield_when_idle(build)]) if context.is_crowded else observing

    def yield_when_idle(self, build: Build) -> Contribution:
        """Return what makes a waiting rank leave its core to others."""
        return Contribution(preloads=(YIELD,))

    def without_cross_memory(self, build: Build) -> dict[str, str]:
        """Return variables that keep it from process_vm_readv, which an older Docker forbids."""
        return {}

    def without_a_network(self) -> dict[str, str]:
        """Return variables with which it runs on a node that cannot look up its own name."""
        return {}

    def on_loopback(self, build: Build) -> dict[str, str]:
        """Return variables with which it uses TCP on a node that has no other interface."""
        return {}

    def variables_by_hand(self, build: Build) -> dict[str, str]:
        """Return what else makes a plain `mpiexec -n 4` work in the image."""
        return {}

    @abstractmethod
    def launcher_start(self, build: Build, prefix: str, layout: Layout) -> list[str]:
        """Return the launcher with our flags, in a form that suits any number of ranks."""

    def flags_of_launcher(self, build: Build) -> tuple[dict[str, int], str]:
        """Return the flags that this build's launcher takes, and the one that labels output."""
        return self.launcher_flags, self.label_flag

    def export_reaches_all(self, build: Build) -> bool:
        return False

    def joins_values(self, build: Build) -> bool:
        return True

    def after_a_host(self, build: Build) -> list[str]:
        return ["", ""]

    def launcher(self, build: Build, prefix: str, layout: Layout) -> list[str]:
        """Return the command that comes before the program's."""
        start = placed(self.launcher_start(build, prefix, layout), layout.hosts)
        return [*start, "-n", str(layout.ranks)]

    def variables_for(self, architecture: Architecture | None, layout: Layout) -> dict[str, str]:
        """Return what a rank of this architecture needs. None is the host's own."""
        return {}

    def select_transport(self, build: Build, transport: str, layout: Layout) -> Contribution:
        """Raise UnavailableError for a transport that the build is known not to have."""
        if transport != "tcp":
            raise TransportUnavailableError(build, transport)
        return Contribution(claims=(OVER_TCP,))

    def usual_verbs(self, build: Build) -> str:
        """Return the transport by which the build reaches a verbs device, unless one is named."""
        return "ucx"

    def select_verbs(self, build: Build, transport: str, layout: Layout) -> Contribution:
        """Do as `select_transport` does, for the layout's verbs device."""
        raise UnavailableError(f"{self.title} cannot use verbs")

    def inventory_command(self, prefix: str) -> list[str]:
        return [f"{TOOLS_FOLDER}/{self.inventory_script}", prefix] if self.inventory_script else []

    def has_transport(self, transport: str, inventory: str) -> bool:
        return True

    def io_variables(self, build: Build, component: str) -> dict[str, str]:
        if component != "romio":
            raise UnavailableError(f"{self.title} has ROMIO alone, and no {component.upper()}")
        return {}

    def library_pattern(self, build: Build) -> str:
        if build.rolls:
            return rf"{self.library_name}\d"
        version = re.escape(build.version.removesuffix(".0"))
        return rf"{self.library_name}{version}(\.0)?(?![.\d])"

    def version_in(self, header: str) -> str | None:
        found = re.search(self.header_version, header, re.DOTALL)
        return ".".join(found.groups()) if found else None
