"""Finds the commit at which a cell's verdict changes.

Each commit's verdict is a cell of the results folder. So a search that was interrupted simply
starts again, and passes quickly over the commits that it has judged.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from matrix.core.errors import BrokenError, MatrixError, UsageError
from matrix.core.model.build import FromSource
from matrix.core.model.cell import Cell
from matrix.core.model.result import Result
from matrix.core.protocol.verdict import Verdict
from matrix.core.text import plural
from matrix.core.time_to_go import to_go
from matrix.inputs.source_builds import release_in, source_build, with_content
from matrix.investigate.checkout import Checkout
from matrix.lab.execution import Execution
from matrix.results.rates import failure_rate, runs_to_be_sure
from matrix.results.releases import has_run

SHORT = 10
_RUNS_AT_THE_BAD_END = 5
_LEAST_RUNS = 2
_MOST_RUNS = 50


@dataclass(frozen=True)
class Answer:
    """An answer names the commit that broke a cell, or the one that fixed it."""

    commits: list[str]  # several, if skipped commits leave more than one candidate
    fixes: bool
    runs: int  # how often each commit ran


def judge_commit(
    checkout: Checkout, template: Cell, configure: tuple[str, ...], execution: Execution
) -> Callable[[str, int], Result]:
    """Return a function that builds a commit, and runs the cell on it so many times."""

    def judge(commit: str, runs: int) -> Result:
        checkout.switch_to(commit)
        release = release_in(checkout.folder)
        if not release:
            raise UsageError(f"commit {commit[:SHORT]} is not a source tree of Open MPI or MPICH")
        source = FromSource("folder", str(checkout.folder), configure=configure)
        build = with_content(source_build(commit[:SHORT], *release, source))
        cell = replace(template, build=build, repeat=runs)
        execution.observer.note(f"{commit[:SHORT]} {checkout.subject(commit)}")
        return execution.resume([cell])[0]

    return judge


def search(
    checkout: Checkout,
    good: str,
    bad: str,
    judge: Callable[[str, int], Result],
    least_runs: int,
    say: Callable[[str], None],
) -> Answer:
    """Check both ends, and then let `git bisect` choose the commits to judge."""
    failing = judge(bad, max(least_runs, _RUNS_AT_THE_BAD_END))
    if not has_run(failing) or failing.verdict is Verdict.PASS:
        raise _unusable_end("--bad", failing, "; if it is a race, raise --repeat")
    runs = runs_to_be_sure(failure_rate(failing), max(least_runs, _LEAST_RUNS), _MOST_RUNS)
    began = time.monotonic()
    passing = judge(good, runs)
    seconds = time.monotonic() - began
    if passing.verdict is not Verdict.PASS or not has_run(passing):
        raise _unusable_end("--good", passing)

    fixes = checkout.is_ancestor(bad, good)
    if fixes:
        terms = {failing.verdict: "old", passing.verdict: "new"}
        said = checkout.start(old=bad, new=good)
    else:
        terms = {passing.verdict: "old", failing.verdict: "new"}
        said = checkout.start(old=good, new=bad)
    while True:
        if commits := _conclusion(said):
            return Answer(commits, fixes, runs)
        # Ever nearer commits compile ever faster, so the latest one is the best guide.
        left = _commits_to_judge(said)
        say(f"Roughly {plural(left, 'more commit')} to judge, {to_go(left * seconds)}.")
        commit, began = checkout.next_commit, time.monotonic()
        result = judge(commit, runs)
        seconds = time.monotonic() - began
        term = terms.get(result.verdict, "skip") if has_run(result) else "skip"
        if term == "skip":
            say(f"Skipping {commit[:SHORT]}, which gave `{result.verdict}`: {_why(result)}")
        said = checkout.mark(term, commit)


def _commits_to_judge(said: str) -> int:
    """git counts the steps after the next one, and gives no count for a merge base."""
    found = re.search(r"roughly (\d+) step", said)
    return int(found[1]) + 1 if found else 1


def _why(result: Result) -> str:
    return "; ".join(result.warnings) if result.lacks_its_comparison else result.reason


def _unusable_end(flag: str, result: Result, advice: str = "") -> MatrixError:
    said = f"the commit of {flag} gives `{result.rate}`"
    said += f": {_why(result)}" if _why(result) else advice
    if result.verdict.is_judged:
        return UsageError(said)
    return BrokenError(said)


def _conclusion(said: str) -> list[str]:
    """Return the commits that git has settled on, or none while its search goes on."""
    if first := re.search(r"^(\w+) is the first '?new'? commit", said, re.MULTILINE):
        return [first[1]]
    if "could be any of" in said:
        return re.findall(r"^[0-9a-f]{40,64}$", said, re.MULTILINE)
    if "Bisecting: " not in said:
        raise UsageError(f"git bisect cannot go on: {said.strip()}")
    return []
