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
from matrix.environments.two_node import TwoNode

_ALL = (
    Single(),
    TwoNode(),
    Lan(),
    Roce(),
    *NFS,
    GlusterFs(),
    *ARCHITECTURES,
    Checkpointed(),
    OwnSite(),
)
ENVIRONMENTS: dict[str, Environment] = {each.name: each for each in _ALL}
