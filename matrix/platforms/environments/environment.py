"""What every environment can do, and the claims that several of them share."""

from abc import ABC, abstractmethod

from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution
from matrix.core.model.host import Ability, Host, Layout
from matrix.core.protocol.cluster import HEAD, ContainerSpec, PlainSetup, Setup
from matrix.core.protocol.job import Claim, Launcher
from matrix.core.protocol.placement import in_blocks, ranks_on_each, spelled
from matrix.platforms.families import DEFAULT_FAMILIES, FAMILIES
from matrix.platforms.settings import Inventory, Setting

TWO_NODES = (HEAD, "node1")
SHARED_FOLDER = Claim(says="all ranks share a working folder", fact="shared_folder", match=["yes"])


class Environment(ABC):
    """What surrounds a cell's ranks: nodes, storage and architecture."""

    name: str
    summary: str
    nodes: tuple[str, ...] = (HEAD,)
    grows = False  # it has as many further nodes as a cell asks for
    fabric = "no fabric"  # for a bug report
    needs: Ability | None = Ability.CONTAINER_SPEC
    default_builds: tuple[str, ...] = DEFAULT_FAMILIES
    settings: tuple[Setting, ...] = ()  # the keys of `--set` that mean something here alone
    slowdown = 1  # by which a reproducer's time limit is multiplied
    setup_cost = 0  # rough seconds for its layers and its start, for balancing shards
    boot_cost = 0  # a second session starts only if the cells left, times the cores, are more
    extra_load = 0  # counts as so many more ranks, when cells share the machine
    is_privileged = False  # so a reproducer cannot choose it for itself
    no_scripts_because = ""
    no_measures_because = ""  # why its cells' times and memory cannot be compared
    takes_checkers = True
    # What `doctor` advises if a correct program does not pass here.
    remedy = "Add --verbose to see the step that failed."

    def host_obstacle(self, host: Host) -> str:
        """Say why this host's processor or kernel cannot give the environment, if it cannot."""
        return ""

    def fallback(self, cell: Cell, host: Host) -> Host | None:
        """Return the host with another choice made, if there is one after it refused the cell."""
        return None

    def implied_settings(self, cell: Cell) -> dict[str, str]:
        """Return the settings that hold here unless the cell has its own."""
        return {}

    def check_installed(self, cell: Cell, inventory: Inventory) -> None:  # noqa: B027
        """Raise UnavailableError if the installed build turns out not to work here."""

    def layout(self, cell: Cell) -> Layout:
        return Layout(self.nodes, tuple(None for _ in range(cell.ranks)))

    def setup(self, context: CellContext) -> Setup:
        """Say how the runner brings up the nodes."""
        return PlainSetup(kind="plain")

    def launcher(self, context: CellContext, prefix: str) -> Launcher:
        build, layout = context.cell.build, context.layout
        family = FAMILIES[build.family]
        return Launcher(
            command=family.launcher(build, prefix, layout),
            nodes=layout.nodes,
            rank_variables=list(family.rank_variables),
            remote_ranks=layout.remote_ranks,
        )

    def launcher_start(self, context: CellContext, prefix: str) -> list[str]:
        """Return the launcher for a line that the user wrote."""
        build = context.cell.build
        return FAMILIES[build.family].launcher_start(build, prefix, context.layout)

    @abstractmethod
    def contribute(self, context: CellContext) -> Contribution:
        """Return what it needs, and the claims by which it deserves its name.

        Raise UnavailableError if the cell cannot exist in it.
        """


def in_containers(context: CellContext, *claims: Claim) -> Contribution:
    """Return a container for each node, with these claims and that of a shared folder."""
    memory = context.node_memory
    container = ContainerSpec(memory, shared_memory=memory, peers=context.layout.node_names[1:])
    return Contribution(container=container, claims=(*claims, SHARED_FOLDER))


def ranks_on_their_nodes(layout: Layout) -> Claim:
    says = "the MPI sees two nodes, half the ranks on each"
    if layout.nodes != in_blocks(layout.ranks, 2):
        counts = spelled(ranks_on_each(layout.nodes))
        says = f"the MPI sees {len(layout.node_names)} nodes, with the ranks placed as {counts}"
    return Claim(says=says, fact="node", groups=layout.nodes)
