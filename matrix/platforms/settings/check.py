"""`--set check`: a checker that looks for errors in the program while it runs."""

from matrix.core.errors import UnavailableError
from matrix.core.model.contribution import CellContext, Contribution, fold
from matrix.platforms.settings import memory_checkers, mpi_checker
from matrix.platforms.settings.setting import Setting

CHECK = "check"
CHECKERS = {
    "mpi": mpi_checker.contribute,
    "asan": memory_checkers.asan,
    "valgrind": memory_checkers.valgrind,
}


class CheckSetting(Setting):
    """This setting puts the ranks under a checker, whose findings the cell then has."""

    def __init__(self) -> None:
        super().__init__(CHECK, CHECKERS, "checker")

    def contribute(self, value: str, context: CellContext) -> Contribution:
        if foreign := context.layout.foreign:
            raise UnavailableError(f"no checker works on {foreign.name} ranks on this host")
        if context.cell.environment == "checkpoint":
            raise UnavailableError("no checker can follow ranks through a checkpoint")
        return fold([CHECKERS[value](context), Contribution(checker=value)])
