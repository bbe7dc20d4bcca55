"""Tells whether a changed cell still shows the failure of the original."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from matrix.core.model.build import Build
from matrix.core.model.cell import Cell
from matrix.core.protocol.report import Report
from matrix.core.protocol.verdict import Verdict
from matrix.lab.worker import Worker
from matrix.results.sameness import signature


@dataclass(frozen=True)
class Oracle:
    """The oracle accepts a cell that fails in the wanted way, and passes on a good build."""

    wanted: Hashable  # a signature
    good: Build
    runs: int  # for a failure that does not always come
    on_bad: Worker
    on_good: Worker

    def accepts(self, cell: Cell) -> bool:
        return self.fails(cell) and self.passes(cell)

    def fails(self, cell: Cell) -> bool:
        failure = first_failure(self.on_bad, cell, self.runs)
        return failure is not None and signature(failure.diagnosis) == self.wanted

    def passes(self, cell: Cell) -> bool:
        return first_failure(self.on_good, replace(cell, build=self.good), self.runs) is None


def first_failure(worker: Worker, cell: Cell, runs: int) -> Report | None:
    """Return the first of so many runs that is not a pass."""
    for _ in range(runs):
        report = run_once(worker, cell)
        if report.verdict is not Verdict.PASS:
            return report
    return None


def run_once(worker: Worker, cell: Cell) -> Report:
    return next(worker.outcomes(cell)).report
