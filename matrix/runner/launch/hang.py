"""Says where the ranks of a job that ran out of time are, and whether they still move."""

import signal
import time
from dataclasses import dataclass

from matrix.core.protocol.diagnosis import Movement, Place, RanksAt
from matrix.runner.launch.movement import ThreadHistory, has_had_its_turn, movement_of
from matrix.runner.launch.running import Rank, RankId, Running, send, stacks_as_text
from matrix.runner.nodes.stacks import Sample, place_of

_LEAST_SECONDS, _MOST_SECONDS, _LOOK_EVERY = 2, 30, 0.25
_MOST_RETRIES, _STEP_SECONDS = 20, 0.01
# An idle MPI still trickles bytes through its sockets.
_REAL_TRAFFIC_BYTES_A_SECOND = 2048


@dataclass(frozen=True)
class Hang:
    """A hang is what was seen of a job that ran out of time."""

    movement: Movement | None  # None if no stack could be read
    places: tuple[RanksAt, ...]
    stacks: str


def examine(running: Running) -> Hang | None:
    everyone, ranks = list(running.events()), running.living()
    for rank in ranks:
        rank.node.end_tracer(rank.pid)
    emulated = any(group["on_crash"] == "core" for group in running.workload["groups"])
    if emulated:
        # The launcher would end the other ranks as soon as the first has left its core.
        running.freeze()
    first = _sample(running, ranks)
    if not any(sample["threads"][0]["function"] for sample in first.values()):
        return Hang(None, (), stacks_as_text(first)) if first else None
    movement = Movement.ONE_SAMPLE if emulated else _watch(running, ranks, first)
    return Hang(movement, _grouped(first, everyone), stacks_as_text(first))


def glance(running: Running) -> Hang | None:
    """Take the stacks, and leave the job as it was."""
    if running.workload["groups"][0]["on_crash"] != "trace":
        return None
    everyone, ranks = list(running.events()), running.living()
    for rank in ranks:
        rank.node.end_tracer(rank.pid)
    samples = _sample(running, ranks)
    for rank in ranks:
        running.trace_again(rank)
    send(ranks, signal.SIGCONT)
    return Hang(Movement.ONE_SAMPLE, _grouped(samples, everyone), stacks_as_text(samples))


def _watch(running: Running, ranks: list[Rank], first: dict[RankId, Sample]) -> Movement:
    """Let the job go on, with a trap wherever a thread would come back to the program's code.

    Equal stacks alone prove little, since a loop around one MPI call always shows the same line.
    """
    trapped = [
        rank.node.lay_tripwire(rank.pid, thread["returns_to"])
        for rank in ranks
        for thread in first[rank.id]["threads"]
        if thread["returns_to"]
    ]
    histories = {
        (rank.id, thread["id"]): ThreadHistory(thread)
        for rank in ranks
        for thread in first[rank.id]["threads"]
    }
    _note_usage(ranks, histories)
    bytes_before, began = _bytes_moved(ranks), running.cluster.clock()
    send(ranks, signal.SIGCONT)
    while True:
        time.sleep(_LOOK_EVERY)
        if [rank.id for rank in running.living()] != list(first):
            return Movement.MOVING
        _note_usage(ranks, histories)
        seconds = (running.cluster.clock() - began) / running.cluster.slowdown
        had_turns = all(has_had_its_turn(each, len(ranks)) for each in histories.values())
        if seconds >= _MOST_SECONDS or (had_turns and seconds >= _LEAST_SECONDS):
            break
    if _bytes_moved(ranks) - bytes_before > _REAL_TRAFFIC_BYTES_A_SECOND * seconds * len(ranks):
        return Movement.MOVING
    for rank, sample in _sample(running, running.living()).items():
        for thread in sample["threads"]:
            histories.setdefault((rank, thread["id"]), ThreadHistory(None)).after = thread
    return movement_of(list(histories.values()), len(ranks), all(trapped))


def _note_usage(ranks: list[Rank], histories: dict[tuple[RankId, int], ThreadHistory]) -> None:
    for rank in ranks:
        for usage in rank.node.thread_usage(rank.pid):
            if history := histories.get((rank.id, usage["id"])):
                history.usage.append(usage)


def _sample(running: Running, ranks: list[Rank]) -> dict[RankId, Sample]:
    """Stop the ranks and leave them so, since spinning they would starve the sampling."""
    send(ranks, signal.SIGSTOP)
    return {rank.id: _whole_sample(running, rank) for rank in ranks}


def _whole_sample(running: Running, rank: Rank) -> Sample:
    """Let a rank go a little further while it is where unwinding fails, as in a 32-bit vDSO."""
    sample = running.sample(rank)
    if running.group_of(rank.id)["on_crash"] == "core":  # sampling has ended it
        return sample
    for _ in range(_MOST_RETRIES):
        if not sample["threads"][0]["is_cut"]:
            break
        send([rank], signal.SIGCONT)
        time.sleep(_STEP_SECONDS)
        send([rank], signal.SIGSTOP)
        sample = running.sample(rank)
    return sample


def _bytes_moved(ranks: list[Rank]) -> int:
    return sum(rank.node.bytes_moved(rank.pid) for rank in ranks)


def _grouped(samples: dict[RankId, Sample], everyone: list[RankId]) -> tuple[RanksAt, ...]:
    places: dict[tuple[int, Place | None], list[int]] = {}
    for rank in everyone:
        if rank in samples:
            places.setdefault((rank.spawn, place_of(samples[rank])), []).append(rank.rank)
        elif not rank.spawn:  # spawned processes come and go
            places.setdefault((0, None), []).append(rank.rank)
    return tuple(RanksAt(tuple(ranks), place, spawn) for (spawn, place), ranks in places.items())
