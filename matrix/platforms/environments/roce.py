"""Two nodes whose messages go over verbs, on Soft-RoCE."""

from dataclasses import replace

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution, ProbeStep, fold
from matrix.core.model.host import Host
from matrix.core.model.image import ImagePart
from matrix.core.model.layout import Layout
from matrix.core.protocol.cluster import Network
from matrix.core.protocol.job import TOOLS_FOLDER, Claim
from matrix.platforms.environments.guests import BackendNeeds, qemu_for
from matrix.platforms.environments.on_guests import CARD, OnGuests
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.transport import TRANSPORTS
from matrix.platforms.settings.setting import Inventory
from matrix.platforms.settings.transport import TRANSPORT

_DEVICE = "rxe0"
_COUNTED = Claim(
    says="each node's RDMA device counts the packets of a message between the nodes",
    fact="rdma_packets",
    match=["^enough,"],
)


class Roce(OnGuests):
    """This environment always runs under qemu, since User-Mode Linux has no RDMA."""

    name = "roce"
    summary = "two kernels under qemu, whose messages go over verbs on Soft-RoCE"
    fabric = "Soft-RoCE (rdma_rxe), with no RDMA hardware"
    image_parts = (ImagePart("verbs", ("ibverbs-providers", "librdmacm1")),)
    settings = ()
    setup_cost = 90
    boot_cost = 24
    remedy = "Its guests need about 2 GiB of free memory."

    def layout(self, cell: Cell) -> Layout:
        return replace(super().layout(cell), verbs_device=_DEVICE)

    def backend(self, context: CellContext) -> BackendNeeds:
        return qemu_for(context.cell, context.host)

    def network(self, cell: Cell) -> Network:
        return Network(card=CARD, prepare=["soft-roce", _DEVICE, CARD])

    def fallback(self, cell: Cell, host: Host) -> Host | None:
        return None

    def implied_settings(self, cell: Cell) -> dict[str, str]:
        # Left alone, an MPI may well take TCP.
        return {TRANSPORT: FAMILIES[cell.build.family].usual_verbs(cell.build)}

    def contribute(self, context: CellContext) -> Contribution:
        step = ProbeStep.shipped("verbs")
        step = replace(step, code=f'#define VERBS_DEVICE "{_DEVICE}"\n{step.code}')
        own = Contribution(probe_steps=(step,), claims=(_COUNTED,))
        return fold([super().contribute(context), own])

    def check_installed(self, cell: Cell, inventory: Inventory) -> None:
        transport = (self.implied_settings(cell) | cell.settings)[TRANSPORT]
        if transport == "openib":  # which speaks nothing else
            return
        libraries = inventory([f"{TOOLS_FOLDER}/verbs-inventory"]).split()
        if not libraries:
            raise BrokenError(f"cannot tell whether {cell.build.id} can use verbs")
        if transport not in libraries:
            library = TRANSPORTS[transport]
            raise UnavailableError(f"{cell.build.id} has no {library} that can use verbs")
