"""Takes the stacks of ranks that get a fatal signal."""

import signal
import time
from collections import Counter
from dataclasses import dataclass

from matrix.runner.launch.records import HOLDS_FAULTS, RESUMES, Record
from matrix.runner.launch.running import RankId, Running
from matrix.runner.nodes.stacks import Sample

_WAIT_FOR_DEATH_SECONDS = 1
_MOST_HOLDS = 4  # of one rank: a garbage collector may fault all the time
# A death this long after a fault is another's: the program handled the first.
_LONGEST_DYING_SECONDS = 20


@dataclass(frozen=True)
class Crash:
    """A crash is a fatal signal, with the stack at that moment if it could be read."""

    signal: int
    time: float
    sample: Sample | None


class Faults:
    """This attends to the ranks that `containers/helpers/tracer.h` holds."""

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
        told = "told" in now.events or not now.running
        resend = events["fault"].number if events["sent"].number else 0
        if not rank.node.release(rank.pid, thread, resend) or told:
            self._cut_off.add(held)
        self._released[held] = max(time.time(), events["fault"].time)
        deadline = running.cluster.clock() + _WAIT_FOR_DEATH_SECONDS
        while wanted and running.cluster.clock() < deadline:
            now = running.events()[held]
            if not now.running or now.events.get("fault") != events["fault"]:
                break
            time.sleep(0.01)
