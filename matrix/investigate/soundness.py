"""Tells whether a changed program has an error that the original has not."""

from dataclasses import dataclass, replace

from matrix.core.model.build import Build
from matrix.core.model.cell import Cell
from matrix.core.protocol.finding import Checked, Finding
from matrix.core.protocol.verdict import Verdict
from matrix.investigate.check import plainly_placed, suits_valgrind, under
from matrix.investigate.same_failure import run_once
from matrix.lab.worker import Worker, WorkerContext
from matrix.platforms.settings.check import CHECKERS

# Lines move as a program shrinks, so a finding is known by its kind and its MPI call.
_Objection = tuple[str, str]
# A leak harms nothing, and freeing handles is most of what can go from a small program.
_HARMLESS = "leak"


@dataclass(frozen=True)
class _Witness:
    """A witness is a checker that could follow the original, with what it said of that."""

    checker: str
    worker: Worker
    verdict: Verdict
    objections: frozenset[_Objection]


class SoundnessGuard:
    """The guard runs checkers on a good build, where no finding comes from the bug itself."""

    def __init__(self, original: Cell, good: Build, context: WorkerContext) -> None:
        self._good, self._timeout = good, original.options.timeout
        self._witnesses: list[_Witness] = []
        self.errors: list[Finding] = []  # of the original
        seconds = 0.0
        for checker in CHECKERS:
            if checker == "valgrind" and not suits_valgrind(original, seconds):
                continue
            worker = Worker(context)
            report = run_once(worker, self._checked(original, checker))
            seconds = seconds or report.seconds
            if report.verdict.is_judged and report.checked and not report.checked.inactive:
                objections = _objections(report.checked)
                self._witnesses.append(_Witness(checker, worker, report.verdict, objections))
                self.errors += [f for f in report.checked.findings if f.accuses_the_program]

    @property
    def checkers(self) -> list[str]:
        return [witness.checker for witness in self._witnesses]

    def accepts(self, cell: Cell) -> bool:
        """A warning counts too. Refusing a sound step costs only a longer reproducer."""
        for witness in self._witnesses:
            report = run_once(witness.worker, self._checked(cell, witness.checker))
            if report.verdict not in (Verdict.PASS, witness.verdict):
                return False
            if not report.checked or report.checked.inactive:
                return False
            if not _objections(report.checked) <= witness.objections:
                return False
        return True

    def _checked(self, cell: Cell, checker: str) -> Cell:
        # The short time limit of a candidate would not do under a checker.
        options = replace(cell.options, timeout=self._timeout)
        return under(checker, plainly_placed(replace(cell, build=self._good, options=options)))


def _objections(checked: Checked) -> frozenset[_Objection]:
    return frozenset((each.kind, each.call) for each in checked.findings if each.kind != _HARMLESS)
