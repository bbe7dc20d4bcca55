"""Words which releases of a family fail, and how far that can be trusted."""

import itertools
from collections.abc import Callable, Iterator

from matrix.core.model.result import Result, only_ran_out_of_time
from matrix.core.protocol.diagnosis import Cause, Verdict
from matrix.core.text import plural
from matrix.platforms.families import FAMILIES
from matrix.reports.grid import TESTS_NAMED, label_of, rate_of, verdict_of
from matrix.reports.markup import with_and
from matrix.results.rates import chance_of_a_miss
from matrix.results.releases import History, ReleaseGap, distinct_failures, histories_of_tests

_VERBS = {
    Verdict.WRONG: "gives wrong results",
    Verdict.CRASH: "crashes",
    Verdict.ERROR: "ends with an MPI error",
    Verdict.HANG: "hangs",
}
_VERBS_OF_CAUSES = {
    Cause.OUTPUT_DIFFERS: "prints different results",
    Cause.FILE_DIFFERS: "writes different files",
    Cause.MEMORY_GROWS: "leaks memory",
    Cause.SLOWER: "is slower",
}
_UNJUDGED = {
    Verdict.NOBUILD: "the program does not build",
    Verdict.SKIP: "skipped",
    Verdict.BROKEN: "we could not run it",
}
# A headline counts the releases that did not run, if there are more entries than this.
_MOST_NAMED = 4


def describe(history: History, quote: Callable[[str], str] = str) -> list[str]:
    """Return a headline that is fit to paste into a report, and then its tests and reservations.

    `quote` keeps a test's name as text in the report's format.
    """
    title = FAMILIES[history.cells[0].build.family].title
    return [f"{title}: {_headline(history)}", *_tests(history, quote), *_reservations(history)]


def _tests(history: History, quote: Callable[[str], str]) -> Iterator[str]:
    found, others = histories_of_tests(history, TESTS_NAMED)
    for name, own in found.items():
        yield f"Test {quote(label_of(name))}: {_headline(own)}"
    if others:
        yield f"Not listed: {plural(others, 'more failing test')}"


def _headline(history: History) -> str:
    judged = history.judged
    if not judged:
        return "no release could be judged"
    if not history.failing:
        return f"passes in {_releases(history, [judged])}"
    clauses = [f"{_verb(history.failures)} in {_releases(history, history.failing)}"]
    fixed, passing = [], []
    for before, after in history.boundaries:
        if before.verdict.is_failure:
            if missing := _missing(history.gap(before, after)):
                passing.append(f"passes in {_version(after)} ({missing})")
            else:
                fixed.append(after)
    if fixed:
        clauses.append(f"fixed in {_versions(fixed)}")
    clauses += passing
    if judged[-1].verdict.is_failure:
        if len(history.stretches(judged)[-1]) > 1:
            clauses.append(f"not fixed in {_version(judged[-1])}, the newest that was judged")
        else:
            clauses.append("no newer release was judged")
    return "; ".join(clauses)


def _verb(failures: list[Result]) -> str:
    if len({cell.verdict for cell in failures}) > 1:
        return "fails"
    verbs = set()
    for cell in failures:
        slow = only_ran_out_of_time(cell.representative_run)
        verb = _VERBS_OF_CAUSES.get(cell.diagnosis.kind)
        verbs.add("runs out of time" if slow else verb or _VERBS[cell.verdict])
    return " or ".join(sorted(verbs))


def _releases(history: History, series: list[list[Result]]) -> str:
    """Name the releases of each series. A range comes with the releases that it leaves out."""
    names: list[str] = []
    not_run: list[str] = []
    for stretch in (each for cells in series for each in history.stretches(cells)):
        first, last = stretch[0], stretch[-1]
        inside = history.gap(first, last).not_run
        if len(stretch) == 1 or (len(stretch) == 2 and inside):
            names += map(_version, stretch)
        else:
            names.append(f"{_version(first)} to {_version(last)}")
            not_run += inside
    if not_run:
        return f"{with_and(names)} ({_missing(ReleaseGap(not_run, [], has_builds=False))})"
    return with_and(names)


