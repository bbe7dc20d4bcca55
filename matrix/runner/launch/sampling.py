"""Takes the stacks of ranks that crash or run out of time, and tells whether a job still moves."""

import signal
import time
from collections import Counter
from dataclasses import dataclass, field

from matrix.core.protocol.diagnosis import Movement, Place, RanksAt
from matrix.runner.launch.records import HOLDS_FAULTS, RESUMES, Record
from matrix.runner.launch.running import Rank, RankId, Running, send, stacks_as_text
from matrix.runner.nodes.processes import ThreadUsage
from matrix.runner.nodes.stacks import Sample, ThreadStack, place_of

_WAIT_FOR_DEATH_SECONDS = 1
_MOST_HOLDS = 4  # of one rank: a garbage collector may fault all the time
# A death this long after a fault is another's: the program handled the first.
_LONGEST_DYING_SECONDS = 20
_WORK_SECONDS = 0.05  # more than stopping and waking a thread costs
_LEAST_CPU_SECONDS = 0.25
# Where ranks spin, each step of a collective waits for a time slice of the peer's, and a call can
# take many steps for each rank of the job.
_SLICE_SECONDS, _LEAST_TURNS, _TURNS_A_RANK = 0.004, 125, 50
_LEAST_SECONDS, _MOST_SECONDS, _LOOK_EVERY = 2, 30, 0.25
_MOST_RETRIES, _STEP_SECONDS = 20, 0.01
# An idle MPI still trickles bytes through its sockets.
_REAL_TRAFFIC_BYTES_A_SECOND = 2048


@dataclass(frozen=True)
class Crash:
    signal: int
    time: float
    sample: Sample | None  # if the stack could be read


class Faults:
    """Attends to the ranks that `containers/helpers/tracer.h` holds."""

    def __init__(self, running: Running) -> None:
        self._running = running
        self._samples: dict[RankId, Sample] = {}
        self._released: dict[RankId, float] = {}
        self._holds: Counter[RankId] = Counter()
        self._cut_off: set[RankId] = set()  # ended with the job while we held them

    def attend(self, ranks: dict[RankId, Record]) -> None:
        held = [rank for rank, record in ranks.items() if "fault" in record.events]
        for rank in sorted(held, key=lambda each: ranks[each].events["fault"].time):
            if self._released.get(rank, 0) < ranks[rank].events["fault"].time:
                self._sample_and_release(rank, ranks[rank])

    def crashes(self, ranks: dict[RankId, Record]) -> dict[RankId, Crash]:
        found = {}
        for rank, record in ranks.items():
            fault, death = record.events.get("fault"), record.events.get("signal")
            if fault and self._was_fatal(rank, record):
                found[rank] = Crash(fault.number, fault.time, self._samples.get(rank))
            elif death and "emulates" in record.events and not record.may_have_been_ended:
                sample = self._running.sample_core(self._running.rank(rank, record))
                found[rank] = Crash(death.number, death.time, sample)
        return found

    def _was_fatal(self, rank: RankId, record: Record) -> bool:
        if rank in self._cut_off or self._released.get(rank, 0) < record.events["fault"].time:
            return True
        death = record.events.get("signal")
        longest = _LONGEST_DYING_SECONDS * self._running.cluster.slowdown
        if not death or death.time - self._released[rank] >= longest:
            return False
        # A handler that prints a backtrace often ends with abort(). The first signal is the cause.
        return death.number in (record.events["fault"].number, signal.SIGABRT)

    def _sample_and_release(self, held: RankId, record: Record) -> None:
        running, events = self._running, record.events
        rank, thread = running.rank(held, record), events["thread"].number
        # Once the job is failing, one stack is enough, and many would hold up its end.
        failing = any(other.failed for other in running.events().values())
        wanted = not (failing and self._samples)
        if wanted:
            self._samples[held] = running.sample(rank, thread)
        self._holds[held] += 1
        running.trace_again(rank, HOLDS_FAULTS | RESUMES if self._holds[held] < _MOST_HOLDS else 0)
        now = running.events()[held]
        was_ended = "end_requested" in now.events or not now.running
        resend = events["fault"].number if events["sent"].number else 0
        if not rank.node.release(rank.pid, thread, resend) or was_ended:
            self._cut_off.add(held)
        self._released[held] = max(time.time(), events["fault"].time)
        deadline = running.cluster.clock() + _WAIT_FOR_DEATH_SECONDS
        while wanted and running.cluster.clock() < deadline:
            now = running.events()[held]
            if not now.running or now.events.get("fault") != events["fault"]:
                break
            time.sleep(0.01)


@dataclass
class ThreadHistory:
    before: ThreadStack | None  # None if the thread did not exist then
    after: ThreadStack | None = None
    usage: list[ThreadUsage] = field(default_factory=list)

    @property
    def cpu_seconds(self) -> float:
        return self.usage[-1]["cpu_seconds"] - self.usage[0]["cpu_seconds"] if self.usage else 0

    @property
    def stacks(self) -> list[ThreadStack]:
        return [stack for stack in (self.before, self.after) if stack]

    @property
    def is_the_programs(self) -> bool:
        """Whether it runs the program's code or calls MPI, unlike a library's helper thread."""
        return any(stack["own"] or stack["call"] for stack in self.stacks)


def _has_had_its_turn(thread: ThreadHistory, ranks: int) -> bool:
    """Say whether the thread has had enough of a processor to have moved, if it wanted one."""
    looks = thread.usage[1:]  # at the first, we had stopped it
    runnable = [look for look in looks if look["runnable"]]
    if not thread.is_the_programs or len(runnable) * 2 <= len(looks):
        return True
    switches = thread.usage[-1]["switches"] - thread.usage[0]["switches"]
    turns = max(switches, thread.cpu_seconds / _SLICE_SECONDS)
    needed = max(_LEAST_TURNS, _TURNS_A_RANK * ranks)
    return thread.cpu_seconds >= _LEAST_CPU_SECONDS and turns >= needed


def movement_of(threads: list[ThreadHistory], ranks: int, all_trapped: bool) -> Movement:
    if any(_moves(thread) for thread in threads if thread.is_the_programs):
        return Movement.MOVING
    if not all(_has_had_its_turn(thread, ranks) for thread in threads):
        return Movement.STARVED
    if not all_trapped or any(map(_may_yet_move, threads)):
        return Movement.NOT_SEEN
    return Movement.STUCK


def _moves(thread: ThreadHistory) -> bool:
    before, after = thread.before, thread.after
    if any(stack["is_cut"] for stack in thread.stacks):
        return False
    if not (before and after) or (before["call"], before["line"]) != (after["call"], after["line"]):
        return True
    if after["call"]:
        return False
    return after["waits"] == "sleep" or thread.cpu_seconds >= _WORK_SECONDS


def _may_yet_move(thread: ThreadHistory) -> bool:
    timed = any(look["timed"] for look in thread.usage)
    for stack in thread.stacks:
        # Starting up is slow on a busy machine, and all in one call.
        if stack["call"].startswith("MPI_Init"):
            return True
        if stack["own"] and not stack["call"] and (timed or stack["waits"] == "outside"):
            return True
        if stack["is_cut"] and thread.is_the_programs:
            return True
        if not stack["function"]:  # its stack could not be read
            return thread.cpu_seconds >= _WORK_SECONDS
    # It may be working for the program, as a thread of a maths library does.
    return not thread.is_the_programs and thread.cpu_seconds >= _LEAST_CPU_SECONDS


@dataclass(frozen=True)
class Hang:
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
        had_turns = all(_has_had_its_turn(each, len(ranks)) for each in histories.values())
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
