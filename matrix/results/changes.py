"""Finds what differs between two results folders."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from matrix.core.model.build import natural_order
from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict
from matrix.results.suites import Score, scores_of


class ChangeKind(StrEnum):
    """A change's kind says what happened to a cell or a test. `diff` keeps this order."""

    GONE = "gone"
    ADDED = "added"
    CHANGED = "changed"
    FIXED = "fixed"
    UNJUDGED = "no longer judged"
    NEWLY_FAILS = "newly failing"


@dataclass(frozen=True)
class Change:
    """A change is one cell that differs between two folders. One of the folders may lack it."""

    kind: ChangeKind
    old: Result | None
    new: Result | None

    @property
    def is_new_failure(self) -> bool:
        new = self.new
        if self.kind is ChangeKind.ADDED and new is not None:
            return new.verdict.is_failure and not new.as_expected and not new.stale
        return self.kind is ChangeKind.NEWLY_FAILS

    @property
    def is_newly_broken(self) -> bool:
        return self.new is not None and self.new.verdict is Verdict.BROKEN and not self.new.stale

    @property
    def source_differs(self) -> bool:
        if self.old is None or self.new is None:
            return False
        return self.old.source.digest != self.new.source.digest


@dataclass(frozen=True)
class ScoreChange:
    """A score change is one test that differs in a cell that both folders have."""

    kind: ChangeKind
    cell: str
    name: str
    old: Score | None
    new: Score | None

    @property
    def is_new_failure(self) -> bool:
        if self.kind is ChangeKind.ADDED and self.new is not None:
            return self.new.verdict.is_failure and not self.new.as_expected
        return self.kind is ChangeKind.NEWLY_FAILS

    @property
    def is_newly_broken(self) -> bool:
        return self.new is not None and self.new.verdict is Verdict.BROKEN


def score_changes(old: Mapping[str, Result], new: Mapping[str, Result]) -> list[ScoreChange]:
    """Return the tests that differ, cell by cell. A stale cell says nothing new about its tests."""
    found = []
    for cell in sorted(old.keys() & new.keys(), key=natural_order):
        if new[cell].stale:
            continue
        before, after = scores_of(old[cell]), scores_of(new[cell])
        for name in before | after:
            if kind := _kind_of_test(before.get(name), after.get(name)):
                found.append(ScoreChange(kind, cell, name, before.get(name), after.get(name)))
    return found


def changes(old: Mapping[str, Result], new: Mapping[str, Result]) -> list[Change]:
    """Return the cells that differ, in the order of their ids."""
    found = []
    for name in sorted({*old, *new}, key=natural_order):
        before, after = old.get(name), new.get(name)
        if kind := _kind(before, after):
            found.append(Change(kind, before, after))
    return found


def _kind(old: Result | None, new: Result | None) -> ChangeKind | None:
    if old is None:
        return ChangeKind.ADDED
    if new is None:
        return ChangeKind.GONE
    if (old.verdict, old.stale) == (new.verdict, new.stale):
        return None
    if new.stale:
        return ChangeKind.UNJUDGED
    return _between(old, new, new.allowed)


def _kind_of_test(old: Score | None, new: Score | None) -> ChangeKind | None:
    if old is None:
        return ChangeKind.ADDED
    if new is None:
        return ChangeKind.GONE
    if old.verdict is new.verdict:
        return None
    return _between(old, new, new.cell.allowed)


def _between(old: Result | Score, new: Result | Score, allowed: tuple[Verdict, ...]) -> ChangeKind:
    if not new.verdict.is_judged:
        return ChangeKind.UNJUDGED
    # A known race that falls the other way is neither a regression nor a fix.
    if old.verdict is new.verdict or {old.verdict, new.verdict} <= set(allowed):
        return ChangeKind.CHANGED
    if new.verdict.is_failure:
        known = old.verdict.is_failure or (not old.verdict.is_judged and new.as_expected)
        return ChangeKind.CHANGED if known else ChangeKind.NEWLY_FAILS
    return ChangeKind.FIXED if old.verdict.is_failure else ChangeKind.CHANGED
