"""Where a cell's ranks are."""

from dataclasses import dataclass, replace

from matrix.model.architecture import Architecture
from matrix.model.host import Host


@dataclass(frozen=True)
class Layout:
    """A layout gives each rank of a cell a node and an architecture."""

    node_names: tuple[str, ...]
    architectures: tuple[Architecture | None, ...]  # each rank's; None is the host's own
    remote_ranks: bool = False  # the launcher picks the nodes, which may be other machines
    verbs_device: str = ""  # the RDMA device that joins the nodes, if one does

    @property
    def ranks(self) -> int:
        return len(self.architectures)

    @property
    def nodes(self) -> list[int]:
        """Each rank's node. Ranks are dealt in blocks, the lower ones to the first node."""
        return [rank * len(self.node_names) // self.ranks for rank in range(self.ranks)]

    @property
    def hosts(self) -> list[str]:
        """The name of each rank's node."""
        return [self.node_names[node] for node in self.nodes]

    @property
    def has_several_nodes(self) -> bool:
        return len(self.node_names) > 1

    @property
    def foreign(self) -> Architecture | None:
        """The architecture of the ranks that are not of the host's own, if there are any."""
        return next(filter(None, self.architectures), None)

    @property
    def is_mixed(self) -> bool:
        return len(set(self.architectures)) > 1

    def on(self, host: Host) -> "Layout":
        architectures = tuple(each.on(host) if each else None for each in self.architectures)
        return replace(self, architectures=architectures)
