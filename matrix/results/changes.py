"""Finds what differs between two results folders."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

from matrix.core.errors import Status
from matrix.core.model.build import natural_order
from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict
from matrix.results.suites import Score, scores_of

_Side = TypeVar("_Side", Result, Score)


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
            return new.verdict.is_failure and not new.as_expected and not new.stale
        return self.kind is ChangeKind.NEWLY_FAILS

    @property
    def is_newly_broken(self) -> bool:
        return self.new is not None and self.new.verdict is Verdict.BROKEN and not self.new.stale


class Changes:
    """All that differs, in the order of the cells' ids."""

    def __init__(self, old: Mapping[str, Result], new: Mapping[str, Result]) -> None:
        self.cells: list[VerdictChange[Result]] = []
        self.tests: list[VerdictChange[Score]] = []
        self.out_of = len({*old, *new})
        for cell in sorted({*old, *new}, key=natural_order):
            before, after = old.get(cell), new.get(cell)
            if kind := _kind(before, after):
                self.cells.append(VerdictChange(kind, before, after, cell))
            if before and after and not after.stale:  # which would say nothing new of its tests
                were, are = scores_of(before), scores_of(after)
                for test in were | are:
                    if kind := _kind(were.get(test), are.get(test)):
                        self.tests.append(
                            VerdictChange(kind, were.get(test), are.get(test), cell, test)
                        )
        self.all: list[VerdictChange[Result] | VerdictChange[Score]] = [*self.cells, *self.tests]

    @property
    def status(self) -> Status:
        if any(change.is_newly_broken for change in self.all):
            return Status.BROKEN
        failing = any(change.is_new_failure for change in self.all)
        return Status.UNEXPECTED if failing else Status.AS_EXPECTED


def _kind(old: _Side | None, new: _Side | None) -> ChangeKind | None:
    if old is None:
        return ChangeKind.ADDED
    if new is None:
        return ChangeKind.GONE
    if old.verdict is new.verdict and (old.stale == new.stale or isinstance(new, Score)):
        return None
    if new.stale or not new.verdict.is_judged:
        return ChangeKind.UNJUDGED
    allowed = new.cell.allowed if isinstance(new, Score) else new.allowed
    # A known race that falls the other way is neither a regression nor a fix.
    if old.verdict is new.verdict or {old.verdict, new.verdict} <= set(allowed):
        return ChangeKind.CHANGED
    if new.verdict.is_failure:
        known = old.verdict.is_failure or (not old.verdict.is_judged and new.as_expected)
        return ChangeKind.CHANGED if known else ChangeKind.NEWLY_FAILS
    return ChangeKind.FIXED if old.verdict.is_failure else ChangeKind.CHANGED
