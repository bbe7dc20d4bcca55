"""Lays results out as tables of cases against builds, and words the marks and the totals."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from matrix.core.model.build import Build, natural_order
from matrix.core.model.result import LaunchResult, Result, Run
from matrix.core.protocol.verdict import Verdict
from matrix.core.text import plural
from matrix.platforms.environments import ENVIRONMENTS
from matrix.reports.suites import counted
from matrix.results.cases import Case, build_order, case_of, script_words
from matrix.results.suites import Standing, Suite, failing_on_one_mpi, suites
from matrix.results.timeouts import only_ran_out_of_time

OUT_OF_TIME = "ran out of time, but was not seen to be stuck"


@dataclass(frozen=True)
class Panel:
    """A panel is the table of one environment: its cases against its builds."""

    environment: str
    cases: list[Case]
    builds: list[Build]
    results: dict[tuple[Case, str], Result]
    suites: dict[Case, Suite]  # of the cases that have tests
    words: dict[Case, list[str]]  # those of each case that its row shows

    def at(self, case: Case, build: Build) -> Result | None:
        return self.results.get((case, build.id))

    def label(self, case: Case) -> str:
        return " ".join(self.words[case])


def panels(results: Iterable[Result]) -> list[Panel]:
    by_environment: dict[str, list[Result]] = {name: [] for name in ENVIRONMENTS}
    for result in results:
        by_environment.setdefault(result.env, []).append(result)
    return [_panel(name, found) for name, found in by_environment.items() if found]


def suites_in(found: Iterable[Panel]) -> list[Suite]:
    return [panel.suites[case] for panel in found for case in panel.cases if case in panel.suites]


def verdict_of(run: Run | LaunchResult) -> str:
    """Return a run's verdict, as `hang~` if the job only ran out of time."""
    return f"{run.verdict}~" if only_ran_out_of_time(run) else run.verdict


def rate_of(result: Result) -> str:
    return verdict_of(result.representative_run) + result.rate.removeprefix(result.verdict)


def mark_of(result: Result) -> str:
    """Return a cell's text in the grid, which needs no colour to be understood."""
    rate = rate_of(result)
    if result.stale:
        return f"{rate}?"
    if not result.as_expected:
        return f"{rate}!"
    return f"({rate})" if result.verdict.is_failure else rate


def legend(results: list[Result]) -> str:
    """Explain the marks that these cells have."""
    current = [result for result in results if not result.stale]
    meanings = []
    if any(not result.as_expected for result in current):
        meanings.append("! unexpected")
    if any(result.as_expected and result.verdict.is_failure for result in current):
        meanings.append("( ) expected failure")
    if any(result.stale for result in results):
        meanings.append("? from an older source")
    launches = [each for r in results for run in r.runs if run.tests for each in run.launches]
    marked: list[Run | LaunchResult] = [
        *(result.representative_run for result in results),
        *launches,
    ]
    if any(map(only_ran_out_of_time, marked)):
        meanings.append(f"~ {OUT_OF_TIME}")
    return "   ".join(meanings)


def tally(results: list[Result]) -> str:
    if not results:
        return "no cells"
    in_order = sorted(results, key=lambda result: list(Verdict).index(result.verdict))
    words = Counter(verdict_of(result.representative_run) for result in in_order)
    counts = ", ".join(f"{count} {word}" for word, count in words.items())
    unexpected = [result for result in results if not result.as_expected]
    if all(result.could_not_run for result in results):
        ending = "nothing could run"
    elif unexpected:
        ending = f"{len(unexpected)} unexpected"
    elif all(result.verdict is Verdict.SKIP for result in results):
        ending = "nothing ran as asked"
    else:
        ending = "all as expected"
    if uncompared := [result for result in results if result.lacks_its_comparison]:
        said = f"{len(uncompared)} not compared"
        ending = f"{ending}; {said}" if unexpected else said
    if warned := [result for result in results if passes_with_a_warning(result)]:
        ending += f"; {len(warned)} passed with a warning"
    if singled_out := failing_on_one_mpi(suites(results).values()):
        ending += f"; {counted(len(singled_out), Standing.FAILS_ON_ONE_MPI, 'test')}"
    return f"{plural(len(results), 'cell')}: {counts}; {ending}"


def heading_of(result: Result) -> str:
    """Return a cell's verdict, and how it stands to what was expected."""
    verdict = verdict_of(result.representative_run)
    if not result.verdict.is_judged:
        return verdict
    if result.as_expected:
        return f"{verdict}, as expected"
    if result.allowed == (Verdict.PASS,):
        return verdict
    return f"{verdict}, but expected {' or '.join(result.allowed)}"


def passes_with_a_warning(result: Result) -> bool:
    return result.verdict is Verdict.PASS and bool(result.warnings)


def first_and_count(results: list[Result]) -> str:
    """Name the first cell, and count the others."""
    first, *others = results
    if others:
        return f"{first.id} and {plural(len(others), 'more cell')}"
    return first.id


def _panel(environment: str, results: list[Result]) -> Panel:
    placed = {(case_of(result), result.mpi): result for result in results}
    cases = sorted({case for case, _ in placed}, key=lambda case: list(map(natural_order, case)))
    builds = sorted({result.mpi: result.build for result in results}.values(), key=build_order)
    found = {case: suite for (_, case), suite in suites(results).items()}
    return Panel(environment, cases, builds, placed, found, _words_shown(placed))


def _words_shown(placed: dict[tuple[Case, str], Result]) -> dict[Case, list[str]]:
    """A command is long, so a script's own words show only where they tell its rows apart."""
    shared: dict[str, set[str]] = {}
    for result in placed.values():
        own = set(script_words(result))
        shared[result.repro] = shared.get(result.repro, own) & own
    return {
        case: [case[0], *(word for word in case[1:] if word not in shared[result.repro])]
        for (case, _), result in placed.items()
    }
