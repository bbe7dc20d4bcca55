"""What surrounds the ranks, and its proof."""

from matrix.platforms.environments.architectures import ARCHITECTURES
from matrix.platforms.environments.checkpoint import Checkpointed
from matrix.platforms.environments.environment import Environment
from matrix.platforms.environments.networks import Lan, Roce
from matrix.platforms.environments.plain import ManyNode, OwnSite, Single, TwoNode
from matrix.platforms.environments.storage import NFS, GlusterFs

_ALL = (
    Single(),
    TwoNode(),
    ManyNode(),
    Lan(),
    Roce(),
    *NFS,
    GlusterFs(),
    *ARCHITECTURES,
    Checkpointed(),
    OwnSite(),
)
ENVIRONMENTS: dict[str, Environment] = {each.name: each for each in _ALL}


def environment_with(nodes: int, preferred: str = "") -> str:
    """Return the preferred environment if it has so many nodes, and else the plainest that has."""
    if preferred in ENVIRONMENTS and len(ENVIRONMENTS[preferred].nodes) == nodes:
        return preferred
    return {1: Single.name, 2: TwoNode.name}.get(nodes, ManyNode.name)
