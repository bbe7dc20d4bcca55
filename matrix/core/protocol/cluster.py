"""The nodes that one runner serves for as long as it lives, and what their containers need."""

from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict, get_args

from matrix.core.protocol.limits import MAX_PROCESSES

# What runs a guest's kernel: User-Mode Linux, or qemu-system with no KVM.
BackendName = Literal["uml", "qemu"]
BACKEND_NAMES: tuple[BackendName, ...] = get_args(BackendName)
SHARE_BYTES, SHARE_FILES = 32 * 2**30, 32768  # of the file system that guests share
USER = "mpi"  # whom cells run as in a container
ROOT = "root"
HEAD = "node0"  # the host name of the container in which the runner is
TOOLS = "/opt/mpi-matrix"
WORK = "/work"
START_SCRIPT = "matrix/runner/start.py"  # within the tools folder
# A Python that conda brings comes first on PATH, and may be too old for the runner.
START = ["/usr/bin/python3", "-I", "-S", f"{TOOLS}/{START_SCRIPT}"]
MIB = 2**20


class PlainSetup(TypedDict):
    kind: Literal["plain"]


class Impairment(TypedDict):
    """What a cable does to its frames, in each direction."""

    delay: float  # seconds
    # These three are shares of all frames.
    lost: float
    duplicated: float
    late: float  # so that others overtake them


class Network(TypedDict):
    """What the two guests that run ranks have besides a plain cable."""

    card: NotRequired[str]  # a name for the card between them, in place of the back end's own
    impairment: NotRequired[Impairment]
    prepare: NotRequired[list[str]]  # a script for each of them
    # An interface that is down while a probe runs, since it keeps correct programs from running.
    decoy: NotRequired[str]


class GuestSetup(TypedDict):
    """Nodes with kernels of their own, which share a network file system.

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
    kind: Literal["checkpoint"]


Setup = PlainSetup | GuestSetup | CheckpointSetup


class ClusterSpec(TypedDict):
    setup: Setup
    peers: list[str]  # hosts that run an agent, besides the runner's own
    memory: int  # bytes a node
    segment_prefixes: list[str]  # of the files that the MPI may leave in /dev/shm


@dataclass(frozen=True)
class ContainerSpec:
    """What a container needs beyond its image, for the SDK, `docker run` and Compose."""

    memory: int = 0  # bytes
    shared_memory: int = 0  # bytes; 0 leaves Docker's default
    as_root: bool = False  # the runner then drops root itself
    capabilities: tuple[str, ...] = ()
    security: tuple[str, ...] = ()
    sysctls: dict[str, str] = field(default_factory=dict)
    extra_hosts: dict[str, str] = field(default_factory=dict)
    volumes: tuple[str, ...] = ()  # folders that must not be on the image's overlay
    tmpfs: tuple[str, ...] = ()  # folders that must be writable where the image is not
    peers: tuple[str, ...] = ()  # further containers, by their host names
    no_network: bool = False  # the nodes bring a network of their own

    @property
    def user(self) -> str:
        return ROOT if self.as_root else USER

    def joined(self, other: "ContainerSpec") -> "ContainerSpec":
        """Return a spec that meets the needs of both."""
        theirs = vars(other)
        return ContainerSpec(**{key: _both(ours, theirs[key]) for key, ours in vars(self).items()})

    def sdk_arguments(self) -> dict[str, object]:
        """Return arguments for the Docker SDK's `create_host_config`."""
        return {
            "mem_limit": self.memory,
            "memswap_limit": self.memory,
            "pids_limit": MAX_PROCESSES,
            "shm_size": self.shared_memory or None,
            "cap_add": list(self.capabilities),
            "security_opt": list(self.security),
            "sysctls": self.sysctls,
            "extra_hosts": self.extra_hosts,
        }

    def flags(self) -> list[str]:
        """Return flags for `docker run`. Limits are left to whoever runs a bundle."""
        flags = []
        if self.shared_memory:
            flags.append(f"--shm-size={self.shared_memory // MIB}m")
        flags += [f"--cap-add={name}" for name in self.capabilities]
        flags += [f"--security-opt={option}" for option in self.security]
        flags += [f"--sysctl={name}={value}" for name, value in self.sysctls.items()]
        flags += [f"--add-host={name}:{address}" for name, address in self.extra_hosts.items()]
        return flags

    def compose_keys(self) -> dict[str, object]:
        """Return the keys of a Compose service that say what `flags` says."""
        keys: dict[str, object] = {
            "shm_size": f"{self.shared_memory // MIB}m" if self.shared_memory else None,
            "cap_add": self.capabilities,
            "security_opt": self.security,
            "sysctls": self.sysctls,
            "extra_hosts": self.extra_hosts,
        }
        return {key: value for key, value in keys.items() if value}


def _both(first: Any, second: Any) -> Any:
    if isinstance(first, tuple):
        return tuple(dict.fromkeys(first + second))
    return first | second if isinstance(first, dict) else max(first, second)
