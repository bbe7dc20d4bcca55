"""The only way to run a cell."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TypeVar

from matrix.core.errors import MatrixError
from matrix.core.model.answers import AnyAnswer
from matrix.core.model.cell import Cell, Grid
from matrix.core.model.digest import digest
from matrix.core.model.host import Ability
from matrix.core.model.image import Installation
from matrix.core.model.result import Result, Run
from matrix.engines import connect, installer_for
from matrix.engines.engine import Engine, Installer, tools_digest
from matrix.engines.local import LocalEngine
from matrix.images.folder import ImageFolder
from matrix.images.transfer import Registry
from matrix.lab.fingerprint import RunTarget, fingerprint
from matrix.lab.permissions import refuse_unisolated, with_remembered_privileges
from matrix.lab.plan import plan_cell
from matrix.lab.record import (
    CellRecorder,
    add_failures,
    add_noise_run,
    bare_result,
    bare_run,
    with_runs,
)
from matrix.lab.rerun import cell_as_it_ran
from matrix.lab.resources import SessionPool
from matrix.lab.schedule import default_jobs, run_cells
from matrix.lab.trials import (
    RUNS_TO_MEASURE,
    Failure,
    Reproduces,
    TrialCache,
    failure_in,
    is_a_pass,
    is_worth_repeating,
    runs_to_trust,
)
from matrix.lab.worker import Outcome, WorkerContext, broken
from matrix.platforms.environments.guests import GUESTS
from matrix.results.folder import ResultsWriter, writing
from matrix.results.merge import credit_references
from matrix.results.rates import failure_rate
from matrix.results.status import is_broken

_log = logging.getLogger(__name__)
_AnswerT = TypeVar("_AnswerT", bound=AnyAnswer)


@dataclass(frozen=True)
class LabOptions:
    """How and where cells run. None leaves the choice to us."""

    results: Path
    engine: str | None = None
    jobs: int | None = None
    base_image: str | None = None
    image_cache: str | None = None
    push_images: bool = False
    image_folder: Path | None = None


class Observer:
    """Is told how the work goes, from any thread. This one shows nothing."""

    def expect(self, cells: int) -> None: ...

    def building(self, name: str, detail: str) -> None: ...

    def running(self, cell: Cell | None) -> None: ...

    def finished(self, result: Result) -> None: ...

    def note(self, message: str) -> None: ...


class Lab:
    """Runs cells in parallel into a results folder, and keeps containers open between calls."""

    def __init__(
        self,
        installer: Installer,
        folder: ResultsWriter,
        options: LabOptions,
        observer: Observer,
        remembers: bool = True,
    ) -> None:
        """Unless it `remembers`, it uses no proof or binary of an earlier command."""
        self.engine: Engine = installer.engine
        self.installer, self.folder = installer, folder
        self.options, self.observer = options, observer
        self.jobs = options.jobs or default_jobs(self.engine.host)
        self._remembers, self._trials = remembers, TrialCache(folder)
        self.continued: set[str] = set()  # ids whose stored runs the next ones join
        self.asked: set[str] = set()  # ids that it was to run or resume, or that an answer rests on
        self._recorders: dict[str, CellRecorder] = {}
        self._sessions = SessionPool(self.engine)
        self._context = WorkerContext(installer, self._sessions, self.jobs, remembers)

    def run(self, cells: Sequence[Cell]) -> list[Result]:
        """Make new runs of the cells, and return what they found."""
        if cells:
            distinct = list({cell.id: cell for cell in cells}.values())
            self.asked.update(cell.id for cell in distinct)
            self.observer.expect(len(distinct))
            self._recorders.clear()  # of a call that was interrupted
            self._forget_the_host()
            self.folder.mark_pending(cell.id for cell in distinct)
            self.folder.save()
            self._execute(distinct, self._record)
        # Until now, a reference's own cell may have been in the making.
        credit_references([cell.id for cell in cells], self.folder)
        return self.results_of(cells)

    def resume(self, cells: Sequence[Cell]) -> list[Result]:
        """Make only the runs that these cells still lack."""
        self.run(self.unfinished(cells))
        return self.results_of(cells)

    def ensure(self, cells: Sequence[Cell]) -> list[Result]:
        """Resume the cells that see only their image, and run the others anew.

        No fingerprint covers all the headers and libraries of the host.
        """
        sealed = [cell for cell in cells if self._target.hides_the_host(cell)]
        exposed = [cell for cell in cells if not self._target.hides_the_host(cell)]
        self.run([*self.unfinished(sealed), *exposed])
        return self.results_of(cells)

    def trials(
        self,
        cells: Sequence[Cell],
        enough: Callable[[Cell, list[Run]], bool] = lambda cell, runs: False,
    ) -> list[Result]:
        """Run cells that an investigation has altered. They stay out of the grid, and keep no log.

        Each gets `repeat` runs, unless fewer are `enough`. Earlier runs count, as in `ensure`.
        """
        keys = [self._trial_key(cell) for cell in cells]
        distinct = dict(zip(keys, cells, strict=True))
        runs = {key: self._earlier_runs(cell, key) for key, cell in distinct.items()}

        def needs_more(key: str) -> bool:
            made = runs[key]
            if made and (enough(distinct[key], made) or not is_worth_repeating(made[-1])):
                return False
            return len(made) < distinct[key].repeat

        key_of = {id(cell): key for key, cell in distinct.items()}  # candidates share a cell id

        def record(outcome: Outcome) -> bool:
            key = key_of[id(outcome.cell)]
            runs[key].append(bare_run(outcome))
            if self._target.hides_the_host(outcome.cell):
                self._trials.add(key, runs[key][-1])
            stored = self.folder.results.get(outcome.cell.id)
            made = [outcome, *outcome.besides]
            has_failed = any(each.is_unaltered_failure for each in made)
            if stored and has_failed and self._has_same_inputs(stored, outcome.cell):
                add_failures(stored, made, self.folder)
            return needs_more(key)

        pending = [cell for key, cell in distinct.items() if needs_more(key)]
        self._execute(pending, record, revisits=True)
        return [bare_result(distinct[key], tuple(runs[key])) for key in keys]

    def measure(self, cell: Cell, like: Result) -> Failure | None:
        """Find how often the cell fails as `like` did. Return None if it no longer does."""

        def enough(_: Cell, runs: list[Run]) -> bool:
            return len(runs) >= RUNS_TO_MEASURE and failure_in(runs, like) is not None

        self._forget_the_host()
        most = runs_to_trust(failure_rate(like), RUNS_TO_MEASURE)
        (trial,) = self.trials([replace(cell, repeat=most)], enough)
        return failure_in(trial.runs, like)

    def reproduces(self, cells: Sequence[Cell], failure: Failure) -> list[Reproduces]:
        """Say of each cell whether it fails alike. A flaky failure takes more runs to rule out."""
        asked = [replace(cell, repeat=failure.runs) for cell in cells]
        trials = self.trials(asked, lambda cell, runs: failure.shows_in(runs, cell.build))
        return [failure.reproduced_by(trial) for trial in trials]

    def passes(self, cells: Sequence[Cell], failure: Failure) -> list[bool]:
        """Say of each cell whether it passes as often as it takes to rule out the failure."""
        asked = [replace(cell, repeat=failure.runs) for cell in cells]
        trials = self.trials(asked, lambda _, runs: not all(map(is_a_pass, runs)))
        return [all(map(is_a_pass, trial.runs)) for trial in trials]

    def add_noise_runs(self, cells: Sequence[Cell]) -> None:
        """Make each stored cell's experiment once. Only an unaltered failure counts."""

        def record(outcome: Outcome) -> bool:
            add_noise_run(self.folder.results[outcome.cell.id], outcome, self.folder)
            return False

        self._execute(cells, record, revisits=True)

    def store(self, answer: _AnswerT) -> _AnswerT:
        """One that is drawn from a try which could not be judged replaces none."""
        if answer.holds(self.folder.results):
            self.folder.add_answer(answer)
            self.asked.update(cell.id for cell in answer.cells)
        return answer

    def results_of(self, cells: Sequence[Cell]) -> list[Result]:
        return [self.folder.results[cell.id].latest for cell in cells]

    @property
    def setup(self) -> str:
        """Return a digest of what, beside a cell itself, can change its verdict here."""
        return digest(asdict(self._target), tools_digest())

    def cell_of(self, result: Result) -> Cell:
        """Return a stored cell as it ran. The folder may be anybody's, so it can permit nothing."""
        cell = cell_as_it_ran(result, self.folder)
        if self.options.engine != LocalEngine.name:
            refuse_unisolated([cell], self.engine.host, Grid())
        return with_remembered_privileges(cell, self.folder.path, Grid())

    def unfinished(self, cells: Sequence[Cell]) -> list[Cell]:
        """Return the cells that lack runs. Their stored runs that still count will be kept."""
        self.asked.update(cell.id for cell in cells)
        pending = []
        for cell in cells:
            stored = self.folder.results.get(cell.id)
            runs = self.runs_that_count(stored, cell) if stored else ()
            # With as many runs as asked, what was `broken` was a further try, or a part of a run.
            if (
                not stored
                or not runs
                or (len(runs) >= cell.repeat and is_broken(replace(stored, runs=runs)))
            ):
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
        """Return the runs of a result that need not be made again for the cell."""
        runs = tuple(run for run in result.runs if run.is_conclusive)
        return runs if runs and self._has_same_inputs(result, cell) else ()

    def install(self, cell: Cell) -> Installation:
        """Install what the cell needs, once for each image. Raise MatrixError if that fails."""
        return plan_cell(cell, self.engine.host, self._context.install).installation

    def record_broken(self, cell: Cell, message: str, log: str) -> None:
        """Record a cell that was to run elsewhere, and gave no result."""
        self._recorder(cell).add(Outcome(cell, broken(message, log)))

    def close(self) -> None:
        self._sessions.close_idle()

    def _execute(
        self, cells: Sequence[Cell], on_outcome: Callable[[Outcome], bool], revisits: bool = False
    ) -> None:
        """Run each cell until `on_outcome` returns False."""
        tick = self.folder.save_if_due
        run_cells(cells, self._context, self.observer.running, on_outcome, tick, revisits)

    def _forget_the_host(self) -> None:
        """Drop faults, and all that no key covers, since the caller may have changed the host."""
        if Ability.OWN_INSTALL in self.engine.host.abilities:
            self._sessions.close_idle()
        self._context = WorkerContext(self.installer, self._sessions, self.jobs, self._remembers)

    @property
    def _target(self) -> RunTarget:
        host = self.engine.host
        return RunTarget(host.engine, host.platform, self.options.base_image)

    def _has_same_inputs(self, result: Result, cell: Cell) -> bool:
        target, ran_on = self._target, result.provenance
        if ran_on.engine != target.engine:
            if self.options.engine:
                return False
            target = replace(target, engine=ran_on.engine, platform=ran_on.platform)
        named = cell.settings.get(GUESTS.key, self.engine.host.guests)
        if named and ran_on.guests and named != ran_on.guests:
            return False
        return result.fingerprint == self._fingerprint(cell, target)

    def _fingerprint(self, cell: Cell, target: RunTarget) -> str | None:
        try:
            pinned = target.pins_the_installation(cell)
            return fingerprint(cell, target, None if pinned else self.install(cell))
        except MatrixError as error:
            _log.info("cannot tell whether %s has run before: %s", cell.id, error)
            return None

    def _trial_key(self, cell: Cell) -> str:
        """A cell that cannot be installed has no fingerprint, and none of its runs is cached."""
        inputs = self._fingerprint(cell, self._target) or cell.id
        return digest(inputs, self.engine.host.guests)

    def _earlier_runs(self, cell: Cell, key: str) -> list[Run]:
        if not self._target.hides_the_host(cell):
            return []
        stored = self.folder.results.get(cell.id)
        is_its_own = stored and stored.source.digest == cell.reproducer.digest
        in_the_grid = self.runs_that_count(stored, cell) if stored and is_its_own else ()
        return [*in_the_grid, *self._trials.runs(key)]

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


@contextlib.contextmanager
def open_lab(
    options: LabOptions, observer: Observer, admit: Callable[[Installer], None] = lambda _: None
) -> Iterator[Lab]:
    """Connect to the engine and lock the results folder. `admit` may refuse before that is made."""
    registry = Registry.named(options.image_cache, options.push_images)
    images = ImageFolder(options.image_folder) if options.image_folder else None
    with connect(options.engine) as engine:
        installer = installer_for(engine, options.base_image, observer.building, registry, images)
        admit(installer)
        if not engine.host.isolates:
            why = "" if options.engine else "This machine has no Docker daemon. "
            observer.note(f"{why}The local engine is in use: it isolates nothing.")
        with (
            writing(options.results) as folder,
            contextlib.closing(Lab(installer, folder, options, observer)) as lab,
        ):
            _log.info("running on %s, %d at once, into %s", engine.name, lab.jobs, folder.path)
            yield lab
        if images:
            images.save()
