"""The cluster: the nodes that one runner serves for as long as it lives."""

from typing import Literal, NotRequired, TypedDict, get_args

# What runs a guest's kernel: User-Mode Linux, or qemu-system with no KVM.
BackendName = Literal["uml", "qemu"]
BACKEND_NAMES: tuple[BackendName, ...] = get_args(BackendName)
SHARE_BYTES, SHARE_FILES = 32 * 2**30, 32768  # of the file system that guests share


class PlainSetup(TypedDict):
    """Plain nodes need no setting up: each is a container, or the user's own machine."""

    kind: Literal["plain"]


class Impairment(TypedDict):
    """An impairment is what a cable does to the frames that it carries, in each direction."""

    delay: float  # seconds
    # These three are shares of all frames.
    lost: float
    duplicated: float
    late: float  # so that others overtake them


class Network(TypedDict):
    """A network is what the two guests that run ranks have besides a plain cable."""

    card: NotRequired[str]  # a name for the card between them, in place of the back end's own
    impairment: NotRequired[Impairment]
    prepare: NotRequired[list[str]]  # a script for each of them
    # An interface that is down while a probe runs, since it keeps correct programs from running.
    decoy: NotRequired[str]


class GuestSetup(TypedDict):
    """Guest nodes have kernels of their own, and share a network file system.

    The commands are scripts of `containers/tools/guests`. In them, {server} is an address.
    """

    kind: Literal["guests"]
    backend: BackendName
    slowdown: int  # by which the runner's own time limits are multiplied
    server: str  # a node, or a guest of its own
    export: str  # the server's folder that the clients mount
    serve: list[str]
    mount: list[str]
    network: Network


class CheckpointSetup(TypedDict):
    """A checkpoint node dumps, kills and restores each job that has a cue."""

    kind: Literal["checkpoint"]


Setup = PlainSetup | GuestSetup | CheckpointSetup


class ClusterSpec(TypedDict):
    """A cluster spec tells a runner which nodes it has, and how to bring them up."""

    setup: Setup
    peers: list[str]  # hosts that run an agent, besides the runner's own
    memory: int  # bytes a node
    segment_prefixes: list[str]  # of the files that the MPI may leave in /dev/shm
