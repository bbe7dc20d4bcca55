"""Lays results out as tables of cases against builds, and words the marks and the totals."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from matrix.core.model.build import Build, natural_order
from matrix.core.model.result import LaunchResult, Result, Run, only_ran_out_of_time
from matrix.core.protocol.comparison import MEMORY, TIME
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import in_bytes, in_seconds, one_line, plural
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.families import FAMILIES
from matrix.results.cases import Case, build_order, case_of, script_words
from matrix.results.suites import Score, Standing, Suite, SuiteRow, failing_on_one_mpi, suites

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


# MERGED: Words a suite's tests: their marks, their totals, and those that fail on one MPI only.
ABSENT = "absent"
ONE_MPI_ONLY = "Tests that fail on one MPI only"
ROWS_SHOWN = 20
FINDINGS_SHOWN = 5
LONGEST_NAME = 200
LONGEST_REASON = 500
_BUILDS_NAMED = 3
# The words for one test, and for several.
_STANDINGS = {
    Standing.FAILS_ON_ONE_MPI: ("fails on one MPI only", "fail on one MPI only"),
    Standing.FAILS_ON_SOME: ("fails on some builds", "fail on some builds"),
    Standing.NEVER_PASSES: ("fails wherever it is judged", "fail wherever they are judged"),
    Standing.BROKEN: ("could not always be judged", "could not always be judged"),
    Standing.DIFFERS: ("is skipped or absent in places", "are skipped or absent in places"),
    Standing.SKIPPED: ("is skipped everywhere", "are skipped everywhere"),
    Standing.PASSES: ("passes everywhere", "pass everywhere"),
}


def shortened(text: str, limit: int) -> str:
    """Return one line, without its middle if it is too long. Names often differ at their ends."""
    line = one_line(text)
    if len(line) <= limit:
        return line
    return f"{line[: limit // 2]}[...]{line[-limit // 2 :]}"


def label_of(name: str) -> str:
    return shortened(name, LONGEST_NAME) or "(no name)"


def score_rate(score: Score) -> str:
    """Return a test's verdict, with how often it came if the cell was repeated."""
    rate = score.verdict.value
    if score.launch and only_ran_out_of_time(score.launch):
        rate += "~"
    if len(score.cell.runs) > 1:
        rate += f" {score.count}/{len(score.cell.runs)}"
    return rate


def score_mark(score: Score | None) -> str:
    """Return a test's text in the grid. The marks are those of a cell."""
    if score is None:
        return ABSENT
    rate = score_rate(score)
    if score.cell.stale:
        return f"{rate}?"
    if not score.as_expected:
        return f"{rate}!"
    return f"({rate})" if score.verdict.is_failure else rate


def first_rows(suite: Suite) -> list[SuiteRow]:
    """Return the rows that a reader sees without asking for all."""
    return [row for row in suite.rows[:ROWS_SHOWN] if row.is_notable]


def suite_tally(suite: Suite) -> str:
    counts = Counter(row.standing for row in suite.rows)
    said = ", ".join(counted(count, standing) for standing, count in counts.items())
    total = plural(len(suite.rows), "test")
    if len(suite.compared) < len(suite.cells):
        total += f" in {len(suite.compared)} of the {len(suite.cells)} cells"
    return f"{total}: {said}"


def counted(count: int, standing: Standing, noun: str = "") -> str:
    one, several = _STANDINGS[standing]
    subject = plural(count, noun) if noun else count
    return f"{subject} {one if count == 1 else several}"


def rows_left_out(suite: Suite) -> str:
    """Count the tests that fail or differ, and are not among the first rows."""
    rest = [row for row in suite.rows[ROWS_SHOWN:] if row.is_notable]
    return f"Not shown: {len(rest)} more of those that fail or differ." if rest else ""


def where_it_fails(row: SuiteRow, quote: Callable[[str], str] = str) -> str:
    """Name the builds on which a test fails."""
    failures = failures_in(row)
    builds = [score.cell.build for score in failures]
    names = ", ".join(quote(build.id) for build in builds[:_BUILDS_NAMED])
    if len(builds) > _BUILDS_NAMED:
        names += f" and {plural(len(builds) - _BUILDS_NAMED, 'more build')}"
        if len({build.family for build in builds}) == 1:
            names += f" of {FAMILIES[builds[0].family].title}"
    if row.standing is Standing.FAILS_ON_ONE_MPI:
        return f"fails only on {names}"
    if failures[0].verdict.is_failure:
        return f"fails on {names}"
    return f"could not be judged on {names}"


def failures_in(row: SuiteRow) -> list[Score]:
    """Return a test's failures, or if it has none, the scores that we could not judge."""
    return [score for score in row.scores if score.verdict.is_failure] or row.troubles


# MERGED: Words the time and the memory that a cell took.
MEASURES = (TIME, MEMORY)
_KEYS = {
    TIME: "times are from MPI_Init to MPI_Finalize",
    MEMORY: "memory is the largest rank's peak, +its growth",
}


def compared_measures(results: Iterable[Result]) -> tuple[str, ...]:
    aspects = {aspect for result in results for aspect in result.options.comparing.aspects}
    return tuple(measure for measure in MEASURES if measure in aspects)


def measures_of(result: Result, wanted: Iterable[str] = MEASURES) -> str:
    run, parts = result.representative_run, []
    if TIME in wanted and run.mpi_seconds is not None:
        parts.append(in_seconds(run.mpi_seconds))
    if MEMORY in wanted and run.peak_memory is not None:
        parts.append(in_bytes(run.peak_memory))
        if run.memory_growth is not None:
            parts.append(f"+{in_bytes(run.memory_growth)}")
    return " ".join(parts)


def key_to(wanted: Iterable[str]) -> list[str]:
    return [_KEYS[measure] for measure in MEASURES if measure in wanted]


def measure_facts(result: Result) -> dict[str, str]:
    run, facts = result.representative_run, {}
    if run.mpi_seconds is not None:
        facts["time"] = f"{in_seconds(run.mpi_seconds)} from MPI_Init to MPI_Finalize"
    if run.peak_memory is not None:
        facts["memory"] = f"{in_bytes(run.peak_memory)} at the peak of the largest rank"
        if run.memory_growth is not None:
            facts["memory"] += f"; {in_bytes(run.memory_growth)} of growth after MPI_Init"
    if run.compared_with == result.id:
        facts["compared"] = "this is the reference"
    elif run.compared_with:
        facts["compared"] = f"with {run.compared_with}"
    return facts
