from dataclasses import replace

from matrix.environments.environment import SHARED_FOLDER, Environment
from matrix.errors import UnavailableError
from matrix.model.build import OwnInstall
from matrix.model.cell import Cell
from matrix.model.host import Host, Site
from matrix.runner.job import Claim

LAUNCHER = "launcher"
LAUNCHERS = ("mpiexec", "srun")


class OwnSite(Environment):
    name = "site"
    summary = "your own install, on the nodes that its launcher picks, in the current folder"
    engines = ("local", "apptainer")
    default_builds = ("mpich",)
    settings = (LAUNCHER,)

    def check(self, cell: Cell, host: Host) -> None:
        if not isinstance(cell.build.origin, OwnInstall):
            raise UnavailableError(f"{self.name} is for your own install: --mpi NAME=PATH")
        super().check(cell, host)

    def site(self, cell: Cell, plain: Site) -> Site:
        return replace(plain, roaming=True)

    def launcher(self, cell: Cell, prefix: str) -> list[str]:
        """With none of our flags, so that it does as it does for the user."""
        if cell.settings.get(LAUNCHER) == "srun":
            return ["srun", "--kill-on-bad-exit", "-n", str(cell.ranks)]
        return [f"{prefix}/bin/mpiexec", "-n", str(cell.ranks)]

    def claims(self, cell: Cell) -> list[Claim]:
        return [SHARED_FOLDER]
