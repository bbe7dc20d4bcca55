from collections.abc import Sequence

from matrix.model.architecture import Architecture, Sides
from matrix.model.build import Build
from matrix.model.reproducer import Language
from matrix.mpi.family import NODE_SHELL, Family
from matrix.runner.job import TOOLS_FOLDER

# A rank speaks to its daemon in its own byte order, so the foreign side has a daemon of its own.
_FOREIGN_HOST = "127.0.0.2"
# With no network, a container cannot look up its own name.
_OWN_HOST = "127.0.0.1"


class Lam(Family):
    name = "lam"
    title = "LAM/MPI"
    library_name = "LAM v"
    header_version = r"define LAM_MAJOR_VERSION (\d+).*?MINOR_VERSION (\d+).*?RELEASE_VERSION (\d+)"
    compiler_variables = ("LAMMPICC", "LAMMPICXX", "LAMMPIF77")
    show_flag = "-showme"
    error_signs = (
        r"^(?P<what>MPI_\w+: .*?) \(rank \d+, .*\)$(?=\nRank \(\d+, .*Call stack within LAM)",
    )
    abort_signs = ()  # it says nothing, and its ranks exit 1
    lost_peer_sign = "process in (local|remote) group is dead"
    error_may_exit_zero = True  # the rank that raised it may, while its peers exit 1

    def wrapper(self, language: Language) -> str:
        return {Language.C: "mpicc", Language.CXX: "mpiCC", Language.FORTRAN: "mpif77"}[language]

    def variables_for_side(self, side: Architecture | None, sides: Sides) -> dict[str, str]:
        # MPI_Init hands writev a pointer that it never set. Lazy binding leaves text in that place
        # on the stack, which fails about one start in fifteen with EFAULT.
        return {} if side else {"LD_BIND_NOW": "1"}

    def launcher(self, build: Build, prefix: str, hosts: Sequence[str], sides: Sides) -> list[str]:
        foreign = next(filter(None, sides), None)
        if len(set(hosts)) == 1:
            hosts = [_OWN_HOST] * len(hosts)
        places = [_FOREIGN_HOST if side else host for host, side in zip(hosts, sides, strict=True)]
        daemons = list(dict.fromkeys([hosts[0], *places]))
        shell = [f"LAMRSH={NODE_SHELL}"]
        if foreign:
            shell = [f"LAMRSH={TOOLS_FOLDER}/foreign-shell", f"MPI_MATRIX_FOREIGN={foreign.root}"]
        locations = " ".join(f"n{daemons.index(place)}" for place in places)
        return ["env", *shell, f"{TOOLS_FOLDER}/lam-launch", ",".join(daemons), locations]
