"""Finds what differs between two results folders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

from matrix.core.errors import Status
from matrix.core.model.build import natural_order
from matrix.core.model.result import Result, Run
from matrix.core.protocol.diagnosis import Verdict
from matrix.results.rates import has_clearly_risen
from matrix.results.status import GridStatus, doubt_about, is_broken
from matrix.results.suites import Score, scores_of

_Side = TypeVar("_Side", Result, Score)
# A program that comes to an end by itself is better off than one that does not, or never starts.
_GRAVITY = {
    Verdict.WRONG: 1,
    Verdict.ERROR: 1,
    Verdict.CRASH: 2,
    Verdict.HANG: 2,
    Verdict.NOBUILD: 3,
}


class ChangeKind(StrEnum):
    """`diff` keeps this order."""

    GONE = "gone"
    ADDED = "added"
    CHANGED = "changed"
    FIXED = "fixed"
    UNJUDGED = "no longer judged"
    NEWLY_FAILS = "newly failing"


@dataclass(frozen=True)
class VerdictChange(Generic[_Side]):
    """A cell that differs, or a test that differs in a cell that both folders have."""

    kind: ChangeKind
    old: _Side | None
    new: _Side | None
    cell: str
    test: str = ""

    @property
    def is_new_failure(self) -> bool:
        new = self.new
        if self.kind is ChangeKind.ADDED and new is not None:
            return not new.stale and any(each.verdict.is_failure for each in new.surprises)
        return self.kind is ChangeKind.NEWLY_FAILS


class Changes:
    """All that differs, in the order of the cells' ids."""

    def __init__(self, old: Mapping[str, Result], after: GridStatus) -> None:
        new = {result.id: result.shown for result in after.results}
        self.cells: list[VerdictChange[Result]] = []
        self.tests: list[VerdictChange[Score]] = []
        self.gaps, self._results = after.gaps, after.results
        owed = set(after.scope.pending)
        ids = sorted({*old, *new, *owed}, key=natural_order)
        self.out_of = len(ids)
        for cell in ids:
            before, now = old.get(cell), new.get(cell)
            kind = _kind(before, now)
            if now is None and (cell in owed or after.scope.lost):
                kind = ChangeKind.UNJUDGED
            if kind:
                self.cells.append(VerdictChange(kind, before, now, cell))
            if before and now and not now.stale:  # which would say nothing new of its tests
                were, are = scores_of(before), scores_of(now)
                for test in were | are:
                    if kind := _kind(were.get(test), are.get(test)):
                        self.tests.append(
                            VerdictChange(kind, were.get(test), are.get(test), cell, test)
                        )
        self.all: list[VerdictChange[Result] | VerdictChange[Score]] = [*self.cells, *self.tests]

    @property
    def status(self) -> Status:
        if any(map(is_broken, self._results)):
            return Status.BROKEN
        if any(change.is_new_failure for change in self.all):
            return Status.UNEXPECTED
        is_whole = not self.gaps and not any(map(doubt_about, self._results))
        return Status.AS_EXPECTED if is_whole else Status.BROKEN


def _kind(old: _Side | None, new: _Side | None) -> ChangeKind | None:
    if old is None:
        return ChangeKind.ADDED
    if new is None:
        return ChangeKind.GONE
    if not new.stale and _fails_anew(old, new):
        return ChangeKind.NEWLY_FAILS
    cell = _cell_of(new)
    if is_broken(cell) or doubt_about(cell):
        is_the_same_test = isinstance(new, Score) and _failures(old) == _failures(new)
        return None if is_the_same_test and old.verdict is new.verdict else ChangeKind.UNJUDGED
    if old.verdict is new.verdict and _failures(old) == _failures(new):
        was_in_doubt = isinstance(old, Result) and doubt_about(old)
        return ChangeKind.CHANGED if was_in_doubt else None
    if not new.verdict.is_judged:
        return ChangeKind.UNJUDGED
    # A known race that falls the other way is no fix.
    is_mended = old.verdict.is_failure and not new.verdict.is_failure
    return ChangeKind.FIXED if is_mended and not _is_a_known_race(old, new) else ChangeKind.CHANGED


def _fails_anew(old: _Side, new: _Side) -> bool:
    """Return whether a failure is new, of a kind no milder than the old ones, or more frequent."""
    before: set[Verdict] = _failures(old)
    after: set[Verdict] = _failures(new)
    if not after:
        return False
    if not old.verdict.is_judged:
        return any(each.verdict.is_failure for each in new.surprises)
    worst = max((_GRAVITY[verdict] for verdict in before), default=0)
    for verdict in after - before:
        is_known = _allows(new, verdict) and _allows(new, old.verdict)
        if _GRAVITY[verdict] >= worst and not is_known:
            return True
    # A folder that was run again holds the runs of its older copy too.
    had = {run.identity for run in _cell_of(old).runs}
    were = [verdict for _, verdict in _tries(old)]
    are = [verdict for run, verdict in _tries(new) if run.identity not in had]
    return any(
        has_clearly_risen(_rate(were, least), _rate(are, least))
        for least in {_GRAVITY[verdict] for verdict in (*before, *after)}
    )


def _failures(side: _Side) -> set[Verdict]:
    """A suite's cell leaves to its tests all but the failure that decided it."""
    test = side.test.name if isinstance(side, Score) else ""
    verdicts: set[Verdict] = {e.verdict for e in _cell_of(side).sightings_by_test.get(test, ())}
    return {verdict for verdict in verdicts | {side.verdict} if verdict.is_failure}


def _tries(side: _Side) -> list[tuple[Run, Verdict]]:
    return side.tries if isinstance(side, Score) else [(run, run.verdict) for run in side.runs]


def _rate(verdicts: Sequence[Verdict], least: int) -> tuple[int, int]:
    """Count the failures that are at least so grave, and the runs."""
    return sum(_GRAVITY.get(v, 0) >= least for v in verdicts), sum(v.is_judged for v in verdicts)


def _is_a_known_race(old: _Side, new: _Side) -> bool:
    return _allows(new, old.verdict) and _allows(new, new.verdict)


def _allows(side: _Side, verdict: Verdict) -> bool:
    if seen := [each for each in side.sightings if each.verdict is verdict]:
        return all(each.as_expected for each in seen)
    return _cell_of(side).allows(verdict, side.test.name if isinstance(side, Score) else "")


def _cell_of(side: _Side) -> Result:
    return side.cell if isinstance(side, Score) else side
