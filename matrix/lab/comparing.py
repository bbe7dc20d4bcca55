"""Runs a cell, and judges each run that passes against the cell's reference."""

import itertools
import statistics
import threading
from collections.abc import Iterator
from dataclasses import replace

from matrix.core.comparing.baseline import (
    UNDECIDED,
    agreement_warnings,
    changes_from,
    compare_to_baseline,
    for_a_bundle,
)
from matrix.core.comparing.noise import next_experiment
from matrix.core.comparing.usage import is_beyond_the_spread, seems_slower
from matrix.core.model.cell import Cell
from matrix.core.model.digest import digest
from matrix.core.protocol.comparison import (
    ALTERED,
    MEMORY,
    TIME,
    Baseline,
    CapturedOutput,
    Difference,
)
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Verdict
from matrix.core.protocol.messages import Report
from matrix.core.text import in_seconds
from matrix.inputs.comparing import experiment_on, reference_cell
from matrix.lab.worker import Outcome, Worker, WorkerContext
from matrix.results.outputs import growth_warnings

_RUNS_TO_LEARN_GROWTH = 4
_TIMED_RUNS, _TIMED_RUNS_OF_A_SUSPECT = 3, 5
_PLAINEST_ENVIRONMENT = "single"


class _Experiments:
    """The experiments that have been made on one cell."""

    def __init__(self, cell: Cell) -> None:
        self._cell, self._lock = cell, threading.Lock()
        self.outcomes: list[Outcome] = []

    def make_next(self, worker: Worker, seen: int) -> bool:
        """Return whether there are more than the caller has `seen`, whoever made them."""
        with self._lock:
            tried = [(o.cell.experiment, o.report.verdict is Verdict.PASS) for o in self.outcomes]
            if len(self.outcomes) == seen and (experiment := next_experiment(tried)):
                cell = experiment_on(self._cell, experiment)
                self.outcomes.append(next(Worker.outcomes(worker, cell)))
            return len(self.outcomes) > seen

    @property
    def outputs(self) -> list[CapturedOutput]:
        found = ((each.report.product, each.cell.experiment) for each in list(self.outcomes))
        return [replace(output, experiment=experiment) for output, experiment in found if output]


class Reference:
    """A cell that others are compared with, and the runs that it has had."""

    def __init__(self, cell: Cell) -> None:
        self.cell, self.experiments, self._lock = cell, _Experiments(cell), threading.Lock()
        self.outcomes: list[Outcome] = []
        self.is_in_the_grid = False  # whether its first run has become the run of its own cell

    def have_runs(self, count: int, worker: Worker) -> None:
        """Run it until it has so many runs, or has failed."""
        with self._lock:
            while len(self.outcomes) < count and not self.failure:
                self.outcomes.append(next(Worker.outcomes(worker, self.cell)))

    @property
    def failure(self) -> Outcome | None:
        """A run that we altered may fail through that, so it does not count."""
        unaltered = (o for o in self.experiments.outcomes if o.cell.experiment not in ALTERED)
        runs = (*self.outcomes, *unaltered)
        return next((each for each in runs if each.report.verdict is not Verdict.PASS), None)

    def baseline(self, cell: Cell, own: list[CapturedOutput]) -> Baseline:
        """Return what the runs so far give for judging this cell."""
        reports = [outcome.report for outcome in list(self.outcomes)]
        growths = [r.usage.steady_growth for r in reports if r.usage.steady_growth is not None]
        return Baseline(
            reference=self.name_beside(cell),
            aspects=list(cell.options.comparing.judged),
            tolerance=cell.tolerance,
            products=[r.product for r in reports if r.product] + self.experiments.outputs,
            steady_growth=max(growths, default=None),
            own=own,
            is_measured=True,
        )

    def name_beside(self, cell: Cell) -> str:
        if self.cell.environment == cell.environment:
            return self.cell.build.id
        return f"{self.cell.build.id} in {self.cell.environment}"


class References:
    """One call of the Lab runs each reference once for all its cells."""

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


