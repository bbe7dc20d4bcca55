"""LAM/MPI."""

from matrix.core.errors import UnavailableError
from matrix.core.model.build import Build
from matrix.core.model.contribution import CellContext, Contribution, fold
from matrix.core.model.host import Architecture, Layout
from matrix.core.model.reproducer import Language
from matrix.core.protocol.cluster import ContainerSpec
from matrix.core.protocol.job import TOOLS_FOLDER
from matrix.platforms.families.family import NODE_SHELL, Family

# A rank speaks to its daemon in its own byte order, so the foreign side has a daemon of its own.
_FOREIGN_HOST = "127.0.0.2"
# With no network, a container cannot look up its own name.
_OWN_HOST = "127.0.0.1"


class Lam(Family):
    """No longer developed, but it runs mixed-endian jobs, so it serves as a control."""

    name = "lam"
    title = "LAM/MPI"
    library_name = "LAM v"
    header_version = r"define LAM_MAJOR_VERSION (\d+).*?MINOR_VERSION (\d+).*?RELEASE_VERSION (\d+)"
    compiler_variables = ("LAMMPICC", "LAMMPICXX", "LAMMPIF77")
    rank_variables = ("LAMRANK",)
    has_daemons = True
    show_flag = "-showme"
    error_patterns = (
        r"(?P<what>MPI_\w{1,40}: .{0,200}?) \(rank \d+, .{0,80}\)$"
        r"(?=\nRank \(\d+, .*Call stack within LAM)",
    )
    abort_patterns = ()  # it says nothing, and its ranks exit 1
    lost_peer_pattern = "process in (local|remote) group is dead"
    notice_patterns = (r"-{77}\n(?:.*\n){0,60}?-{77}$",)

    def wrapper(self, language: Language) -> str:
        return {Language.C: "mpicc", Language.CXX: "mpiCC", Language.FORTRAN: "mpif77"}[language]

    def contribute(self, context: CellContext) -> Contribution:
        if not context.layout.foreign:
            return super().contribute(context)
        # The second daemon looks up the name of its address.
        named = ContainerSpec(extra_hosts={"localhost2": _FOREIGN_HOST})
        return fold([super().contribute(context), Contribution(container=named)])

    def yield_when_idle(self, build: Build) -> Contribution:
        return Contribution()  # over TCP its ranks sleep while they wait

    def variables_for(self, architecture: Architecture | None, layout: Layout) -> dict[str, str]:
        # MPI_Init hands writev a pointer that it never set. Lazy binding leaves text in that place
        # on the stack, which fails about one start in fifteen with EFAULT.
        return {} if architecture else {"LD_BIND_NOW": "1"}

    def launcher_start(self, build: Build, prefix: str, layout: Layout) -> list[str]:
        raise UnavailableError(
            f"scripts and --launcher-args do not work with {self.title}'s launcher"
        )

    def launcher(self, build: Build, prefix: str, layout: Layout) -> list[str]:
        foreign, places = layout.foreign, []
        for host, architecture in zip(layout.hosts, layout.architectures, strict=True):
            if architecture:
                places.append(_FOREIGN_HOST)
            else:
                places.append(host if layout.has_several_nodes else _OWN_HOST)
        first = layout.hosts[0] if layout.has_several_nodes else _OWN_HOST
        daemons = list(dict.fromkeys([first, *places]))
        shell = [f"LAMRSH={NODE_SHELL}"]
        if foreign:
            shell = [f"LAMRSH={TOOLS_FOLDER}/foreign-shell", f"MPI_MATRIX_FOREIGN={foreign.root}"]
        locations = " ".join(f"n{daemons.index(place)}" for place in places)
        return ["env", *shell, f"{TOOLS_FOLDER}/lam-launch", ",".join(daemons), locations]
