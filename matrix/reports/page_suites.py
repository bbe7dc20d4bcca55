"""Turns suites into the data from which the page's script makes a row for each test."""

from collections.abc import Callable

from matrix.core.model.result import Result
from matrix.core.protocol.verdict import Verdict
from matrix.core.text import printable
from matrix.reports.evidence import Evidence, clipped
from matrix.reports.launches import launch_facts
from matrix.reports.suites import ABSENT, first_rows, label_of, score_mark, score_rate
from matrix.results.suites import Score, Suite
from matrix.results.timeouts import only_ran_out_of_time

# The failed tests share this many characters for their reasons, and as many for their stacks.
_ALL_TEXT = 4_000_000
_ONE_TEXT = 200_000
_SHORTEST_TEXT = 300

# An entry is a test's mark, its CSS classes, and the numbers of its facts and of its stacks.
Entry = tuple[str, str, tuple[int, ...], tuple[int, ...]]


class PageSuites:
    """This collects the page's rows of tests. Most entries are alike, so each is stored once."""

    def __init__(
        self,
        found: list[Suite],
        evidence: Evidence,
        numbered: Callable[[dict[str, str]], list[int]],
    ) -> None:
        self._read, self._numbered = evidence.read, numbered
        troubles = [score for suite in found for row in suite.rows for score in row.troubles]
        self._reason_limit = _share(len(troubles))
        self._stacks_limit = _share(len({score.stacks for score in troubles}))
        self._stacks: dict[str, tuple[int, ...]] = {}  # by file, as tests can share a launch
        self.entries: dict[Entry, int] = {}

    def table(self, suite: Suite, columns: list[Result | None]) -> dict[str, object]:
        """Return a suite's rows. Each has an entry's number for each column that has a cell."""
        rows = []
        for row in suite.rows:
            numbers = [
                self._number(suite.score(cell, row.name)) if cell else None for cell in columns
            ]
            rows.append([printable(row.name), label_of(row.name), numbers])
        return {
            "cells": [printable(cell.id) if cell else None for cell in columns],
            "first": len(first_rows(suite)),
            "rows": rows,
        }

    def _number(self, score: Score | None) -> int:
        return self.entries.setdefault(self._entry(score), len(self.entries))

    def _entry(self, score: Score | None) -> Entry:
        if score is None:
            return ABSENT, ABSENT, (), ()
        facts = {}
        if score.verdict is not Verdict.PASS:
            reason = clipped(score.test.reason, self._reason_limit)
            facts = {"verdict": score_rate(score), "reason": reason}
            if score.launch:
                facts |= launch_facts(score.launch)
        numbers = tuple(self._numbered(facts))
        return score_mark(score), _classes(score), numbers, self._stacks_of(score)

    def _stacks_of(self, score: Score) -> tuple[int, ...]:
        if not score.stacks or not score.is_trouble:
            return ()
        if score.stacks not in self._stacks:
            text = clipped(self._read(score.stacks), self._stacks_limit)
            self._stacks[score.stacks] = tuple(self._numbered({"Stacks": text}))
        return self._stacks[score.stacks]


def _share(count: int) -> int:
    return max(_SHORTEST_TEXT, min(_ONE_TEXT, _ALL_TEXT // (count + 1)))


def _classes(score: Score) -> str:
    classes = [score.verdict.value]
    if score.verdict.is_failure:
        classes.append("failure")
    if not score.as_expected:
        classes.append("unexpected")
    if score.launch and only_ran_out_of_time(score.launch):
        classes.append("slow")
    if score.cell.stale:
        classes.append("stale")
    return " ".join(classes)
