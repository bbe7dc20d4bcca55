"""The machine on which cells run, how it runs each architecture, and where ranks are on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from matrix.core.protocol.cluster import ClusterSpec, ContainerSpec
from matrix.core.protocol.placement import in_blocks

GIB = 1024**3
DEFAULT_ENGINE = "docker"
GUESTS_VARIABLE = "MPI_MATRIX_GUESTS"
# The rest of the host's memory is for the driver, the daemon and the user.
_MEMORY_SHARE = 0.8


class Ability(StrEnum):
    IMAGES = "images"  # it runs our images, apart from the user's own files
    CONTAINER_SPEC = "container-spec"  # it grants privileges and networks, as a spec asks
    OWN_INSTALL = "own-install"  # it runs an MPI that is installed on this machine


@dataclass(frozen=True)
class Host:
    """A machine as one engine sees it."""

    engine: str
    platform: str
    kernel: str
    cores: int
    memory: int
    identity: str  # tells two hosts apart, for remembering proofs
    abilities: frozenset[Ability]
    emulated: bool = False
    guests: str = ""  # the guests' back end here, unless that is left to us

    @property
    def isolates(self) -> bool:
        return Ability.IMAGES in self.abilities

    @property
    def usable_memory(self) -> int:
        return int(self.memory * _MEMORY_SHARE)


@dataclass(frozen=True)
class SessionSpec:
    """What an engine must open. Cells with equal specs share a session."""

    image: str
    container: ContainerSpec
    cluster: ClusterSpec
    user_environment: bool = False  # the user's own install may need their variables
    remote_ranks: bool = False  # so the working folder must be on a shared file system


@dataclass(frozen=True)
class Architecture:
    """An entry of `containers/architectures.toml`."""

    name: str
    platform: str  # as Docker names a host of this architecture
    triple: str  # of Debian's cross-compilers
    debian: str
    qemu: str
    byte_order: str
    machine: str  # as `uname -m` prints it
    pointer_bytes: int
    environment: str = ""  # the name of its environment, if that is not its own name
    # Other platforms whose processors run its programs.
    also_runs_on: Sequence[str] = field(default=(), hash=False)
    qemu_variables: Mapping[str, str] = field(default_factory=dict, hash=False)  # for its ranks
    emulated: bool = True

    @property
    def root(self) -> str:
        """Where an image has this architecture's files, and in `bin` its commands."""
        return f"/opt/{self.name}"

    @property
    def starter(self) -> str:
        """The command in /usr/bin that starts one of its programs."""
        return self.qemu if self.emulated else f"start-{self.name}"

    def on(self, host: Host) -> "Architecture | None":
        """Return it as that host runs it, or None if it is the host's own."""
        if host.platform == self.platform:
            return None
        return replace(self, emulated=host.emulated or host.platform not in self.also_runs_on)


@dataclass(frozen=True)
class Layout:
    """The node and the architecture of each rank of a cell."""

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
