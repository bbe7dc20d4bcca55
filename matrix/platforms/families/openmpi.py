"""Open MPI."""

from typing import ClassVar

from matrix.core.errors import UnavailableError
from matrix.core.model.build import Build, Conda
from matrix.core.model.contribution import CellContext, Contribution, fold
from matrix.core.model.host import Architecture, Layout
from matrix.core.protocol.placement import HOST_OF_EACH_RANK, HOSTS_WITH_SLOTS
from matrix.platforms.families.family import (
    NODE_SHELL,
    OFF_THE_NETWORK,
    OVER_TCP,
    Family,
    flags_taking,
    layer_claim,
    verbs_variables,
)

_PARAMETER = "OMPI_MCA_"
_ROMIO_NAMES = (((5,), "romio341"), ((4,), "romio321"), ((2,), "romio314"), ((0,), "romio"))
# Open MPI prints these for a correct program too, about network parts that it goes on without.
HARMLESS_NOTICES = (
    r"\[\S+\] (?:mca_base_component_repository_open: unable to open .*\(ignored\)"
    r"|osc_ucx_component\.c:\d+ +Error: OSC UCX component priority set inside component query)"
)
_OWN_LAYER = layer_claim("Open MPI's own layer, ob1", "ob1")
_COMPONENTS = {
    "ucx": "OMPI_MCA_pml=ucx",
    "ofi": "OMPI_MCA_mtl=ofi",
    "openib": "OMPI_MCA_btl_openib_connect_rdmacm_port",
}
_BINDING = (
    "OMPI_MCA_hwloc_base_binding_policy",
    "OMPI_MCA_hwloc_default_binding_policy",
    "PRTE_MCA_hwloc_default_binding_policy",
    "PRTE_MCA_bindto",
)
_OUR_PARAMETERS = ("mpi_yield_when_idle", "opal_base_help_aggregate", "orte_base_help_aggregate")
_PARTS_OF_OMPIO = ("fs", "fbtl", "fcoll", "sharedfp")
_ADVICE = r"-{74}\n(?:.*\n){0,60}?-{74}$"  # each piece stands between two rules