def _missing(gap: ReleaseGap) -> str:
    """Say which releases of a gap have no verdict, or how many if they are too many to name."""
    parts = []
    for label, versions in {"not run": gap.not_run, "not judged": gap.not_judged}.items():
        names = _shortened(versions)
        if len(names) > _MOST_NAMED:
            parts.append(f"{label}: at least {len(versions)} releases in between")
        elif names:
            parts.append(f"{label}: {with_and(names)}")
    return "; ".join(parts)


def _shortened(versions: list[str]) -> list[str]:
    """Join three or more consecutive releases, as in `5.0.0 to 5.0.10`."""
    runs: list[list[str]] = []
    following = ""
    for version in versions:
        if version != following:
            runs.append([])
        runs[-1].append(version)
        series, _, number = version.rpartition(".")
        following = f"{series}.{int(number) + 1}" if number.isdecimal() else ""
    names = []
    for run in runs:
        names += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return names


def _reservations(history: History) -> Iterator[str]:
    for verdict, why in _UNJUDGED.items():
        grouped = itertools.groupby(history.cells, lambda cell: cell.verdict)
        if series := [list(cells) for found, cells in grouped if found is verdict]:
            yield f"Neither good nor bad, since {why}: {_releases(history, series)}"
    if uncompared := [cell for cell in history.cells if cell.lacks_its_comparison]:
        yield f"Neither good nor bad, since nothing was compared: {_versions(uncompared)}"
    differences = (cell.diagnosis.difference for cell in history.failures)
    if references := sorted({each.reference for each in differences if each}):
        yield f"That is against {with_and(references)}, which we take to be right"
    first, last = history.cells[0], history.cells[-1]
    if not_run := history.gap(first, last).not_run:
        names = with_and(_shortened(not_run))
        yield f"Not run between {_version(first)} and {_version(last)}: {names}"
    for before, after in history.boundaries:
        old, new = before.provenance.device, after.provenance.device
        if old != new:
            between = f"Between {_version(before)} and {_version(after)}"
            change = f"{old or 'unknown'} to {new or 'unknown'}"
            yield f"{between}, the device changes from {change}, which may be the cause"
    if slow := [cell for cell in history.failures if only_ran_out_of_time(cell.representative_run)]:
        yield f"Not seen to be stuck, so it may only be slow: {_versions(slow)}"
    kinds = distinct_failures(history.failures)
    if len(kinds) > 1:
        ways = "; ".join(f"{_verdicts(cells)} in {_versions(cells)}" for cells in kinds)
        yield f"The failures differ, and may be different bugs: {ways}"
    yield from _certainty(history)


def _certainty(history: History) -> Iterator[str]:
    if history.flaky:
        rates = [f"{_version(cell)} ({rate_of(cell)})" for cell in history.flaky]
        yield f"Flaky: {', '.join(rates)}"
        for cell in history.beside_boundaries:
            if cell.verdict is Verdict.PASS:
                yield _chance_of_luck(cell, history.failure_rate)
    elif history.boundaries:
        least = min(len(cell.runs) for cell in history.beside_boundaries)
        if least > 1:
            yield f"The releases beside each boundary ran at least {least} times, and none varied"
        else:
            yield "Some releases beside a boundary ran only once"


def _chance_of_luck(passing: Result, rate: float) -> str:
    runs = len(passing.runs)
    chance = chance_of_a_miss(rate, runs)
    percentage = "0.1% or less" if chance < 0.001 else f"{chance:.1%}"
    return (
        f"{_version(passing)} passed {runs} of {runs} runs;"
        f" at that rate of failure, the chance of this by luck is {percentage}"
    )


def _verdicts(cells: list[Result]) -> str:
    return " or ".join(sorted({verdict_of(cell.representative_run) for cell in cells}))


def _version(cell: Result) -> str:
    """Return the release. A patched or repackaged build keeps its suffix, as it may differ."""
    return cell.build.id.removeprefix(f"{cell.build.family}-")


def _versions(cells: list[Result]) -> str:
    return with_and(map(_version, cells))
