"""Says where the ranks of a job that ran out of time are, and whether they still move."""

import itertools
import signal
import time
from dataclasses import dataclass

from . import processes
from .running import Rank, Running, send
from .stacks import Sample, as_text, place_of

_WATCH_SECONDS = 2
_SECONDS_MORE_A_RANK = 0.1
# An idle MPI still trickles bytes through its sockets.
_REAL_TRAFFIC_BYTES = 4096
_GROUPS_NAMED = 4


@dataclass(frozen=True)
class Hang:
    summary: str
    stuck: bool
    stacks: str


def examine(running: Running) -> Hang | None:
    ranks = running.living()
    for rank in ranks:
        rank.node.end_tracer(rank.pid)
    if running.emulated:
        # The launcher would end the other ranks as soon as the first has left its core.
        for process in processes.descendants():
            if process.name != processes.KEEPER:
                processes.send(process.pid, signal.SIGSTOP)
    first = _sample(running, ranks)
    if not any(sample["function"] for sample in first.values()):
        return Hang("", False, as_text(first)) if first else None
    state = "stuck or slow" if running.emulated else _state(running, ranks, first)
    summary = f"{state}: {_grouped(first, running.job['ranks'])}"
    return Hang(summary, state == "stuck", as_text(first))


def _state(running: Running, ranks: list[Rank], first: dict[int, Sample]) -> str:
    """Equal stacks prove little, since a loop around one MPI call always shows the same line.

    So we also watch whether any rank's call returns.
    """
    wired = [
        rank.node.lay_tripwire(rank.pid, address)
        for rank in ranks
        if (address := first[rank.number]["returns_to"])
    ]
    before = _bytes_moved(ranks)
    send(ranks, signal.SIGCONT)
    time.sleep(_WATCH_SECONDS + _SECONDS_MORE_A_RANK * len(ranks))
    second = _sample(running, running.living())
    if (
        {n: place_of(s) for n, s in first.items()} != {n: place_of(s) for n, s in second.items()}
        or any(sample["busy"] for sample in second.values())
        or _bytes_moved(ranks) - before > _REAL_TRAFFIC_BYTES * len(ranks)
    ):
        return "still moving"
    # Starting up is slow on a busy machine, and all in one call.
    starting = any(sample["call"].startswith("MPI_Init") for sample in first.values())
    return "stuck" if all(wired) and not starting else "not seen to move"


def _sample(running: Running, ranks: list[Rank]) -> dict[int, Sample]:
    """Leaves the ranks stopped: spinning, they would starve the sampling."""
    send(ranks, signal.SIGSTOP)
    return {rank.number: running.sample(rank) for rank in ranks}


def _bytes_moved(ranks: list[Rank]) -> int:
    return sum(rank.node.bytes_moved(rank.pid) for rank in ranks)


def _grouped(samples: dict[int, Sample], size: int) -> str:
    places: dict[str, list[int]] = {}
    for number in range(size):
        place = place_of(samples[number]) if number in samples else "exited"
        places.setdefault(place, []).append(number)
    named = [f"{_ranks(numbers)} {place}" for place, numbers in places.items()]
    return "; ".join(named[:_GROUPS_NAMED] + ["others elsewhere"] * (len(named) > _GROUPS_NAMED))


def _ranks(numbers: list[int]) -> str:
    runs = [
        [n for _, n in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda p: p[1] - p[0])
    ]
    spans = ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"rank{'s' * (len(numbers) > 1)} {spans}"
