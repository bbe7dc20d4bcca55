"""Two nodes on a network that is healthy, slow, lossy or misleading, or on Soft-RoCE."""

from dataclasses import dataclass, replace

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution, ProbeStep, fold
from matrix.core.model.host import Host, Layout
from matrix.core.model.image import ImagePart
from matrix.core.protocol.cluster import Impairment, Network
from matrix.core.protocol.job import TOOLS_FOLDER, Claim
from matrix.platforms.environments.guests import CARD, BackendNeeds, OnGuests, qemu_for
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.family import TRANSPORTS
from matrix.platforms.settings import TRANSPORT, Inventory, Setting

_ALL_ARRIVE = Claim(
    says="no packet between the nodes is lost, reordered or duplicated",
    fact="packets",
    match=["^0 lost, 0 reordered, 0 duplicated$"],
)
_SOME_GO_ASTRAY = Claim(
    says="packets between the nodes are lost, reordered and duplicated",
    fact="packets",
    match=[r"^[1-9]\d* lost, [1-9]\d* reordered, [1-9]\d* duplicated$"],
)
_FAR_APART = Claim(
    says="a round trip between the nodes takes at least 20 ms",
    fact="round_trip",
    match=[r"^(?:[2-9]\d|\d{3,}) ms$"],
)
_ONE_ADDRESS = Claim(
    says="each node has an interface docker0 with the address 172.17.0.1",
    fact="docker0",
    match=[r"^172\.17\.0\.1/16$"],
)
_DEVICE = "rxe0"
_COUNTED = Claim(
    says="each node's RDMA device counts the packets of a message between the nodes",
    fact="rdma_packets",
    match=["^enough,"],
)


@dataclass(frozen=True)
class Condition:
    network: Network
    claims: tuple[Claim, ...]
    # Unless they must overtake each other, pings go one at a time, so that no buffer overflows.
    pings: tuple[str, ...] = ("-A", "-c300")
    slowdown: int = 1


_CONDITIONS = {
    "clean": Condition(Network(), (_ALL_ARRIVE,)),
    "slow": Condition(
        Network(impairment=Impairment(delay=0.01, lost=0, duplicated=0, late=0)),
        (_FAR_APART, _ALL_ARRIVE),
        pings=("-A", "-c20"),
        slowdown=10,
    ),
    "lossy": Condition(
        Network(impairment=Impairment(delay=0, lost=0.02, duplicated=0.02, late=0.05)),
        (_SOME_GO_ASTRAY,),
        pings=("-i0.004", "-c400"),
        slowdown=10,
    ),
    "docker0": Condition(
        Network(prepare=["docker0"], decoy="docker0"), (_ONE_ADDRESS, _ALL_ARRIVE)
    ),
}
_NETWORK = Setting("network", _CONDITIONS)


class Lan(OnGuests):
    name = "lan"
    summary = "two kernels on a network that is clean, slow or lossy, or has a docker0"
    settings = (*OnGuests.settings, _NETWORK)

    def network(self, cell: Cell) -> Network:
        return _condition(cell).network | {"card": CARD}

    def contribute(self, context: CellContext) -> Contribution:
        condition = _condition(context.cell)
        own = Contribution(
            survey=(f"{TOOLS_FOLDER}/guests/survey-network", *condition.pings),
            claims=condition.claims,
            slowdown=condition.slowdown,
        )
        return fold([super().contribute(context), own])


def _condition(cell: Cell) -> Condition:
    return _CONDITIONS[cell.settings.get(_NETWORK.key, "clean")]


class Roce(OnGuests):
    """Always runs under qemu, since User-Mode Linux has no RDMA."""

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
