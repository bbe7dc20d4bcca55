"""Words what stands in a grid: the marks of cells and tests, their measures, and the totals."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from matrix.core.model.result import LaunchResult, Result, Run, Sighting, only_ran_out_of_time
from matrix.core.protocol.comparison import MEMORY, TIME
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import in_bytes, in_seconds, plural, with_detail
from matrix.platforms.families import FAMILIES
from matrix.reports.markup import listed, shortened
from matrix.results.status import Doubt, Gap, Lack, doubt_about
from matrix.results.suites import Score, Standing, Suite, SuiteRow

OUT_OF_TIME = "ran out of time, but was not seen to be stuck"
ONE_MPI_ONLY = "Tests that fail on one MPI only"
DOUBTS = {
    Doubt.STALE: "from an older source",
    Doubt.UNFINISHED: "unfinished",
    Doubt.NOT_COMPARED: "not compared",
}
ROWS_SHOWN = 20
TESTS_NAMED = 5
LONGEST_REASON = 500
MEASURE_KEYS = {
    TIME: "times are from MPI_Init to MPI_Finalize",
    MEMORY: "memory is the largest rank's peak, +its growth",
}
_LONGEST_NAME = 200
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


@dataclass(frozen=True)
class Mark:
    """How a cell or one of its tests did. Each format only chooses how that looks."""

    rate: str
    verdict: Verdict
    as_expected: bool = True
    doubt: Doubt | None = None
    slow: bool = False  # it only ran out of time
    cell: Result | None = None  # a test's mark has none

    @classmethod
    def of(cls, subject: Result | Score | None) -> "Mark":
        if subject is None:
            return ABSENT
        run: Run | LaunchResult | None
        if isinstance(subject, Score):
            cell, run, rate = None, subject.launch, score_rate(subject)
            doubt = Doubt.STALE if subject.stale else None
        else:
            cell, run, rate = subject, subject.representative_run, rate_of(subject)
            doubt = doubt_about(subject)
        slow = run is not None and only_ran_out_of_time(run)
        return cls(rate, subject.verdict, subject.as_expected, doubt, slow, cell)

    @property
    def stale(self) -> bool:
        return self.doubt is Doubt.STALE

    @property
    def is_green(self) -> bool:
        return self.as_expected and not self.doubt

    @property
    def text(self) -> str:
        """Return the text in the grid, which needs no colour to be understood."""
        if self.stale or (self.doubt and self.as_expected):
            return f"{self.rate}?"
        if not self.as_expected:
            return f"{self.rate}!"
        return f"({self.rate})" if self.verdict.is_failure else self.rate


ABSENT = Mark("absent", Verdict.SKIP)  # of a test that only other builds have


def verdict_of(run: Run | LaunchResult) -> str:
    """Return a run's verdict, as `hang~` if the job only ran out of time."""
    return f"{run.verdict}~" if only_ran_out_of_time(run) else run.verdict


def rate_of(result: Result) -> str:
    """Return each verdict of the cell itself but a pass, as in `crash 3/12, wrong 9/12`."""
    rate = verdict_of(result.representative_run) + result.rate.removeprefix(result.verdict)
    others = (each for each in _further(result) if not each.test and each.verdict.is_trouble)
    return ", ".join([rate, *(_rate_of_sighting(each, result) for each in others)])


def _rate_of_sighting(seen: Sighting, result: Result) -> str:
    if not any(run is seen.run for run in result.runs):
        return f"then {seen.verdict}"
    is_its_run = not seen.test and seen.verdict is seen.run.verdict
    verdict = verdict_of(seen.run) if is_its_run else seen.verdict.value
    return f"{verdict} {seen.count}/{len(result.runs)}" if result.runs[1:] else verdict


def _further(result: Result) -> list[Sighting]:
    """Return what the cell's verdict and reason leave out, the surprises first."""
    own = (result.diagnosis.test, result.verdict)
    found = [each for each in result.sightings if (each.test, each.verdict) != own]
    return sorted(found, key=lambda each: each.as_expected)


def _news(result: Result) -> Sighting | None:
    """Return the first surprise, if the cell's own verdict is none. It leads the cell's entry."""
    is_known = result.verdict.is_judged and result.allows(result.verdict, result.diagnosis.test)
    return next(iter(result.surprises), None) if is_known and not result.stale else None


