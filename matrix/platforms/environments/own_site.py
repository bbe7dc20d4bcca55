"""The user's own install, launched as it is on their cluster."""

from dataclasses import replace

from matrix.core.errors import UnavailableError
from matrix.core.model.build import OwnInstall
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution
from matrix.core.model.host import Ability
from matrix.core.model.layout import Layout
from matrix.core.protocol.job import Launcher
from matrix.platforms.environments.environment import (
    SHARED_FOLDER,
    Environment,
    container_for_each_node,
)
from matrix.platforms.settings.setting import Setting

_LAUNCHER = Setting("launcher", ("mpiexec", "srun"))


class OwnSite(Environment):
    """This environment leaves the nodes to the launcher, and gives it none of our flags."""

    name = "site"
    summary = "your own install, on the nodes that its launcher picks, in the current folder"
    needs = Ability.OWN_INSTALL
    default_builds = ("mpich",)
    settings = (_LAUNCHER,)

    def layout(self, cell: Cell) -> Layout:
        return replace(super().layout(cell), remote_ranks=True)

    def launcher(self, context: CellContext, prefix: str) -> Launcher:
        launcher = super().launcher(context, prefix)
        launcher["command"] = [*self.launcher_start(context, prefix), "-n", str(context.cell.ranks)]
        # A site's mpiexec may itself be Slurm's.
        launcher["rank_variables"].append("SLURM_PROCID")
        return launcher

    def launcher_start(self, context: CellContext, prefix: str) -> list[str]:
        if context.cell.settings.get(_LAUNCHER.key) == "srun":
            return ["srun", "--kill-on-bad-exit"]
        return [f"{prefix}/bin/mpiexec"]

    def contribute(self, context: CellContext) -> Contribution:
        if not isinstance(context.cell.build.origin, OwnInstall):
            raise UnavailableError(f"{self.name} is for your own install: --mpi NAME=PATH")
        return Contribution(container=container_for_each_node(context), claims=(SHARED_FOLDER,))
