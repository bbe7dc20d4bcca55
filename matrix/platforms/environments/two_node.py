"""Nodes that share a kernel and a disk."""

from matrix.core.model.contribution import CellContext, Contribution
from matrix.core.protocol.job import Claim
from matrix.platforms.environments.environment import (
    SHARED_FOLDER,
    TWO_NODES,
    Environment,
    container_for_each_node,
    ranks_on_their_nodes,
)


class TwoNode(Environment):
    """This environment has two containers, with a network stack each."""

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
        return Contribution(
            container=container_for_each_node(context),
            claims=(ranks_on_their_nodes(layout), apart, SHARED_FOLDER),
        )


class ManyNode(TwoNode):
    name = "many-node"
    summary = "a container for each node of the layout, or else for each rank"
    grows = True
    setup_cost = 10
