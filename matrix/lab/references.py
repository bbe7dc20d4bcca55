"""Keeps the runs of each reference cell, so that one command makes them once for all its cells."""

import threading
from dataclasses import dataclass, field

from matrix.core.model.cell import Cell
from matrix.core.model.digest import digest
from matrix.core.protocol.comparison import Baseline
from matrix.core.protocol.verdict import Verdict
from matrix.lab.worker import Outcome, Worker


@dataclass
class Reference:
    """A reference is a cell that others are compared with, and the runs that it has had."""

    cell: Cell
    outcomes: list[Outcome] = field(default_factory=list)
    is_in_the_grid: bool = False  # whether its first run has become the run of its own cell
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def have_runs(self, count: int, worker: Worker) -> None:
        """Run it until it has so many runs, or has failed."""
        with self._lock:
            while len(self.outcomes) < count and not self.failure:
                self.outcomes.append(next(Worker.outcomes(worker, self.cell)))

    @property
    def failure(self) -> Outcome | None:
        return next((o for o in self.outcomes if o.report.verdict is not Verdict.PASS), None)

    def baseline(self, cell: Cell) -> Baseline:
        """Return what the runs so far give for judging this cell."""
        reports = [outcome.report for outcome in list(self.outcomes)]
        growths = [r.usage.steady_growth for r in reports if r.usage.steady_growth is not None]
        return Baseline(
            reference=self.name_beside(cell),
            aspects=list(cell.options.comparing.judged),
            tolerance=cell.tolerance,
            products=[report.product for report in reports if report.product],
            steady_growth=max(growths, default=None),
        )

    def name_beside(self, cell: Cell) -> str:
        if self.cell.environment == cell.environment:
            return self.cell.build.id
        return f"{self.cell.build.id} in {self.cell.environment}"


class References:
    """This holds the references of one command."""

    def __init__(self) -> None:
        self._known: dict[str, Reference] = {}

    def of(self, cell: Cell) -> Reference:
        """Return the reference that this cell is. `shrink` gives one id many sources."""
        options = cell.options
        key = digest(
            [cell.id, cell.reproducer.digest, cell.input.content if cell.input else b""],
            [options.comparing.aspects, options.comparing.ignore, options.timeout, options.memory],
        )
        return self._known.setdefault(key, Reference(cell))
