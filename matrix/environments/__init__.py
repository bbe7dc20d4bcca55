"""What surrounds the ranks, and its proof: one file each."""

from matrix.environments.architectures import ARCHITECTURES
from matrix.environments.checkpoint import Checkpointed
from matrix.environments.environment import Environment
from matrix.environments.glusterfs import GlusterFs
from matrix.environments.lan import Lan
from matrix.environments.nfs import NFS
from matrix.environments.own_site import OwnSite
from matrix.environments.roce import Roce
from matrix.environments.single import Single
from matrix.environments.two_node import ManyNode, TwoNode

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