def further_lines(result: Result, of_all_tests: bool = False) -> list[str]:
    """Tell of each other kind of failure. Tests have rows, so only a few surprises are named."""
    lead = _news(result)
    further = [each for each in result.sightings if each is not lead] if lead else _further(result)
    tests = [each for each in further if each.test and (of_all_tests or not each.as_expected)]
    if not of_all_tests:
        tests = [each for each in tests if each.verdict is not (lead or result).verdict]
    lines = []
    for each in [*(each for each in further if not each.test), *tests]:
        said = _rate_of_sighting(each, result)
        if each.test:
            said = f"the test {label_of(each.test)} gave {said}"
        if each.verdict.is_judged:
            said += ", as expected" if each.as_expected else ", which was not expected"
        lines.append(with_detail(said, shortened(each.reason, LONGEST_REASON)))
    return listed(lines, TESTS_NAMED, "failure")


def heading_of(result: Result) -> str:
    """Return a cell's verdict, and how it stands to what was expected."""
    verdict, doubt = verdict_of(result.representative_run), doubt_about(result)
    if doubt and (result.as_expected or result.stale):
        return f"{verdict}, but {DOUBTS[doubt]}"
    if not result.verdict.is_judged:
        return verdict
    if result.as_expected:
        return f"{verdict}, as expected"
    if lead := _news(result):
        return f"{lead.verdict}, which was not expected" if lead.verdict.is_judged else lead.verdict
    if result.allowed == (Verdict.PASS,):
        return verdict
    return f"{verdict}, but expected {' or '.join(result.allowed)}"


def reason_of(result: Result) -> str:
    """Return the reason that goes with `heading_of`."""
    lead = _news(result)
    return ": ".join(filter(None, [lead.test, lead.reason])) if lead else result.reason


def known_of(result: Result) -> str:
    """Return the expectations' reasons, unless a reader could take them for a new failure's."""
    is_new = any(each.verdict is not Verdict.PASS for each in result.surprises)
    return "" if is_new or not result.verdict.is_judged else result.expected_reason


def gap_lines(gaps: Sequence[Gap]) -> list[str]:
    """Return a sentence for each gap. All the cells that have no run share one."""
    absent = [gap.name for gap in gaps if gap.lack is Lack.CELL]
    lines = [gap_line(gap) for gap in gaps if gap.lack is not Lack.CELL]
    if absent:
        more = f" and {plural(len(absent) - 1, 'more cell')}" if absent[1:] else ""
        lines.append(f"unfinished: {absent[0]}{more} did not run")
    return lines


def gap_line(gap: Gap) -> str:
    why = gap.skipped[0].reason if gap.skipped else ""
    match gap.lack:
        case Lack.CELL:
            return "unfinished: it was selected, and did not run"
        case Lack.PART:
            return f"unfinished: {gap.name} is missing, with all its cells"
        case Lack.ANY_RUN:
            return with_detail("nothing was tested", why)
        case Lack.HOST:
            return (
                f"--strict: this host or engine could not run {plural(len(gap.skipped), 'cell')}."
            )
        case Lack.BUILD | Lack.ENVIRONMENT:
            return with_detail(f"{gap.name} was named, but could run nothing", why)


def first_and_count(results: list[Result]) -> str:
    first, *others = results
    if others:
        return f"{first.id} and {plural(len(others), 'more cell')}"
    return first.id


def legend(results: list[Result]) -> str:
    """Explain the marks that these cells have."""
    current = [result for result in results if not result.stale]
    meanings = []
    if any(not result.as_expected for result in current):
        meanings.append("! unexpected")
    if any(result.as_expected and result.verdict.is_failure for result in current):
        meanings.append("( ) expected failure")
    doubts = {doubt_about(result) for result in results}
    if doubted := [text for doubt, text in DOUBTS.items() if doubt in doubts]:
        meanings.append(f"? {' or '.join(doubted)}")
    launches = [each for r in results for run in r.runs if run.tests for each in run.launches]
    runs = [result.representative_run for result in results]
    if any(map(only_ran_out_of_time, runs)) or any(map(only_ran_out_of_time, launches)):
        meanings.append(f"~ {OUT_OF_TIME}")
    return "   ".join(meanings)


