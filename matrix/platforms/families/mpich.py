"""MPICH, and the families that derive from it: MVAPICH and Intel MPI."""

import re
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from matrix.core.errors import UnavailableError
from matrix.core.model.build import Build, Conda, FromSource, OwnInstall, Wheels
from matrix.core.model.contribution import YIELD, CellContext, Contribution
from matrix.core.model.host import Layout
from matrix.core.model.image import Toolchain
from matrix.core.protocol.job import Claim
from matrix.core.protocol.placement import BARE_HOSTS_IN_TURN, HOSTS_IN_TURN
from matrix.platforms.families.family import (
    EACH_RANK_APART,
    NODE_SHELL,
    OFF_THE_NETWORK,
    OVER_TCP,
    RANKS_TOGETHER,
    Family,
    TransportUnavailableError,
    flags_taking,
    layer_claim,
    verbs_variables,
)

GFORKER = "--with-pm=gforker"


class Mpich(Family):
    name = "mpich"
    title = "MPICH"
    library_name = r"MPICH Version:\s*"
    header_version = r'define MPICH2?_VERSION "([^"]+)"'
    compiler_variables = ("MPICH_CC", "MPICH_CXX", "MPICH_FC")
    rank_variables = ("PMI_RANK", "PMIX_RANK", "PMI_ID")
    parameter_prefixes: ClassVar[tuple[str, ...]] = (
        "MPIR_CVAR_",
        "MPIR_PARAM_",
        "MPICH_",
        "HYDRA_",
    )
    segment_prefixes: ClassVar[tuple[str, ...]] = ("mpich_", "ucx_shm")
    launcher_info = "mpiexec -info"
    build_info = "mpichversion"
    configure_pattern = r"configure\s*:(.*)"
    logging: ClassVar[dict[str, str]] = {"MPIR_CVAR_DEBUG_SUMMARY": "1"}
    component_patterns: ClassVar[dict[str, str]] = {
        "netmod": r"^==== (?P<name>UCX|OFI) (?:netmod|dynamic)",
        "libfabric's provider": r"libfabric provider: (?P<name>\S+)",
    }
    launcher_flags = flags_taking(
        "l prepend-rank print-all-exitcodes disable-auto-cleanup genvall envall genvnone envnone"
        " enable-x disable-x pmi-port disable-hostname-propagation enable-hostname-propagation"
        " skip-launch-node hybrid-hosts profile verbose v",
        "n np wdir configfile genvlist envlist host hosts hostlist f hostfile machinefile ppn"
        " bind-to map-by membind binding topolib iface launcher launcher-exec bootstrap"
        " bootstrap-exec rmk demux nameserver usize outfile-pattern errfile-pattern order-nodes"
        " prepend-pattern outfile errfile localhost pmi gpus-per-proc memory-alloc-kinds rankmap",
        "env genv",
    )
    export_flag = ("-env", "{name}", "{value}")
    label_flag = "-prepend-rank"
    takes_hosts_in_turn = True
    launcher_reads = (
        r"(?:HYDRA|HWLOC|I_MPI|MVP|MV2|MPIEXEC(?!_TIMEOUT))_\w+"
        r"|MPI(?:CH|R_CVAR)_\w*(?:PORT_?RANGE|NETWORK_IFACE)"
    )
    error_patterns = (
        # The last line of an error stack names the cause.
        r"(?P<what>Fatal error in (?:internal_|P?MPIX?_)\w+: .*?)(?:, error stack:)?$"
        r"(?:(?:\n\w+\(\d+\)\.*: .*)*\n\w+\(\d+\)\.*: (?P<detail>.*))?",
        r"(?P<what>Assertion failed in file (?=\S{0,300}"
        r"(?:src/(?:mpi|mpid|mpi_t|mpl|pmi|binding|util/mpi|include/mpi)|adio/|mpi-io/))"
        r"\S+ at line \d+: .*)",
        r"(?P<what>Attempting to use an MPI routine .*)",
        r"(?P<what>Conversion of types whose size is not the same .*)",
        r"(?P<what>Abort\(\d+\)(?: on node \d+)?(?: \(rank .{0,80}?\))?: "
        r"(?!Fatal error in|application called).*)",
        r"(?P<what>internal ABORT - process \d+)",
    )
    abort_patterns = (
        r"application called MPI_Abort\(.{0,200}, (?P<code>-?\d+)\) - process (?P<rank>\d+)",
    )
    lost_peer_pattern = (
        "Process failed|Communication error with rank|[Cc]onnection (reset|closed|refused)"
        "|OFI poll failed|Endpoint (timeout|is not connected)|socket closed"
    )
    too_few_cores_patterns = ("larger than total system size|hwloc_set_cpubind failed",)
    fault_tolerance_pattern = r"-disable-auto-cleanup\b"
    notice_patterns = (
        r"Abort\(-?\d+\)(?: on node |: ).*",
        r"application called MPI_Abort\(.*",
        r"^\[(?:cli_\d+|unset|WARNING)\]:? (?:aborting job|write_line|yaksa).*",
        r"^libfabric:\d+:.*",
    )
    handle_type = "int"
    info_null = "0x1c000000"
    sessions_since = (4,)
    inventory_script = "mpich-inventory"
    show_flag = "-show"
    pkg_config_names: ClassVar[dict[str, list[str]]] = {"mpicc": ["mpich"]}
    cross_memory_since: ClassVar[tuple[int, ...]] = (5,)
    throttles_since: ClassVar[tuple[int, ...] | None] = (5,)
    remote_shell: ClassVar[tuple[str, ...]] = ("-launcher", "rsh", "-launcher-exec", NODE_SHELL)
    hosts: ClassVar[str] = HOSTS_IN_TURN

    def variables(self, build: Build, prefix: str, toolchain: Toolchain) -> dict[str, str]:
        # The wrappers of 5.0.2 add no run path. This serves those who compile by hand.
        return super().variables(build, prefix, toolchain) | {"LD_RUN_PATH": f"{prefix}/lib"}

    def link_flags(self, build: Build, prefix: str) -> list[str]:
        # conda-forge's compilers add a run path of their own, which turns LD_RUN_PATH off.
        return [f"-Wl,-rpath,{prefix}/lib"] if isinstance(build.origin, Conda) else []

    def contribute(self, context: CellContext) -> Contribution:
        build = context.cell.build
        if context.layout.has_several_nodes and _has_gforker(build):
            raise UnavailableError(f"{build.id} has the launcher gforker, which uses one node only")
        return super().contribute(context)

    def yield_when_idle(self, build: Build) -> Contribution:
        if build.device.startswith("ch4:ofi"):
            return Contribution(preloads=(replace(YIELD, cflags=("-DPOLLS_UNDER_A_MUTEX",)),))
        if not self.throttles_since or build.release < self.throttles_since:
            return super().yield_when_idle(build)
        throttle = "MPIR_CVAR_CH4_PROGRESS_THROTTLE"
        return Contribution({throttle: "1", f"{throttle}_NO_PROGRESS_COUNT": "1"})

    def without_cross_memory(self, build: Build) -> dict[str, str]:
        return {"MPIR_CVAR_CH4_CMA_ENABLE": "0"} if build.release >= self.cross_memory_since else {}

    def without_a_network(self) -> dict[str, str]:
        return {"HYDRA_IFACE": "lo"}

    def variables_by_hand(self, build: Build) -> dict[str, str]:
        flags = [f"-genv {k} {v}" for k, v in self.without_cross_memory(build).items()]
        return {"MPIEXEC_BY_HAND": " ".join(flags)} if flags else {}

    def select_transport(self, build: Build, transport: str, layout: Layout) -> Contribution:
        is_old = build.family == "mpich" and build.release < (3, 3)
        apart = "MPIR_CVAR_CH3_NOLOCAL" if is_old else "MPIR_CVAR_NOLOCAL"
        if transport == "shm":
            return Contribution({apart: "0"}, claims=(RANKS_TOGETHER, OFF_THE_NETWORK))
        # Each rank then counts as a node, and so uses the network module, whichever that is.
        variables = {apart: "1", "FI_PROVIDER": "tcp"}
        if transport == "tcp":
            return Contribution(variables | {"UCX_TLS": "tcp,self"}, claims=(OVER_TCP,))
        variables["MPIR_CVAR_CH4_NETMOD"] = transport
        return Contribution(variables, claims=(EACH_RANK_APART, _netmod_claim(transport)))

    def usual_verbs(self, build: Build) -> str:
        return "ofi" if build.device == "ch4:ofi" else "ucx"

    def select_verbs(self, build: Build, transport: str, layout: Layout) -> Contribution:
        if build.device.startswith("ch3"):
            raise UnavailableError(f"{build.id} has the device {build.device}, with no verbs")
        if transport == "openib":
            raise TransportUnavailableError(build, transport)
        variables = verbs_variables(transport, layout) | {"MPIR_CVAR_CH4_NETMOD": transport}
        return Contribution(variables, claims=(_netmod_claim(transport),))

    def has_transport(self, transport: str, inventory: str) -> bool:
        return transport in ("shm", "tcp") or f"MPIR_CVAR_CH4_NETMOD={transport}" in inventory

    def flags_of_launcher(self, build: Build) -> tuple[dict[str, int], str]:
        if _has_gforker(build):
            return flags_taking("l exitinfo genvnone envnone", "n np usize maxtime"), "-l"
        return super().flags_of_launcher(build)

    def after_a_host(self, build: Build) -> list[str]:
        return [r"(?::\d+)?", r"(?::\d+)?(?:\s+(?:binding|ifhn)=\S+)*"]

    def launcher_start(self, build: Build, prefix: str, layout: Layout) -> list[str]:
        command = [f"{prefix}/bin/mpiexec"]
        if layout.has_several_nodes:
            command += [*self.remote_shell, self.hosts]
        return command