class OpenMpi(Family):
    """Its launcher is ORTE, or PRRTE from release 5."""

    name = "openmpi"
    title = "Open MPI"
    asks_for_submodules = True
    library_name = "Open MPI v"
    header_version = (
        r"define OMPI_MAJOR_VERSION (\d+).*?OMPI_MINOR_VERSION (\d+).*?OMPI_RELEASE_VERSION (\d+)"
    )
    compiler_variables = ("OMPI_CC", "OMPI_CXX", "OMPI_FC")
    rank_variables = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK")
    parameter_prefixes = (_PARAMETER, "PRTE_MCA_", "PMIX_MCA_")
    proved_parameters = ("OMPI_MCA_io",)
    segment_prefixes = ("vader_segment", "sm_segment", "ucx_shm")
    build_info = "ompi_info"
    configure_pattern = r"Configure command line:(.*)"
    logging: ClassVar[dict[str, str]] = {
        f"{_PARAMETER}{framework}_base_verbose": "10"
        for framework in ("pml", "mtl", "btl", "coll", "osc", "io", *_PARTS_OF_OMPIO)
    }
    component_patterns: ClassVar[dict[str, str]] = {
        "pml": r"selected (?P<name>\w+) best priority",
        "mtl": r"initializing mtl component (?P<name>\w+)\n(?:.*\n){0,60}?.*selected cm best",
        "btl": r"bml: Using (?P<name>\w+) btl for send",
        "coll, enabled": r"comm_select: selecting +(?P<name>\w+), priority.*Enabled",
        # This line does not name its framework. Those of the others follow a line of their search.
        "osc": r"^(\[\S+\] )(?!select).*\n\1select: component (?P<name>sm|rdma|ucx) selected",
        "io": r"Selected io module (?P<name>\w+)",
        **{
            framework: rf"^(\[\S+\] )select: initialising {framework} component.*\n"
            r"(?:.*\n){0,40}?\1select: component (?P<name>\w+) selected"
            for framework in _PARTS_OF_OMPIO
        },
    }
    launcher_flags = flags_taking(
        "report-bindings display-map display-devel-map display-diffable-map display-allocation"
        " display-devel-allocation display-topo display-comm display-comm-finalize q quiet"
        " tag-output timestamp-output merge-stderr-to-stdout output-proctable xml nooversubscribe"
        " nolocal no-local pernode bynode byslot bycore bind-to-core bind-to-socket bind-to-none"
        " use-hwthread-cpus hetero-nodes enable-recovery disable-recovery get-stack-traces"
        " report-state-on-timeout report-child-jobs-separately debug-devel debug-daemons"
        " debug-daemons-file leave-session-attached continuous do-not-launch do-not-resolve"
        " noprefix novm index-argv-by-rank fwd-mpirun-port preload-binary s show-progress"
        " set-cwd-to-session-dir verbose v d",
        "n np c x wd wdir timeout app H host hostfile machinefile default-hostfile N npernode"
        " bind-to map-by rank-by npersocket ppr cpus-per-proc cpus-per-rank cpu-list cpu-set"
        " rankfile rf stdin output output-filename output-directory xml-file xterm display"
        " runtime-options with-ft tune am ompi-server report-uri report-pid report-events"
        " launch-agent tmpdir personality pset preload-files max-restarts max-vm-size"
        " forward-signals initial-errhandler stream-buffering spawn-timeout unset-env",
        "mca gmca prtemca pmixmca omca gpmixmca",
    )
    export_flag = ("-x", "{name}={value}")
    label_flag = "--tag-output"
    parameter_flags: ClassVar[dict[str, str]] = {
        **dict.fromkeys(["mca", "gmca", "omca"], _PARAMETER),
        **dict.fromkeys(["pmixmca", "gpmixmca"], "PMIX_MCA_"),
        "prtemca": "PRTE_MCA_",
    }
    displaced_flags: ClassVar[dict[str, list[str]]] = {
        **{name: ["--bind-to", "none"] for name in _BINDING},
        **{_PARAMETER + name: ["--mca", name, ""] for name in _OUR_PARAMETERS},
    }
    launcher_reads = r"(?:OMPI_MCA|PRTE_MCA|PMIX_MCA|OPAL|HWLOC)_\w+|TMPDIR"
    error_patterns = (
        r"\*\*\* (?P<what>An error occurred in .*)"
        r"(?:\n.*\*\*\* reported by process \[\d+,(?P<rank>\d+)\])?"
        r"(?:\n.*\*\*\* on .*)?(?:\n.*\*\*\* (?P<detail>MPI_ERR_.*|Unknown error.*))?",
        r"\*\*\* (?P<what>The \w+\(\) function was called .*)",
        r"\[btl_openib\S*\] from \S+ to: \S+ (?P<what>error polling .*?) status number",
        r"(?P<what>It looks like MPI_INIT failed for some reason)",
    )
    abort_patterns = (
        r"MPI_ABORT was invoked on rank (?P<rank>\d+) in communicator[\s\S]{0,200}?"
        r"(?:with errorcode|Errorcode:) (?P<code>-?\d+)",
    )
    lost_peer_pattern = "Socket closed|MPI_ERR_PROC_FAILED"
    lost_message_patterns = (r"ORTE_ERROR_LOG: .* in file \S*show_help\.c",)
    too_few_cores_patterns = (
        "binding more processes than cpus|binding processes to more cpus than are available",
        "object level that has less cpus than requested|more cpus per process.rank. than there",
        "not enough (?:CPUs|cpus are available)|insufficient number of CPUs|non-existent CPU",
        "not enough slots available|more processes than slots|no more slots",
        "more processes on a node than available cpus|we found no available cpus",
        "Mapper result: Out of resource .{0,400}Binding policy: (?!NONE)",
        r"than the ppr for this topology can support.{0,400}PPR: \d+:(?!node)",
    )
    fault_tolerance_pattern = (
        r"-with-ft[ =]\S*(?:ulfm|mpi)|-enable-recovery\b|mpi_ft_enable[ =](?:1|true)\b"
    )
    notice_patterns = (
        r"\[[\w.-]+(?::\d+\]|\]\[\[\d+,).*",  # each line that it logs names the host
        _ADVICE,
    )
    info_null = 'variable_named("ompi_mpi_info_null")'
    transports_beyond_loopback = ("ofi",)
    sessions_since = (5,)
    inventory_script = "openmpi-inventory"
    show_flag = "--showme"
    pkg_config_names: ClassVar[dict[str, list[str]]] = {
        "mpicc": ["ompi", "ompi-c"],
        "mpicxx": ["ompi-cxx"],
        "mpif90": ["ompi-fort", "ompi-f77", "ompi-f90"],
    }

    def certain_notices(self) -> tuple[str, ...]:
        # Its process ids have five digits or more, unlike a program's `[rank:0]`.
        return (r"\[[\w.-]+(?::\d{5,}\]|\]\[\[\d+,).*", _ADVICE)

    def contribute(self, context: CellContext) -> Contribution:
        build, foreign = context.cell.build, context.layout.foreign
        if foreign and foreign.pointer_bytes == 4 and build.release >= (5,):
            raise UnavailableError("Open MPI has no 32-bit support from release 5 on")
        return super().contribute(context)

    def yield_when_idle(self, build: Build) -> Contribution:
        # By itself it yields only when the machine has too few cores, whatever we may use of them.
        return Contribution({_PARAMETER + "mpi_yield_when_idle": "1"})

    def without_cross_memory(self, build: Build) -> dict[str, str]:
        if build.release >= (5,):
            return {"OMPI_MCA_smsc": "^cma"}
        return {"OMPI_MCA_btl_vader_single_copy_mechanism": "none"}

    def on_loopback(self, build: Build) -> dict[str, str]:
        return _as_variables(_loopback(build))

    def variables_by_hand(self, build: Build) -> dict[str, str]:
        return {
            "MPIEXEC_BY_HAND": "--allow-run-as-root" if build.release >= (1, 8, 2) else "",
            "OMPI_MCA_plm_rsh_agent": "false",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        }

    def io_variables(self, build: Build, component: str) -> dict[str, str]:
        if component == "romio" and build.release >= (6,):
            raise UnavailableError("Open MPI has no ROMIO from release 6 on")
        romio = next(name for since, name in _ROMIO_NAMES if build.release >= since)
        return {"OMPI_MCA_io": romio if component == "romio" else component}

    def select_transport(self, build: Build, transport: str, layout: Layout) -> Contribution:
        shared = _shared_memory(build)
        tcp = {"pml": "ob1", "btl": "self,tcp"}
        if not layout.has_several_nodes:
            tcp |= _loopback(build)
        # Left alone, it takes UCX and libfabric for fast hardware only.
        ucx = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
        ofi = {"pml": "cm", "mtl": "ofi", "mtl_ofi_provider_include": "tcp,tcp;ofi_rxm"}
        parameters, claims = {
            "shm": ({"pml": "ob1", "btl": f"self,{shared}"}, [_OWN_LAYER, OFF_THE_NETWORK]),
            "tcp": (tcp, [_OWN_LAYER, OVER_TCP]),
            "ucx": (ucx, [layer_claim("UCX", "ucx")]),
            "ofi": (ofi, [layer_claim("libfabric", "ofi")]),
        }[transport]
        return Contribution(_as_variables(parameters), claims=tuple(claims))

    def usual_verbs(self, build: Build) -> str:
        # Before release 5, conda-forge's builds come without UCX.
        return "openib" if isinstance(build.origin, Conda) and build.release < (5,) else "ucx"

    def select_verbs(self, build: Build, transport: str, layout: Layout) -> Contribution:
        # One-sided calls choose their own way, which must not be TCP either.
        local = f"self,{_shared_memory(build)}"
        if transport == "openib":
            # Over Ethernet it connects through rdmacm only, which needs a queue for each peer.
            parameters = {
                "pml": "ob1",
                "btl": f"{local},openib",
                "btl_openib_cpc_include": "rdmacm",
                "btl_openib_receive_queues": "P,65536,64,48,32",
                "btl_openib_warn_no_device_params_found": "0",
                "osc": "sm,pt2pt",  # its RDMA to a rank of the same node fails here
            }
            return Contribution(_as_variables(parameters), claims=(_OWN_LAYER,))
        variables = verbs_variables(transport, layout)
        parameters = {"btl": local, "osc": "sm,ucx"}
        if transport == "ofi":
            parameters["mtl_ofi_provider_include"] = "verbs,verbs;ofi_rxm"
            # Its RDMA through libfabric hangs or crashes here, so one-sided calls go another way.
            if build.release < (5,):
                parameters["osc"] = "sm,pt2pt"
            else:
                variables |= verbs_variables("ucx", layout)
                parameters |= {"pml_ucx_tls": "any", "pml_ucx_devices": "any"}
        own = Contribution(variables | _as_variables(parameters))
        return fold([self.select_transport(build, transport, layout), own])

    def has_transport(self, transport: str, inventory: str) -> bool:
        return _COMPONENTS.get(transport, "") in inventory

    def export_reaches_all(self, build: Build) -> bool:
        return build.release >= (5,)

    def joins_values(self, build: Build) -> bool:
        return build.release >= (5,)

    def after_a_host(self, build: Build) -> list[str]:
        return [r"(?::\d+)?" if build.release >= (3,) else "", r"(?:\s+[\w-]+\s*=\s*\d+)*"]

    def launcher_start(self, build: Build, prefix: str, layout: Layout) -> list[str]:
        prrte = build.release >= (5,)
        # Its ranks and its launcher must have one byte order, if they can.
        foreign = None if layout.is_mixed else layout.foreign
        command = [f"{prefix}/bin/mpiexec"]
        if foreign and prrte:
            # This `mpiexec` only sets a few variables, and then becomes PRRTE's launcher.
            command = ["env", f"OMPI_PRTERUN={foreign.root}/bin/prterun", *command]
        elif foreign:
            command = [f"{foreign.root}/bin/orterun"]
        # Earlier launchers do all this unasked, and take these flags for the program's name.
        if build.release >= (1, 8, 2):
            command += ["--allow-run-as-root"]
        if build.release >= (1, 7, 4):
            command += ["--oversubscribe", "--bind-to", "none"]
        # Every rank's own message is wanted: the first one tells who ended the job.
        command += ["--mca", f"{'opal' if prrte else 'orte'}_base_help_aggregate", "0"]
        # On one node too: it will not start where it finds no remote shell.
        command += ["--prtemca", "plm_ssh_agent"] if prrte else ["--mca", "plm_rsh_agent"]
        command += [NODE_SHELL]
        if layout.has_several_nodes:
            command += [HOSTS_WITH_SLOTS if build.release >= (3,) else HOST_OF_EACH_RANK]
            # The nodes share their cores, which neither can see.
            command += ["--mca", "mpi_yield_when_idle", "1"]
        if layout.is_mixed:
            # All else goes through shared memory, which holds one byte order.
            command = ["env", "PMIX_MCA_gds=hash", "PMIX_MCA_psec=none", *command]
            for name, value in ({"btl": "tcp,self"} | _loopback(build)).items():
                command += ["--mca", name, value]
        return command

    def variables_for(self, architecture: Architecture | None, layout: Layout) -> dict[str, str]:
        if architecture and layout.is_mixed:
            return {"QEMU_SET_ENV": f"LD_PRELOAD={architecture.root}/pmix-handshake.so"}
        return {}


def _loopback(build: Build) -> dict[str, str]:
    """Open MPI leaves loopback out, but that may be a node's only interface."""
    early = {"btl_tcp_if_exclude": "none"} if build.release < (1, 7) else {}
    return {"btl_tcp_if_include": "lo"} | early


def _shared_memory(build: Build) -> str:
    return "vader" if (1, 8) <= build.release < (5,) else "sm"


def _as_variables(parameters: dict[str, str]) -> dict[str, str]:
    return {_PARAMETER + name: value for name, value in parameters.items()}
