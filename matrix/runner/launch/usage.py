"""Works out the time and the memory that a launch used."""

from collections.abc import Iterable, Sequence

from matrix.core.comparing.usage import steady_growth
from matrix.core.protocol.comparison import Usage
from matrix.runner.launch.records import Record

_KIB = 1024


def usage_of(ranks: Iterable[Record]) -> Usage:
    """Return, for each measure, that of the rank which has the most."""
    each = [_of_a_rank(record) for record in ranks]
    seconds = [usage.mpi_seconds for usage in each if usage.mpi_seconds is not None]
    return _with_most_memory(max(seconds, default=None), each)


def in_all(launches: Sequence[Usage]) -> Usage:
    """Return the usage of a script: its launches' times added up, and their largest memory."""
    seconds = [usage.mpi_seconds for usage in launches if usage.mpi_seconds is not None]
    return _with_most_memory(round(sum(seconds), 6) if seconds else None, launches)


def _with_most_memory(seconds: float | None, usages: Sequence[Usage]) -> Usage:
    def most(values: Iterable[int | None]) -> int | None:
        return max((value for value in values if value is not None), default=None)

    return Usage(
        seconds,
        most(usage.peak_memory for usage in usages),
        most(usage.memory_growth for usage in usages),
        most(usage.steady_growth for usage in usages),
    )


def _of_a_rank(record: Record) -> Usage:
    peak = record.events["peak"].number * _KIB if "peak" in record.events else None
    start, end = record.calls.running, record.calls.finalize
    if start and not end and record.succeeded and record.ending:  # it used sessions alone
        return Usage(round(record.ending.time - start.time, 6), peak)
    if not (start and end):
        return Usage(peak_memory=peak)
    seconds = round(end.time - start.time, 6)
    if min(start.number, end.number) < 0:
        return Usage(seconds, peak)
    growth = max(end.number - start.number, 0) * _KIB
    if not record.memory or record.is_wrapped:
        return Usage(seconds, peak, growth)
    samples = [start, *(each for each in record.memory if start.time < each.time < end.time), end]
    steady = steady_growth([(each.time, each.number * _KIB) for each in samples])
    return Usage(seconds, peak, growth, steady)
