"""`--set transport`: the way that messages take between ranks."""

import contextlib
from collections.abc import Mapping

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution, ProbeStep, fold
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.transport import TRANSPORTS, lacking
from matrix.platforms.settings.setting import Inventory, Setting

TRANSPORT = "transport"


def describe_transport(settings: Mapping[str, str]) -> str:
    return TRANSPORTS.get(settings.get(TRANSPORT, ""), "the MPI's own choice")


class TransportSetting(Setting):
    """This setting asks the cell's family to select a transport, and proves that it is used."""

    def __init__(self) -> None:
        super().__init__(TRANSPORT, TRANSPORTS)

    def contribute(self, value: str, context: CellContext) -> Contribution:
        build, layout = context.cell.build, context.layout
        if layout.ranks < 2:
            raise UnavailableError("a transport needs at least 2 ranks")
        if layout.verbs_device and value in ("shm", "tcp"):
            raise UnavailableError(f"messages go over verbs here, not over {TRANSPORTS[value]}")
        if value == "openib" and not layout.verbs_device:
            raise UnavailableError("openib needs the verbs device of the environment roce")
        if value == "shm" and layout.has_several_nodes:
            raise UnavailableError("shared memory does not reach a second node")
        if layout.foreign:
            raise UnavailableError(f"no transport can be proved for {layout.foreign.name} ranks")
        family = FAMILIES[build.family]
        if layout.verbs_device:
            selection = family.select_verbs(build, value, layout)
        else:
            selection = family.select_transport(build, value, layout)
        return fold([selection, Contribution(probe_steps=(ProbeStep.shipped("transport"),))])

    def check_installed(self, value: str, cell: Cell, inventory: Inventory) -> None:
        family = FAMILIES[cell.build.family]
        if family.has_transport(value, inventory=""):  # every build of the family has it
            return
        if not inventory():
            raise BrokenError(f"{cell.build.id} does not say which transports it has")
        if not family.has_transport(value, inventory()):
            raise lacking(cell.build, value)


def advice_on_transport(context: CellContext) -> list[str]:
    """For a cell that failed, point out variables that choose only a part of a transport."""
    cell = context.cell
    for transport in () if TRANSPORT in cell.settings else ("ucx", "ofi"):
        with contextlib.suppress(UnavailableError):
            whole = TransportSetting().contribute(transport, context).variables.items()
            chosen = [
                name for name, value in whole if cell.variables.get(name) == value == transport
            ]
            if chosen and not whole <= cell.variables.items():
                setting = f"--set {TRANSPORT}={transport}"
                return [f"{chosen[0]} alone may not be enough here; {setting} sets all it needs"]
    return []