class ComparingWorker(Worker):
    """It has a second worker for the references, so that neither changes its session."""

    def __init__(self, context: WorkerContext, references: References, revisits: bool) -> None:
        super().__init__(context, revisits)
        self._references, self._second = references, Worker(context, revisits)

    def release(self) -> None:
        super().release()
        self._second.release()

    def outcomes(self, cell: Cell) -> Iterator[Outcome]:
        comparing, runs = cell.options.comparing, super().outcomes(cell)
        is_reference = comparing.reference and reference_cell(cell).id == cell.id
        experiments = _Experiments(cell)
        if is_reference:
            runs = itertools.chain(self._run_as_a_reference(cell), runs)
        for outcome in runs:
            if outcome.report.verdict is not Verdict.PASS:
                yield outcome
            elif is_reference:
                warnings = (*outcome.warnings, *growth_warnings(outcome.report.usage))
                own = replace(outcome, compared_with=cell.id, warnings=warnings)
                yield _with_usual_time(own, runs)
            elif comparing.reference:
                compared = self._compared(outcome, runs, experiments)
                made = (each for own in experiments.outcomes for each in (own, *own.besides))
                yield replace(compared, besides=(*compared.besides, *made))
            else:
                yield _with_usual_time(outcome, runs)

    def _run_as_a_reference(self, cell: Cell) -> Iterator[Outcome]:
        reference = self._references.of(cell)
        if not reference.is_in_the_grid:
            reference.is_in_the_grid = True
            reference.have_runs(1, self)
            yield replace(reference.outcomes[0], cell=cell)

    def _reference_for(self, cell: Cell) -> Reference:
        """Take the reference from one plain node if it cannot exist in the cell's environment."""
        reference = self._references.of(reference_cell(cell))
        reference.have_runs(1, self._second)
        comparing, failure = cell.options.comparing, reference.failure
        is_absent = failure and failure.report.diagnosis.kind is Cause.UNAVAILABLE
        if is_absent and not comparing.environment and {TIME, MEMORY}.isdisjoint(comparing.judged):
            reference = self._references.of(reference_cell(cell, _PLAINEST_ENVIRONMENT))
            reference.have_runs(1, self._second)
        return reference

    def _compared(self, outcome: Outcome, runs: Iterator[Outcome], own: _Experiments) -> Outcome:
        cell, reference = outcome.cell, self._reference_for(outcome.cell)
        judged = self._judge(outcome, reference, own)
        if judged and judged[0].diagnosis.kind is Cause.MEMORY_GROWS:  # it must do so twice
            outcome = next(runs)
            if outcome.report.verdict is not Verdict.PASS:
                return outcome
            judged = self._judge(outcome, reference, own)
        if judged is None:
            assert reference.failure
            return _not_compared(outcome, reference.failure)
        report, baseline = judged
        if report.verdict is Verdict.BROKEN:
            return _undecided(outcome, UNDECIDED)
        outcome = replace(outcome, report=report, compared_with=reference.cell.id)
        if report.verdict is not Verdict.PASS:
            return replace(outcome, baseline=for_a_bundle(baseline, report))
        warnings = (*outcome.warnings, *agreement_warnings(report, baseline))
        outcome = replace(outcome, warnings=warnings)
        if TIME in cell.options.comparing.judged:
            return self._timed_in_turn(outcome, runs, reference)
        return outcome

    def _judge(
        self, outcome: Outcome, reference: Reference, own: _Experiments
    ) -> tuple[Report, Baseline] | None:
        """Make the runs that could explain a difference. Return None if the reference fails."""
        while not reference.failure:
            plain, seen = len(reference.outcomes), len(reference.experiments.outcomes)
            baseline = reference.baseline(outcome.cell, own.outputs)
            found = changes_from(baseline, outcome.report)
            first = next(found, None)
            if first and reference.experiments.make_next(self._second, seen):
                continue
            is_undecided = first and not all(change.is_certain for change in (first, *found))
            if is_undecided and own.make_next(self, len(own.outcomes)):
                continue
            report = compare_to_baseline(outcome.report, baseline)
            if report.diagnosis.kind is not Cause.MEMORY_GROWS or plain >= _RUNS_TO_LEARN_GROWTH:
                return report, baseline
            reference.have_runs(plain + 1, self._second)
        return None

    def _timed_in_turn(
        self, outcome: Outcome, runs: Iterator[Outcome], reference: Reference
    ) -> Outcome:
        """Let the builds take turns, so that a change in the machine's speed meets both."""
        factor = outcome.cell.options.comparing.slowdown
        own, theirs, their_runs = [outcome], [], self._second.outcomes(reference.cell)
        while True:
            theirs.append(next(their_runs))
            if theirs[-1].report.verdict is not Verdict.PASS:
                return _not_compared(outcome, theirs[-1])
            seconds, expected = _times(own), _times(theirs)
            if not (seconds and expected):
                why = "no rank was seen to get from MPI_Init to MPI_Finalize"
                return _undecided(outcome, f"time was not compared, since {why}")
            is_suspect = seems_slower(seconds, expected, factor)
            if len(own) >= (_TIMED_RUNS_OF_A_SUSPECT if is_suspect else _TIMED_RUNS):
                break
            own.append(next(runs))
            if own[-1].report.verdict is not Verdict.PASS:
                return own[-1]
        outcome = _with_time(outcome, seconds)
        if not is_suspect:
            return outcome
        name = reference.name_beside(outcome.cell)
        spreads = f"{_spread(seconds)}, against {_spread(expected)} on {name}"
        if not is_beyond_the_spread(seconds, expected):
            return _undecided(outcome, f"the times are too unsteady to compare: {spreads}")
        amounts = statistics.median(expected), statistics.median(seconds)
        diagnosis = Diagnosis(Cause.SLOWER, difference=Difference(name, amounts=amounts))
        notes = f"{len(seconds)} runs each, alone and in turn, took {spreads}."
        return replace(outcome, report=replace(outcome.report, diagnosis=diagnosis, notes=notes))


def _with_usual_time(outcome: Outcome, runs: Iterator[Outcome]) -> Outcome:
    if TIME not in outcome.cell.options.comparing.aspects:
        return outcome
    timed = [outcome]
    while len(timed) < _TIMED_RUNS:
        timed.append(next(runs))
        if timed[-1].report.verdict is not Verdict.PASS:
            return timed[-1]
    return _with_time(outcome, _times(timed))


def _times(outcomes: list[Outcome]) -> list[float]:
    seconds = (outcome.report.usage.mpi_seconds for outcome in outcomes)
    return [each for each in seconds if each is not None]


def _with_time(outcome: Outcome, seconds: list[float]) -> Outcome:
    usual = statistics.median(seconds) if seconds else None
    usage = replace(outcome.report.usage, mpi_seconds=usual)
    return replace(outcome, report=replace(outcome.report, usage=usage))


def _spread(seconds: list[float]) -> str:
    return f"{in_seconds(min(seconds))} to {in_seconds(max(seconds))}"


def _not_compared(outcome: Outcome, failure: Outcome) -> Outcome:
    report = failure.report
    why = f"the reference gave `{report.verdict}`: {failure.cell.id}: {report.reason}"
    outcome = replace(outcome, besides=(*outcome.besides, failure))
    return _undecided(outcome, f"nothing was compared, since {why}")


def _undecided(outcome: Outcome, warning: str) -> Outcome:
    warnings = (*outcome.warnings, warning)
    return replace(outcome, warnings=warnings, compared_with="", not_compared=True)
