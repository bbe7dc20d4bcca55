"""The only way to run a cell."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from matrix.core.errors import MatrixError
from matrix.core.model.cell import Cell
from matrix.core.model.image import ImageRequest, Installation
from matrix.core.model.result import Result, Run
from matrix.engines.engine import Engine, Installer
from matrix.lab.fingerprint import RunTarget, fingerprint
from matrix.lab.plan import plan_cell
from matrix.lab.record import CellRecorder, with_runs
from matrix.lab.schedule import run_cells
from matrix.lab.worker import Outcome, broken
from matrix.platforms.environments.guests import GUESTS
from matrix.results.folder import ResultsWriter

_log = logging.getLogger(__name__)


class Observer(Protocol):
    """An observer is told how the work goes, so that it can show the user."""

    total: int

    def running(self, cell: Cell | None) -> None: ...

    def finished(self, result: Result) -> None: ...

    def note(self, message: str) -> None: ...


@dataclass
class Lab:
    """An lab is one command's engine, installer and results folder."""

    engine: Engine
    installer: Installer
    folder: ResultsWriter
    jobs: int
    observer: Observer
    base_image: str | None = None
    engine_is_named: bool = False  # if it is not, a cell may have finished on any engine
    continued: set[str] = field(default_factory=set)  # ids whose stored runs the next ones join
    _recorders: dict[str, CellRecorder] = field(default_factory=dict)
    _installed: dict[str, Installation] = field(default_factory=dict)

    def run(self, cells: Sequence[Cell]) -> list[Result]:
        """Run the cells, and return what this command found for each."""
        self.observer.total += len(cells)
        self.run_aside(cells, self._record)
        return self.results_of(cells)

    def run_aside(self, cells: Sequence[Cell], on_outcome: Callable[[Outcome], bool]) -> None:
        """Run each cell until `on_outcome` returns False. Storing the runs is left to that."""
        run_cells(
            cells,
            self.engine,
            self.installer,
            self.jobs,
            on_activity=self.observer.running,
            on_outcome=on_outcome,
            on_tick=self.folder.save_if_due,
        )

    def resume(self, cells: Sequence[Cell]) -> list[Result]:
        """Make only the runs that these cells still lack, and return a result for each."""
        self.run(self.unfinished(cells))
        return self.results_of(cells)

    def results_of(self, cells: Sequence[Cell]) -> list[Result]:
        return [self.folder.results[cell.id].latest for cell in cells]

    def unfinished(self, cells: Sequence[Cell]) -> list[Cell]:
        """Return the cells that lack runs. Their stored runs that still count will be kept."""
        pending = []
        for cell in cells:
            stored = self.folder.results.get(cell.id)
            runs = self.runs_that_count(stored, cell) if stored else ()
            # With as many runs as asked, the attempt that failed was to add to them.
            if not stored or not runs or (stored.failed_attempt and len(runs) >= cell.repeat):
                pending.append(cell)
                continue
            # A larger `repeat` counts all the cell's runs, and not only the latest command's.
            earlier = stored.earlier_runs
            if cell.repeat > stored.repeat or stored.failed_attempt:
                earlier = min(earlier, max(len(runs) - cell.repeat, 0))
            wanted = replace(cell, repeat=max(cell.repeat, len(runs) - earlier))
            kept = with_runs(replace(stored, earlier_runs=earlier), runs, wanted)
            if not kept.is_partial and not kept.failed_attempt:
                _log.debug("leaving out %s, which has finished", cell.id)
                self.folder.add(kept)
            elif kept.is_partial and kept.provenance.engine == self.engine.host.engine:
                _log.debug("%s goes on after %d runs", cell.id, len(runs))
                self.folder.add(kept)
                self.continued.add(cell.id)
                pending.append(wanted)
            else:
                pending.append(cell)
        return pending

    def runs_that_count(self, result: Result, cell: Cell) -> tuple[Run, ...]:
        """Return the runs of a result that this command need not make again for the cell."""
        runs = tuple(run for run in result.runs if run.is_conclusive)
        return runs if runs and self._has_same_inputs(result, cell) else ()

    def install(self, cell: Cell) -> Installation:
        """Install what the cell needs, once for each image. Raise MatrixError if that fails."""
        return plan_cell(cell, self.engine.host, self._install_once).installation

    def record_broken(self, cell: Cell, message: str, log: str) -> None:
        """Record a cell that was to run elsewhere, and gave no result."""
        self._recorder(cell).add(Outcome(cell, broken(message, log)))

    @property
    def _target(self) -> RunTarget:
        return RunTarget(self.engine.host.engine, self.engine.host.platform, self.base_image)

    def _has_same_inputs(self, result: Result, cell: Cell) -> bool:
        target, ran_on = self._target, result.provenance
        if ran_on.engine != target.engine:
            if self.engine_is_named:
                return False
            target = replace(target, engine=ran_on.engine, platform=ran_on.platform)
        named = cell.settings.get(GUESTS.key, self.engine.host.guests)
        if named and ran_on.guests and named != ran_on.guests:
            return False
        installation = None
        if not target.pins_the_installation(cell):
            try:
                installation = self.install(cell)
            except MatrixError as error:
                _log.info("cannot tell whether %s has finished: %s", cell.id, error)
                return False
        if result.fingerprint:
            return result.fingerprint == fingerprint(cell, target, installation)
        # The first release stored no fingerprint.
        return (
            (result.source.digest, result.build) == (cell.reproducer.digest, cell.build)
            and result.options.timeout == cell.options.timeout
            and (result.options.memory or cell.reproducer.memory) == cell.memory
            and (installation is None or installation.image == result.image)
        )

    def _install_once(self, request: ImageRequest) -> Installation:
        if request.key not in self._installed:
            self._installed[request.key] = self.installer.install(request)
        return self._installed[request.key]

    def _recorder(self, cell: Cell) -> CellRecorder:
        earlier = self.folder.results[cell.id] if cell.id in self.continued else None
        self.continued.discard(cell.id)
        return CellRecorder(self.folder, self.engine.host, self._target, earlier)

    def _record(self, outcome: Outcome) -> bool:
        """Store a run, and return whether its cell needs another."""
        name = outcome.cell.id
        if name not in self._recorders:
            self._recorders[name] = self._recorder(outcome.cell)
        result = self._recorders[name].add(outcome).latest
        if not result.is_partial:
            del self._recorders[name]
            self.observer.finished(result)
        return result.is_partial
