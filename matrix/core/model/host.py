"""The machine on which cells run, and what an engine opens there for a cell."""

from dataclasses import dataclass
from enum import StrEnum

from matrix.core.protocol.cluster import ClusterSpec
from matrix.core.protocol.container import ContainerSpec

GIB = 1024**3
DEFAULT_ENGINE = "docker"
GUESTS_VARIABLE = "MPI_MATRIX_GUESTS"
# The rest of the host's memory is for the driver, the daemon and the user.
_MEMORY_SHARE = 0.8


class Ability(StrEnum):
    """An ability is something that an engine can do. Environments ask for these."""

    IMAGES = "images"  # it runs our images, apart from the user's own files
    CONTAINER_SPEC = "container-spec"  # it grants privileges and networks, as a spec asks
    OWN_INSTALL = "own-install"  # it runs an MPI that is installed on this machine


@dataclass(frozen=True)
class Host:
    """A host is a machine as one engine sees it."""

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
    """A session spec says what an engine must open. Cells with equal specs share a session."""

    image: str
    container: ContainerSpec
    cluster: ClusterSpec
    user_environment: bool = False  # the user's own install may need their variables
    remote_ranks: bool = False  # so the working folder must be on a shared file system
