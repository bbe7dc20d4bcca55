"""Finds which releases of a family fail, from the cells of one case."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from matrix.core.model.build import Conda, natural_order
from matrix.core.model.result import Range, Result, Run
from matrix.core.protocol.diagnosis import Verdict, opaque_diagnosis
from matrix.inputs.builds import catalogue
from matrix.platforms.families import FAMILIES
from matrix.results.cases import Case, case_of
from matrix.results.rates import failure_rate, is_flaky
from matrix.results.suites import Score, Suite, failed_tests


@dataclass(frozen=True)
class ReleaseGap:
    """The releases without a verdict that are known to lie between two others."""

    not_run: list[str]
    not_judged: list[str]
    # False if only the numbering tells of them, so that we have no build of any.
    has_builds: bool

    @property
    def releases(self) -> list[str]:
        return sorted([*self.not_run, *self.not_judged], key=natural_order)


@dataclass(frozen=True)
class History:
    """The results of one case and environment over one family's releases."""

    cells: list[Result]  # one for each release, oldest first

    @property
    def judged(self) -> list[Result]:
        """Return the releases on which the program ran. Only these are good or bad."""
        return [cell for cell in self.cells if has_run(cell)]

    @property
    def failing(self) -> list[list[Result]]:
        """Return each series of failing releases. A release that was not judged ends none."""
        series = itertools.groupby(self.judged, lambda cell: cell.verdict.is_failure)
        return [list(cells) for fails, cells in series if fails]

    @property
    def failures(self) -> list[Result]:
        return [cell for cell in self.judged if cell.verdict.is_failure]

    @property
    def flaky(self) -> list[Result]:
        return [cell for cell in self.judged if is_flaky(cell)]

    @property
    def boundaries(self) -> list[tuple[Result, Result]]:
        """Return each pair of neighbouring releases of which one fails and the other passes."""
        pairs = itertools.pairwise(self.judged)
        return [(a, b) for a, b in pairs if a.verdict.is_failure != b.verdict.is_failure]

    @property
    def beside_boundaries(self) -> list[Result]:
        """Return the releases on either side of a boundary, each once."""
        by_id = {cell.id: cell for pair in self.boundaries for cell in pair}
        return list(by_id.values())

    @property
    def failure_rate(self) -> float:
        """Return how often the flaky releases fail, or 1 if none is flaky."""
        if not self.flaky:
            return 1.0
        return failure_rate(*self.flaky)

    @property
    def ranges(self) -> list[Range]:
        return [
            Range(
                repro=cells[0].repro,
                family=cells[0].build.family,
                first=cells[0].build.version,
                last=cells[-1].build.version,
                cells=tuple(cell.id for cell in cells),
                without_verdict=tuple(self.gap(cells[0], cells[-1]).releases),
            )
            for cells in self.failing
        ]

    def gap(self, older: Result, newer: Result) -> ReleaseGap:
        """Return the releases between these two that did not run, or were not judged."""
        low, high = older.build.release, newer.build.release
        tried = {c.build.release: c for c in self.cells if low < c.build.release < high}
        untried = {
            build.release: build.version
            for build in catalogue()
            if build.family == older.build.family
            and low < build.release < high
            and build.release not in tried
        }
        not_run = list(untried.values())
        # What comes next has no number that could imply others.
        numbered = [low, *tried, *untried] if newer.build.rolls else [low, *tried, *untried, high]
        for pair in itertools.pairwise(sorted(numbered)):
            not_run += _implied_between(*pair)
        not_judged = [cell.build.version for cell in tried.values() if not has_run(cell)]
        return ReleaseGap(
            sorted(not_run, key=natural_order), not_judged, bool(untried or not_judged)
        )

    def stretches(self, cells: list[Result]) -> list[list[Result]]:
        """Split neighbouring releases wherever a build that we have lies between them."""
        found = [[cells[0]]]
        for older, newer in itertools.pairwise(cells):
            if self.gap(older, newer).has_builds:
                found.append([])
            found[-1].append(newer)
        return found


def has_run(result: Result) -> bool:
    """Return whether the program was built, ran and was judged."""
    if result.lacks_its_comparison:
        return False
    return result.verdict.is_judged and result.verdict is not Verdict.NOBUILD


def histories(results: Iterable[Result]) -> list[History]:
    """Return a history for each environment, case and family.

    Where a release has several builds, conda-forge's stands for it.
    """
    groups: dict[tuple[str, Case, int], dict[tuple[int, ...], Result]] = {}
    # conda-forge's builds come last, so that they replace the others.
    for result in sorted(results, key=lambda r: isinstance(r.build.origin, Conda)):
        if not result.stale:
            key = (result.env, case_of(result), list(FAMILIES).index(result.build.family))
            groups.setdefault(key, {})[result.build.release] = result
    in_order = (groups[key] for key in sorted(groups, key=str))
    return [History([group[release] for release in sorted(group)]) for group in in_order]


def histories_of_tests(history: History, most: int) -> tuple[dict[str, History], int]:
    """Return the histories of the most telling failed tests, and the number of the others."""
    suite = Suite(history.cells)
    names = [row.name for row in suite.rows if any(s.verdict.is_failure for s in row.scores)]
    found = {
        name: History([_as_cell(cell, suite.score(cell, name)) for cell in history.cells])
        for name in names[:most]
    }
    return found, len(names) - len(found)


def distinct_failures(failures: Iterable[Result]) -> list[list[Result]]:
    """Split the failures of several releases into groups that may be different bugs."""
    groups: list[list[Result]] = []
    for failure in failures:
        for group in groups:
            if all(_may_be_one_bug(failure, other) for other in group):
                group.append(failure)
                break
        else:
            groups.append([failure])
    return groups


def _may_be_one_bug(one: Result, other: Result) -> bool:
    first, second = one.representative_run.signature, other.representative_run.signature
    if not (first and second) or failed_tests(one) != failed_tests(other):
        return False
    # A parallel suite can meet the same failed tests in another order.
    if failed_tests(one) and first.test and second.test and first.test != second.test:
        return one.verdict is other.verdict
    return first.may_be(second)


def _as_cell(cell: Result, score: Score | None) -> Result:
    """Return the cell as if one test had decided it. Where that is absent, nothing is judged."""
    verdict = score.verdict if score else Verdict.SKIP
    known = score.launch.diagnosis if score and score.launch else None
    run = Run(verdict, 0, "", diagnosis=known or opaque_diagnosis(verdict, cell.reason))
    return replace(cell, verdict=verdict, runs=(run,))


def _implied_between(older: tuple[int, ...], newer: tuple[int, ...]) -> list[str]:
    """Return the releases that the numbering shows must lie between these two."""
    major, minor, patch = newer[:3]
    missing = [f"{between}.x" for between in range(older[0] + 1, major)]
    first_minor = older[1] + 1 if older[0] == major else 0
    missing += [f"{major}.{between}.x" for between in range(first_minor, minor)]
    first_patch = older[2] + 1 if older[:2] == newer[:2] else 0
    missing += [f"{major}.{minor}.{between}" for between in range(first_patch, patch)]
    return missing
