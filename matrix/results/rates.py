"""Says how often a cell fails, and how many passes it takes to trust that it does not."""

import math

from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict

CHANCE_OF_A_MISS = 0.01


def failure_rate(*results: Result) -> float:
    runs = [run for result in results for run in result.runs]
    failures = [run for run in runs if run.verdict.is_failure]
    return len(failures) / len(runs)


def is_flaky(result: Result) -> bool:
    """Return whether the cell failed in some runs and passed in others."""
    return result.verdict.is_failure and any(run.verdict is Verdict.PASS for run in result.runs)


def has_clearly_risen(before: tuple[int, int], after: tuple[int, int]) -> bool:
    """Each is a count of failures and of runs. This is Fisher's exact test, on one side."""
    failures, runs, later = before[0] + after[0], before[1] + after[1], after[1]
    ways = (
        math.comb(failures, count) * math.comb(runs - failures, later - count)
        for count in range(after[0], min(failures, later) + 1)
    )
    return sum(ways) / math.comb(runs, later) < CHANCE_OF_A_MISS


def chance_of_a_miss(rate: float, runs: int) -> float:
    """Return the chance that a failure with this rate shows in none of so many runs."""
    return (1 - rate) ** runs


def runs_to_be_sure(rate: float, least: int, most: int) -> int:
    """Return how many runs bring the chance of missing a failure with this rate under 1%."""
    enough = 1
    if rate < 1:
        enough = math.ceil(math.log(CHANCE_OF_A_MISS) / math.log(1 - rate))
    return max(least, min(enough, most))
