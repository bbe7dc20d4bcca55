"""What the environments on guests share: two kernels for the ranks, and a file server."""

from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution
from matrix.core.model.host import GIB, Host
from matrix.core.model.image import ImagePart
from matrix.core.protocol.cluster import GuestSetup, Network
from matrix.core.protocol.container import ContainerSpec
from matrix.core.protocol.job import Claim
from matrix.core.protocol.placement import LayoutError, ranks_on_each
from matrix.platforms.environments.environment import (
    SHARED_FOLDER,
    TWO_NODES,
    Environment,
    ranks_on_their_nodes,
)
from matrix.platforms.environments.guests import GUESTS, BackendNeeds, backend_for, host_with_qemu
from matrix.platforms.settings.setting import Setting

CARD = "eth0"  # where users' variables may have to name the network, it has this name
_GUEST_TOOLS = ImagePart(
    "guests",
    ("nfs-kernel-server", "rpcbind", "iproute2", "iputils-ping", "kmod", "e2fsprogs", "mount"),
    "guests.sh",
)
_MEMORY_FOR_THE_SERVER_AND_US = GIB // 2


class OnGuests(Environment):
    """Such an environment has its nodes as guests in one container. Their folder is on NFSv4."""

    nodes = TWO_NODES
    image_parts: tuple[ImagePart, ...] = ()
    settings: tuple[Setting, ...] = (GUESTS,)
    setup_cost = 20
    boot_cost = 12
    extra_load = 2  # the server and the kernels want cores of their own
    remedy = (
        "Guests need about 1 GiB of free memory. If User-Mode Linux does not run on this host,"
        " set MPI_MATRIX_GUESTS=qemu, which is slower and asks nothing of the host."
    )

    def backend(self, context: CellContext) -> BackendNeeds:
        return backend_for(context)

    def network(self, cell: Cell) -> Network:
        return Network()

    def fallback(self, cell: Cell, host: Host) -> Host | None:
        return host_with_qemu(cell, host)

    def setup(self, context: CellContext) -> GuestSetup:
        backend = self.backend(context)
        return GuestSetup(
            kind="guests",
            backend=backend.name,
            slowdown=backend.slowdown,
            server="server",
            export="/storage",
            serve=["nfs-server"],
            mount=["nfs-client", "{server}", "/", "vers=4.2", "statd"],
            network=self.network(context.cell),
        )

    def contribute(self, context: CellContext) -> Contribution:
        backend, layout = self.backend(context), context.layout
        if layout.nodes[0] == layout.nodes[-1]:
            raise LayoutError(
                f"the proof of {self.name} needs the first and the last rank on different nodes",
                ranks_on_each(layout.nodes),
            )
        memory = len(self.nodes) * context.node_memory + _MEMORY_FOR_THE_SERVER_AND_US
        emulator_memory = (len(self.nodes) + 1) * backend.memory
        own_kernels = Claim(says="each node has its own kernel", fact="boot", groups=layout.nodes)
        return Contribution(
            image_parts=(_GUEST_TOOLS, backend.image_part, *self.image_parts),
            container=ContainerSpec(memory + emulator_memory, no_network=True),
            node_slowdown=backend.slowdown,
            emulator_memory=emulator_memory,
            claims=(ranks_on_their_nodes(layout), own_kernels, SHARED_FOLDER),
            slowdown=self.slowdown,
        )
