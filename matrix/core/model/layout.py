"""Where a cell's ranks are."""

from dataclasses import dataclass, replace

from matrix.core.model.host import Architecture, Host
from matrix.core.protocol.placement import in_blocks


@dataclass(frozen=True)
class Layout:
    """A layout gives each rank of a cell a node and an architecture."""

    node_names: tuple[str, ...]
    architectures: tuple[Architecture | None, ...]  # each rank's; None is the host's own
    remote_ranks: bool = False  # the launcher picks the nodes, which may be other machines
    verbs_device: str = ""  # the RDMA device that joins the nodes, if one does
    placement: tuple[int, ...] = ()  # each rank's node, if the cell asks for that
    keeps_together: bool = False  # a script's launch that names no hosts stays on the first node

    @property
    def ranks(self) -> int:
        return len(self.architectures)

    @property
    def nodes(self) -> list[int]:
        """Each rank's node."""
        return list(self.placement) or in_blocks(self.ranks, len(self.node_names))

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

    def with_nodes(self, count: int) -> "Layout":
        """A script may use more nodes than its cell has ranks, and the probe must see them all."""
        names = tuple(f"node{number}" for number in range(count))
        return replace(self, node_names=names, architectures=(None,) * max(self.ranks, count))

    def on(self, host: Host) -> "Layout":
        architectures = tuple(each.on(host) if each else None for each in self.architectures)
        return replace(self, architectures=architectures)
