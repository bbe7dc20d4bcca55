"""Tells a leak from warming up, and a slowdown from chance."""

import bisect
import itertools
import statistics
from collections.abc import Sequence

from matrix.core.protocol.comparison import Usage

DEFAULT_SLOWDOWN = 2.0
_LEAST_EXTRA_SECONDS = 0.05  # the scheduler alone can cost a run this much
_PARTS = 8
_LEAST_LEAK = 2**20
# An MPI fills its pools in the first moments, and in a short run that looks like steady growth.
_SHORT_RUN_SECONDS, _LEAST_LEAK_IN_A_SHORT_RUN = 0.2, 16 * 2**20
_TIMES_THE_REFERENCES_GROWTH = 1.25

Sample = tuple[float, int]  # a time, and the bytes in use


def steady_growth(samples: Sequence[Sample]) -> int:
    """Return the growth that the run would have had at its usual pace.

    The run is cut into eight parts. Each part's lowest use is what it did not give back, and the
    median rise between those ignores a few large allocations, early or late.
    """
    times = [time for time, _ in samples]
    edges = [times[0] + (times[-1] - times[0]) * part / _PARTS for part in range(_PARTS + 1)]
    floors = []
    for start, end in itertools.pairwise(edges):
        inside = samples[bisect.bisect_left(times, start) : bisect.bisect_right(times, end)]
        at_edges = [_interpolated(samples, times, edge) for edge in (start, end)]
        floors.append(min(*at_edges, *(used for _, used in inside)))
    rise = statistics.median(later - earlier for earlier, later in itertools.pairwise(floors))
    return max(0, round(rise * _PARTS))


def _interpolated(samples: Sequence[Sample], times: list[float], time: float) -> float:
    after = min(max(bisect.bisect_right(times, time), 1), len(times) - 1)
    (start, first), (end, second) = samples[after - 1], samples[after]
    if end <= start:
        return second
    return first + (second - first) * min((time - start) / (end - start), 1)


def leaks(usage: Usage, reference_growth: int) -> bool:
    """Return whether a run kept growing, well beyond the steady growth of the reference."""
    growth, least = usage.steady_growth or 0, _LEAST_LEAK
    if (usage.mpi_seconds or 0) < _SHORT_RUN_SECONDS:
        least = _LEAST_LEAK_IN_A_SHORT_RUN
    return growth >= max(reference_growth + least, reference_growth * _TIMES_THE_REFERENCES_GROWTH)


def seems_slower(seconds: Sequence[float], reference: Sequence[float], factor: float) -> bool:
    usual, expected = statistics.median(seconds), statistics.median(reference)
    return usual >= max(factor * expected, expected + _LEAST_EXTRA_SECONDS)


def is_beyond_the_spread(seconds: Sequence[float], reference: Sequence[float]) -> bool:
    return min(seconds) > max(reference)
