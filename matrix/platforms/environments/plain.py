"""Environments that need no kernel of their own: one node, containers, or the user's cluster."""

from dataclasses import replace

from matrix.core.errors import UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution
from matrix.core.model.host import Ability, Layout
from matrix.core.protocol.job import Claim, Launcher
from matrix.platforms.environments.environment import (
    TWO_NODES,
    Environment,
    in_containers,
    ranks_on_their_nodes,
)
from matrix.platforms.settings import Setting

_LAUNCHER = Setting("launcher", ("mpiexec", "srun"))


class Single(Environment):
    name = "single"
    summary = "all ranks on one node, with a local disk"
    needs: Ability | None = None
    remedy = (
        "Check that `docker run --rm --memory=1g --pids-limit=100 debian:12-slim true` works, and"
        " fix what it names. --engine local needs no containers."
    )

    def contribute(self, context: CellContext) -> Contribution:
        together = Claim(says="all ranks are on one node", fact="node", groups=context.layout.nodes)
        return in_containers(context, together)


class TwoNode(Environment):
    name = "two-node"
    summary = "half the ranks in each of two containers, on an internal network"
    nodes = TWO_NODES
    remedy = (
        "Containers on an internal network must reach each other by name. Podman needs netavark"
        " and aardvark-dns for that, and a firewall must let traffic cross the engine's bridges."
    )

    def contribute(self, context: CellContext) -> Contribution:
        layout = context.layout
        apart = Claim(
            says="each node has its own network stack", fact="network", groups=layout.nodes
        )
        return in_containers(context, ranks_on_their_nodes(layout), apart)


class ManyNode(TwoNode):
    name = "many-node"
    summary = "a container for each node of the layout, or else for each rank"
    grows = True
    setup_cost = 10


class OwnSite(Environment):
    """Leaves the nodes to the launcher, and gives it none of our flags."""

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
        if not context.cell.build.is_own_install:
            raise UnavailableError(f"{self.name} is for your own install: --mpi NAME=PATH")
        return in_containers(context)