class Mvapich(Mpich):
    name = "mvapich"
    title = "MVAPICH"
    descends_from = "mpich"
    library_name = r"MVAPICH2? Version\s*:\s*"
    header_version = r'define MVAPICH2?_VERSION "([^"]+)"'
    parameter_prefixes = (*Mpich.parameter_prefixes, "MVP_", "MV2_")
    pkg_config_names: ClassVar[dict[str, list[str]]] = {"mpicc": ["mvapich", "mvapich2", "mpich"]}
    cross_memory_since = (4,)
    throttles_since = None


class IntelMpi(Mpich):
    """Reaches every network through its own libfabric."""

    name = "intelmpi"
    title = "Intel MPI"
    descends_from = "mpich"
    library_name = r"Intel\(R\) MPI Library "
    header_version = r'define I_MPI_VERSION "([^"]+)"'
    compiler_variables = ("I_MPI_CC", "I_MPI_CXX", "I_MPI_F90")
    parameter_prefixes = (*Mpich.parameter_prefixes, "I_MPI_")
    segment_prefixes = ("Intel_MPI",)
    package_prefix = "impi-rt"
    pkg_config_names: ClassVar[dict[str, list[str]]] = {"mpicc": ["impi"]}
    build_info = ""
    logging: ClassVar[dict[str, str]] = {"I_MPI_DEBUG": "2"}
    launcher_flags = Mpich.launcher_flags | flags_taking(
        "rr print-rank-map ordered-output prepend-timestamp silent-abort nolocal prot aps mps",
        "perhost grr machine hosts-group gtool gtoolfile s tune cpu-bind",
    )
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

    def yield_when_idle(self, build: Build) -> Contribution:
        return Contribution({"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"})

    def select_transport(self, build: Build, transport: str, layout: Layout) -> Contribution:
        if transport == "ucx":
            raise TransportUnavailableError(build, transport)
        if transport == "shm":
            return Contribution({"I_MPI_FABRICS": "shm"}, claims=(OFF_THE_NETWORK,))
        # Its one way to TCP is libfabric.
        return Contribution({"I_MPI_FABRICS": "ofi", "FI_PROVIDER": "tcp"}, claims=(OVER_TCP,))

    def select_verbs(self, build: Build, transport: str, layout: Layout) -> Contribution:
        if transport != "ofi":
            raise TransportUnavailableError(build, transport)
        return Contribution(verbs_variables(transport, layout))

    def has_transport(self, transport: str, inventory: str) -> bool:
        return True

    def after_a_host(self, build: Build) -> list[str]:
        return ["", ""]

    def library_pattern(self, build: Build) -> str:
        # The library leaves out the third number.
        return self.library_name + re.escape(".".join(build.version.split(".")[:2])) + r"(?!\d)"


def _has_gforker(build: Build) -> bool:
    match build.origin:
        case FromSource(lenient=lenient, configure=configure):
            # The last such option counts, and the first launcher in it becomes `mpiexec`.
            options = [each for each in (*lenient, *configure) if each.startswith("--with-pm=")]
            return bool(options) and options[-1].startswith(GFORKER)
        case OwnInstall(prefix=prefix):
            return Path(prefix, "bin/mpiexec").resolve().name == "mpiexec.gforker"
    return False


def _netmod_claim(transport: str) -> Claim:
    """A build that has both modules uses libfabric exactly when it does not use UCX."""
    return layer_claim("UCX", "ucx") if transport == "ucx" else layer_claim("libfabric", "not-ucx")
