"""How often to run a program before its passing means something."""

import math

from matrix.model.result import Result

_CHANCE_OF_A_MISS = 0.01


def failure_rate(result: Result) -> float:
    return sum(run.verdict.is_failure for run in result.runs) / len(result.runs)


def runs_to_be_sure(rate: float, least: int, most: int) -> int:
    """Enough for a failure that comes at this rate to show."""
    enough = math.ceil(math.log(_CHANCE_OF_A_MISS) / math.log(1 - rate)) if rate < 1 else 1
    return max(least, min(enough, most))
