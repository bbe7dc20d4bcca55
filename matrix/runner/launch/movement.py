"""Decides, from what each thread did while we watched, whether a job is stuck."""

from dataclasses import dataclass, field

from matrix.core.protocol.diagnosis import Movement
from matrix.runner.nodes.stacks import ThreadStack
from matrix.runner.nodes.tracing import ThreadUsage

_WORK_SECONDS = 0.05  # more than stopping and waking a thread costs
_LEAST_CPU_SECONDS = 0.25
# Where ranks spin, each step of a collective waits for a time slice of the peer's, and a call can
# take many steps for each rank of the job.
_SLICE_SECONDS, _LEAST_TURNS, _TURNS_A_RANK = 0.004, 125, 50


@dataclass
class ThreadHistory:
    """A thread history has a thread's stack before and after we watched, and its usage between."""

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


def has_had_its_turn(thread: ThreadHistory, ranks: int) -> bool:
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
    if not all(has_had_its_turn(thread, ranks) for thread in threads):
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
