"""Finds how each test of a suite did in a cell, and which tests tell builds apart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from matrix.core.model.result import LaunchResult, Result, Run, Sighting, SuiteTest
from matrix.core.protocol.diagnosis import Verdict, overall
from matrix.results.cases import Case, build_order, case_of, grouped


@dataclass(frozen=True)
class Score:
    """How one test did over all the runs of one cell."""

    cell: Result
    run: Run  # the first in which the test had its verdict
    test: SuiteTest  # as that run has it
    count: int  # of the runs in which it had that verdict
    tries: list[tuple[Run, Verdict]]

    @property
    def verdict(self) -> Verdict:
        return self.test.verdict

    @property
    def stale(self) -> bool:
        return self.cell.stale

    @property
    def launch(self) -> LaunchResult | None:
        """Return the launch that explains the verdict, if one does."""
        if 1 <= self.test.launch <= len(self.run.launches):
            return self.run.launches[self.test.launch - 1]
        return None

    @property
    def stacks(self) -> str | None:
        return self.launch.stacks if self.launch else None

    @property
    def is_trouble(self) -> bool:
        """Return whether the test failed, or we could not judge it."""
        return self.verdict.is_trouble

    @property
    def as_expected(self) -> bool:
        return not self.surprises

    @property
    def sightings(self) -> list[Sighting]:
        return self.cell.sightings_by_test.get(self.test.name, [])

    @property
    def surprises(self) -> list[Sighting]:
        return [each for each in self.sightings if not each.as_expected]


class Standing(IntEnum):
    """Sums up a test's row. The lower it is, the sooner a reader should see it."""

    FAILS_ON_ONE_MPI = 0  # on one build, or in one family while it passes in another
    FAILS_ON_SOME = 1
    NEVER_PASSES = 2
    BROKEN = 3  # we could not judge it somewhere
    DIFFERS = 4  # it never fails, but is sometimes skipped or absent
    SKIPPED = 5
    PASSES = 6


@dataclass(frozen=True)
class SuiteRow:
    """One test on every build."""

    name: str
    scores: list[Score]  # in the compared cells that have the test
    standing: Standing

    @property
    def troubles(self) -> list[Score]:
        return [score for score in self.scores if score.is_trouble]

    @property
    def failures(self) -> list[Score]:
        """Return the test's failures, or if it has none, the scores that we could not judge."""
        return [score for score in self.scores if score.verdict.is_failure] or self.troubles

    @property
    def is_notable(self) -> bool:
        """Return whether the test fails or differs."""
        return self.standing <= Standing.DIFFERS or self.is_a_surprise

    @property
    def is_a_surprise(self) -> bool:
        return not all(score.as_expected for score in self.scores)


@dataclass(frozen=True)
class Suite:
    """The tests of one case in one environment, on every build."""

    cells: list[Result]

    def score(self, cell: Result, name: str) -> Score | None:
        """Return how a test did in one of the cells, or None if it is absent there."""
        return self._scores[cell.id].get(name)

    @cached_property
    def compared(self) -> list[Result]:
        """Return the cells that have tests. A stale one counts only if no other has any."""
        with_tests = [cell for cell in self.cells if self._scores[cell.id]]
        return [cell for cell in with_tests if not cell.stale] or with_tests

    @cached_property
    def rows(self) -> list[SuiteRow]:
        """Return the most telling tests first, and otherwise keep the suite's own order."""
        every = (score for cell in self.compared for score in self._scores[cell.id].values())
        rows = [
            SuiteRow(name, scores, _standing(scores, len(self.compared)))
            for name, scores in grouped(every, lambda score: score.test.name).items()
        ]
        return sorted(rows, key=_importance)

    @cached_property
    def _scores(self) -> dict[str, dict[str, Score]]:
        return {cell.id: scores_of(cell) for cell in self.cells}


def scores_of(result: Result) -> dict[str, Score]:
    """Return a cell's tests by name. A test's verdict follows from its runs as a cell's does."""
    tries = ((run, test) for run in result.runs for test in run.tests)
    scores = {}
    for name, found in grouped(tries, lambda pair: pair[1].name).items():
        verdicts = [test.verdict for _, test in found]
        verdict = overall([v for v in verdicts if result.is_new(v, name)] or verdicts)
        telling = [(run, test) for run, test in found if test.verdict is verdict]
        count = len({id(run) for run, _ in telling})
        scores[name] = Score(result, *telling[0], count, [(r, t.verdict) for r, t in found])
    return scores


def failed_tests(result: Result) -> frozenset[str]:
    """Return the names of the tests that failed in any of a cell's runs."""
    return frozenset(t.name for run in result.runs for t in run.tests if t.verdict.is_failure)


def suites(results: Sequence[Result]) -> dict[tuple[str, Case], Suite]:
    """Return a suite for each environment and case that has tests."""
    with_tests = {result.repro for result in results for run in result.runs if run.tests}
    groups = grouped((r for r in results if r.repro in with_tests), lambda r: (r.env, case_of(r)))
    return {
        key: Suite(sorted(cells, key=lambda cell: build_order(cell.build)))
        for key, cells in groups.items()
        if any(run.tests for cell in cells for run in cell.runs)
    }


def troubled_rows(found: Iterable[Suite]) -> list[SuiteRow]:
    """Return the tests that went wrong in cells that are not stale, the most telling first."""
    current = [suite for suite in found if not suite.compared[0].stale]
    return sorted((row for suite in current for row in suite.rows if row.troubles), key=_importance)


def failing_on_one_mpi(found: Iterable[Suite]) -> list[SuiteRow]:
    return [row for row in troubled_rows(found) if row.standing is Standing.FAILS_ON_ONE_MPI]


def _importance(row: SuiteRow) -> tuple[bool, Standing, int]:
    return not row.is_a_surprise, row.standing, len(row.troubles)


def _standing(scores: list[Score], cells: int) -> Standing:
    failing = [score.cell.build for score in scores if score.verdict.is_failure]
    passing = [score.cell.build for score in scores if score.verdict is Verdict.PASS]
    if failing and passing:
        families = {build.family for build in failing}
        passes_in_another = any(build.family not in families for build in passing)
        if len(failing) == 1 or (len(families) == 1 and passes_in_another):
            return Standing.FAILS_ON_ONE_MPI
        return Standing.FAILS_ON_SOME
    if failing:
        return Standing.NEVER_PASSES
    if any(score.verdict is Verdict.BROKEN for score in scores):
        return Standing.BROKEN
    if len(scores) == cells and all(score.count == len(score.cell.runs) for score in scores):
        if len(passing) == cells:
            return Standing.PASSES
        if all(score.verdict is Verdict.SKIP for score in scores):
            return Standing.SKIPPED
    return Standing.DIFFERS