def tally(results: list[Result], one_mpi_failures: int = 0, gaps: Sequence[Gap] = ()) -> str:
    lacks = Counter(gap.lack for gap in gaps)
    problems = [f"{lacks[Lack.CELL]} did not run"] if lacks[Lack.CELL] else []
    problems += [f"{gap.name} is missing" for gap in gaps if gap.lack is Lack.PART][:_BUILDS_NAMED]
    if not results:
        return "; ".join(["no cells", *problems])
    in_order = sorted(results, key=lambda result: list(Verdict).index(result.verdict))
    words = Counter(verdict_of(result.representative_run) for result in in_order)
    counts = ", ".join(f"{count} {word}" for word, count in words.items())
    doubts = Counter(filter(None, map(doubt_about, results)))
    problems[:0] = [f"{count} {doubt}" for doubt, count in doubts.items()]
    if unexpected := sum(not result.as_expected and not result.stale for result in results):
        problems.insert(0, f"{unexpected} unexpected")
    elif all(result.could_not_run for result in results):
        problems.insert(0, "nothing could run")
    elif all(result.verdict is Verdict.SKIP for result in results):
        problems.insert(0, "nothing ran as asked")
    elif lacks[Lack.HOST]:
        problems.append("not all could run here")
    named = (gap.name for gap in gaps if gap.lack in (Lack.BUILD, Lack.ENVIRONMENT))
    problems += [f"{name} could run nothing" for name in named]
    ending = "; ".join(problems) or "all as expected"
    if warned := [r for r in results if r.verdict is Verdict.PASS and r.warnings]:
        ending += f"; {len(warned)} passed with a warning"
    if one_mpi_failures:
        ending += f"; {_counted(one_mpi_failures, Standing.FAILS_ON_ONE_MPI, 'test')}"
    return f"{plural(len(results), 'cell')}: {counts}; {ending}"


def compared_measures(results: Iterable[Result]) -> tuple[str, ...]:
    aspects = {aspect for result in results for aspect in result.options.comparing.aspects}
    return tuple(measure for measure in MEASURE_KEYS if measure in aspects)


def measures_of(result: Result, wanted: Iterable[str] = MEASURE_KEYS) -> str:
    run, parts = result.representative_run, []
    if TIME in wanted and run.mpi_seconds is not None:
        parts.append(in_seconds(run.mpi_seconds))
    if MEMORY in wanted and run.peak_memory is not None:
        parts.append(in_bytes(run.peak_memory))
        if run.memory_growth is not None:
            parts.append(f"+{in_bytes(run.memory_growth)}")
    return " ".join(parts)


def label_of(name: str) -> str:
    return shortened(name, _LONGEST_NAME) or "(no name)"


def score_rate(score: Score) -> str:
    rate = score.verdict.value
    if score.launch and only_ran_out_of_time(score.launch):
        rate += "~"
    if len(score.cell.runs) > 1:
        rate += f" {score.count}/{len(score.cell.runs)}"
    others = (each for each in score.sightings if each.verdict is not score.verdict)
    return ", ".join([rate, *(_rate_of_sighting(each, score.cell) for each in others)])


def score_summary(score: Score) -> str:
    if score.verdict is Verdict.PASS and not score.as_expected:
        return f"{score_rate(score)}, but it was expected to fail"
    return with_detail(score_rate(score), shortened(score.test.reason, LONGEST_REASON))


def first_rows(suite: Suite) -> list[SuiteRow]:
    """Return the rows that a reader sees without asking for all."""
    return [row for row in suite.rows[:ROWS_SHOWN] if row.is_notable]


def rows_left_out(suite: Suite) -> str:
    """Count the tests that fail or differ, and are not among the first rows."""
    rest = [row for row in suite.rows[ROWS_SHOWN:] if row.is_notable]
    return f"Not shown: {len(rest)} more of those that fail or differ." if rest else ""


def suite_tally(suite: Suite) -> str:
    counts = Counter(row.standing for row in suite.rows)
    said = ", ".join(_counted(count, standing) for standing, count in counts.items())
    total = plural(len(suite.rows), "test")
    if len(suite.compared) < len(suite.cells):
        total += f" in {len(suite.compared)} of the {len(suite.cells)} cells"
    return f"{total}: {said}"


def _counted(count: int, standing: Standing, noun: str = "") -> str:
    one, several = _STANDINGS[standing]
    subject = plural(count, noun) if noun else count
    return f"{subject} {one if count == 1 else several}"


def where_it_fails(row: SuiteRow, quote: Callable[[str], str] = str) -> str:
    failures = row.failures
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
