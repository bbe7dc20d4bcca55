"""Two nodes on a network that is healthy, slow, lossy or misleading."""

from dataclasses import dataclass

from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution, fold
from matrix.core.protocol.cluster import Impairment, Network
from matrix.core.protocol.job import TOOLS_FOLDER, Claim
from matrix.platforms.environments.on_guests import CARD, OnGuests
from matrix.platforms.settings.setting import Setting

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


@dataclass(frozen=True)
class Condition:
    """A condition is one value of the setting `network`."""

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
    """In this environment, the network between the two nodes is the thing under test."""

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
