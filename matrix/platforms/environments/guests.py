"""What the environments on guests share: a back end, two kernels and a file server."""

import re
from dataclasses import dataclass, replace

from matrix.core.errors import HostLacksError, UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution
from matrix.core.model.host import GIB, Host
from matrix.core.model.image import ImagePart
from matrix.core.protocol.cluster import (
    BACKEND_NAMES,
    MIB,
    BackendName,
    ContainerSpec,
    GuestSetup,
    Network,
)
from matrix.core.protocol.job import Claim
from matrix.core.protocol.placement import LayoutError, ranks_on_each
from matrix.platforms.environments.environment import (
    SHARED_FOLDER,
    TWO_NODES,
    Environment,
    ranks_on_their_nodes,
)
from matrix.platforms.settings import Setting

GUESTS = Setting("guests", BACKEND_NAMES, "back end for guests")

_QEMU_PACKAGES = {"linux/amd64": "qemu-system-x86", "linux/arm64": "qemu-system-arm"}
_QEMU_SLOWDOWN = 10
_EMULATED_HOST_SLOWDOWN = 4  # qemu is then emulated itself
# Its translated code, its own heap, and what it adds for the guest's larger kernel.
_QEMU_MEMORY = 448 * MIB
# Programs are compiled outside the guests, so these flags can ask for more than qemu emulates.
_BEYOND_QEMU = re.compile(r"-m(?:arch|cpu)=native|-mavx512\w+|-march=x86-64-v4")
CARD = "eth0"  # where users' variables may have to name the network, it has this name
_GUEST_TOOLS = ImagePart(
    "guests",
    ("nfs-kernel-server", "rpcbind", "iproute2", "iputils-ping", "kmod", "e2fsprogs", "mount"),
    "guests.sh",
)
_SERVER_AND_RUNNER_MEMORY = GIB // 2


@dataclass(frozen=True)
class BackendNeeds:
    name: BackendName
    image_part: ImagePart
    slowdown: int = 1
    memory: int = 0  # bytes for each guest, besides the guest's own


_UML = BackendNeeds("uml", ImagePart("uml", ("user-mode-linux",), "uml.sh", ("uml-xstate.c",)))


def _named_backend(cell: Cell, host: Host) -> str:
    return cell.settings.get(GUESTS.key, host.guests)


def _can_run_uml(host: Host) -> bool:
    return host.platform == "linux/amd64" and not host.emulated


def qemu_for(cell: Cell, host: Host) -> BackendNeeds:
    if host.platform not in _QEMU_PACKAGES:
        raise HostLacksError(
            f"guests run on {' and '.join(_QEMU_PACKAGES)}, not on {host.platform}"
        )
    for flag in cell.cflags:
        if _BEYOND_QEMU.fullmatch(flag):
            raise UnavailableError(f"{flag} can give instructions that qemu's guests do not have")
    slowdown = _QEMU_SLOWDOWN
    if host.emulated:
        slowdown *= _EMULATED_HOST_SLOWDOWN
    part = ImagePart(
        "qemu", (_QEMU_PACKAGES[host.platform],), "qemu-kernel.sh", ("initramfs-init",)
    )
    return BackendNeeds("qemu", part, slowdown, _QEMU_MEMORY)


class OnGuests(Environment):
    """The nodes are guests in one container. Their folder is on NFSv4."""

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
        """Raise UnavailableError if the back end cannot run the cell here."""
        cell, host = context.cell, context.host
        named = _named_backend(cell, host)
        if named == "uml" and not _can_run_uml(host):
            raise HostLacksError(
                "User-Mode Linux runs on x86-64 hosts only, and not under emulation;"
                " use --set guests=qemu"
            )
        return _UML if named != "qemu" and _can_run_uml(host) else qemu_for(cell, host)

    def network(self, cell: Cell) -> Network:
        return Network()

    def fallback(self, cell: Cell, host: Host) -> Host | None:
        """Choose qemu, if User-Mode Linux was only our own choice."""
        if _named_backend(cell, host) or not _can_run_uml(host):
            return None
        return replace(host, guests="qemu")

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
        memory = len(self.nodes) * context.node_memory + _SERVER_AND_RUNNER_MEMORY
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
