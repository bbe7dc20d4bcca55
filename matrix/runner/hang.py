"""Says where the ranks of a job that ran out of time are, and whether they still move."""

import itertools
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from . import records
from .cluster import Nodes
from .job import Job
from .node import Node
from .stacks import Sample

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


@dataclass(frozen=True)
class _Rank:
    number: int
    node: Node
    pid: int


def examine(job: Job, kept: Path, nodes: Nodes) -> Hang | None:
    """Equal stacks prove little, since a loop around one MPI call always shows the same line.

    So we also watch whether any rank's call returns.
    """
    ranks = _living(job, kept, nodes)
    first = _sample(ranks, job)
    if not any(sample["function"] for sample in first.values()):
        return Hang("", False, _as_text(first)) if first else None
    wired = [
        rank.node.lay_tripwire(rank.pid, address)
        for rank in ranks
        if (address := first[rank.number]["returns_to"])
    ]
    before = _bytes_moved(ranks)
    _signal(ranks, signal.SIGCONT)
    time.sleep(_WATCH_SECONDS + _SECONDS_MORE_A_RANK * len(ranks))
    second = _sample(_living(job, kept, nodes), job)
    moving = (
        {n: _place(sample) for n, sample in first.items()}
        != {n: _place(s) for n, s in second.items()}
        or any(sample["busy"] for sample in second.values())
        or _bytes_moved(ranks) - before > _REAL_TRAFFIC_BYTES * len(ranks)
    )
    # Starting up is slow on a busy machine, and all in one call.
    starting = any(sample["call"].startswith("MPI_Init") for sample in first.values())
    stuck = not moving and all(wired) and not starting
    state = "still moving" if moving else "stuck" if stuck else "not seen to move"
    return Hang(f"{state}: {_grouped(first, job['ranks'])}", stuck, _as_text(first))


def _living(job: Job, kept: Path, nodes: Nodes) -> list[_Rank]:
    events = {number: records.read_events(kept, str(number)) for number in range(job["ranks"])}
    return [
        _Rank(number, nodes.all[job["nodes"][number]], own["started"].number)
        for number, own in events.items()
        if own.keys() == {"started"}
    ]


def _sample(ranks: list[_Rank], job: Job) -> dict[int, Sample]:
    """Leaves the ranks stopped: spinning, they would starve the sampling."""
    _signal(ranks, signal.SIGSTOP)
    sources = [os.path.basename(name) for name in job["programs"][0]["files"]]
    return {rank.number: rank.node.stack(rank.pid, job["stack_tool"], sources) for rank in ranks}


def _signal(ranks: list[_Rank], number: int) -> None:
    for rank in ranks:
        rank.node.signal(rank.pid, number)


def _bytes_moved(ranks: list[_Rank]) -> int:
    return sum(rank.node.bytes_moved(rank.pid) for rank in ranks)


def _place(sample: Sample) -> str:
    inside = sample["call"] or sample["function"] or "an unknown place"
    return f"in {inside}" + f" ({sample['line']})" * bool(sample["line"])


def _grouped(samples: dict[int, Sample], size: int) -> str:
    places: dict[str, list[int]] = {}
    for number in range(size):
        places.setdefault(_place(samples[number]) if number in samples else "exited", []).append(
            number
        )
    named = [f"{_ranks(numbers)} {place}" for place, numbers in places.items()]
    return "; ".join(named[:_GROUPS_NAMED] + ["others elsewhere"] * (len(named) > _GROUPS_NAMED))


def _ranks(numbers: list[int]) -> str:
    runs = [
        [n for _, n in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda p: p[1] - p[0])
    ]
    spans = ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"rank{'s' * (len(numbers) > 1)} {spans}"


def _as_text(samples: dict[int, Sample]) -> str:
    return "".join(
        f"--- rank {number}\n{sample['text'].strip()}\n" for number, sample in samples.items()
    )
