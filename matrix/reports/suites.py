"""Words a suite's tests: their marks, their totals, and those that fail on one MPI only."""

from collections import Counter
from collections.abc import Callable

from matrix.core.text import one_line, plural
from matrix.platforms.families import FAMILIES
from matrix.results.suites import Score, Standing, Suite, SuiteRow
from matrix.results.timeouts import only_ran_out_of_time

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
