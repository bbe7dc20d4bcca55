"""Follows a launched job to its end or to the time limit, and gathers what was observed."""

import re
import signal
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from matrix.core.comparing.usage import steady_growth
from matrix.core.protocol.comparison import Usage
from matrix.core.protocol.diagnosis import Limit
from matrix.core.protocol.limits import SKIP_STATUS
from matrix.core.protocol.messages import ProcessOutput
from matrix.runner.launch import records
from matrix.runner.launch.instrument import FOLDER, CheckedLaunch
from matrix.runner.launch.records import LAUNCHER, Record
from matrix.runner.launch.refusal import Refused, refused_flags
from matrix.runner.launch.restart import Restart
from matrix.runner.launch.running import RankId, Running
from matrix.runner.launch.sampling import Crash, Faults, Hang, examine, glance
from matrix.runner.nodes.checkpoint import CheckpointCluster
from matrix.runner.nodes.node import Node
from matrix.runner.nodes.processes import await_exit

_START_SECONDS = 90
# How long a launcher may take to end a job after a rank has failed.
_GRACE_SECONDS = 5
_REMOTE_END_SECONDS = 60
# A rank that has crashed waits for the next look, which is cheap while the ranks are few.
_LOOK_EVERY, _LOOK_EVERY_A_RANK = 0.1, 0.02
_LONGEST_NAP = 0.05
_DEADLOCK_LOOK_EVERY = 1.0
_KIB = 1024


@dataclass(frozen=True)
class Launch:
    """All that was observed of a job that has ended. It is plain data, for the judge."""

    ranks: dict[RankId, Record]  # spawned processes too
    launcher: Record
    seconds: float
    timeout: float = 0.0
    timed_out: bool = False
    limit: Limit | None = None
    hang: Hang | None = None
    crashes: dict[RankId, Crash] = field(default_factory=dict)
    missed_its_checkpoint: bool = False
    start_limit: float = _START_SECONDS
    folder: Path = Path()  # where the ranks worked
    emulated_nodes: bool = False
    for_the_instrument: CheckedLaunch | None = None
    tolerates_deaths: bool = False  # the launcher was told to let the other ranks go on
    refused: Refused | None = None  # the flags that kept the launcher from starting the job

    @property
    def is_clean(self) -> bool:
        return self.launcher.succeeded and all(rank.succeeded for rank in self.ranks.values())

    @property
    def was_ended_by_its_caller(self) -> bool:
        """Whether the script ended a job that hung, and not our time limit."""
        return "end_requested" in self.launcher.events or not self.timed_out

    @property
    def used_mpi(self) -> bool:
        return any(record.used_mpi for record in self.ranks.values())

    @property
    def outputs(self) -> tuple[ProcessOutput, ...]:
        ranks = [record.as_output(str(rank)) for rank, record in self.ranks.items()]
        return (*ranks, self.launcher.as_output("the launcher"))


def follow(running: Running) -> Launch:
    watch, cluster, began = Watch(running), running.cluster, time.monotonic()
    while not watch.is_over():
        # A guest's process cannot be waited for, and a launcher may end before those it spawned.
        if cluster.head is not cluster.here or not await_exit(running.root, watch.pause):
            time.sleep(min(0.004 + (time.monotonic() - began) / 100, _LONGEST_NAP))
    return collect(watch)


def collect(watch: "Watch") -> Launch:
    """Return what was observed of a job whose watch is over, and end what is left of it."""
    running = watch.running
    job, cluster = running.job, running.cluster
    # What our own signals cause in a job that is still running is no part of its story.
    cut_short = _read(running) if watch.timed_out or watch.limit else None
    limit, hang = watch.limit or cluster.limit_reached(), None
    if watch.timed_out or not _ended_cleanly(running):
        limit = limit or watch.full_storage or cluster.full_storage()
    if cut_short and job["launcher"]["remote_ranks"]:
        _let_the_launcher_end_it(running)
    elif cut_short and not limit and not watch.failed and running.shows_stacks:
        hang = examine(running)
    # In a script, a launch that went well may have left a daemon that the next one needs.
    if cut_short or not running.mark or not _ended_cleanly(running):
        running.end()
    if running.mark:
        records.mark(running.record_folder, records.RELEASED)
    launcher, ranks = cut_short or _read(running)
    timeout, timed_out = watch.timeout, watch.timed_out
    request = launcher.events.get("end_requested")
    if request and running.mark and not timed_out:
        # The script asked the job to end. That is no fault if every rank did so in good order.
        timeout, hang = watch.end_requested_after, watch.glanced
        was_heeded = any(each.ending and each.ending.time > request.time for each in ranks.values())
        timed_out = not (was_heeded and all(each.succeeded for each in ranks.values()))
        launcher = replace(launcher, events=launcher.events | {"exit": records.Event(0, 0)})
    ended = Launch(
        ranks,
        launcher,
        watch.seconds,
        timeout,
        timed_out,
        limit or _space_refused(running, ranks),
        hang,
        watch.faults.crashes(ranks),
        bool(watch.restart and not watch.restart.is_done),
        watch.start_limit,
        folder=running.folder,
        emulated_nodes=cluster.slowdown > 1,
        for_the_instrument=running.for_the_instrument() if running.instrument else None,
        tolerates_deaths=watch.tolerates_deaths,
    )
    if not ended.limit and not ended.is_clean:
        cluster.check()
        if "flag_tests" in running.workload and _may_have_been_refused(ended):
            return replace(ended, refused=refused_flags(running, running.workload["flag_tests"]))
    return ended


def _may_have_been_refused(launch: Launch) -> bool:
    ranks = launch.ranks.values()
    if launch.timed_out or any(each.failed and not each.may_have_been_ended for each in ranks):
        return False
    return launch.launcher.failed and not all("started" in each.events for each in ranks)


class Watch:
    """Looks at a running job at least ten times a second, and keeps its clock."""

    def __init__(self, running: Running) -> None:
        self.running, self._clock = running, running.cluster.clock
        self.faults = Faults(running)
        cue, cluster, self.restart = running.workload["cue"], running.cluster, None
        if cue is not None and isinstance(cluster, CheckpointCluster):
            self.restart = Restart(cluster, running, cue)
        self.seconds, self.timed_out, self.failed = 0.0, False, False
        self.limit: Limit | None = None
        self.full_storage: Limit | None = None
        self._began = self._clock()
        self.start_limit = _START_SECONDS * running.cluster.slowdown
        self._deadline = self._began + self.start_limit
        self._started = self._asked_storage = self._is_given_up = False
        self.pause = min(_LOOK_EVERY, _LOOK_EVERY_A_RANK * running.size)
        self._next_look, self._renewals = self._began, 0
        self._next_deadlock_look = self._began + _DEADLOCK_LOOK_EVERY
        self.timeout = running.workload["timeout"]
        tolerance = running.job["patterns"]["tolerates_deaths"]
        self.tolerates_deaths = bool(tolerance and re.search(tolerance, running.launcher_line))
        self.end_requested_after = 0.0  # the seconds after which a script signalled the launcher
        self.glanced: Hang | None = None  # at that moment

    def is_over(self) -> bool:
        """Look at the job if that is due, and say whether it has ended or must be ended."""
        has_ended = self._has_ended()
        if not has_ended and self._clock() >= min(self._next_look, self._deadline):
            self._look()
            self._next_look = self._clock() + self.pause
        self.seconds = self._clock() - self._began
        return has_ended or self.timed_out or self.limit is not None

    def grant(self, seconds: float) -> None:
        self._deadline += seconds

    def give_up(self) -> None:
        """Take the time as run out, since whoever waited for the job has stopped waiting."""
        if _launcher_has_ended(self.running):
            return
        if not self._is_given_up:
            self.timeout = min(self.timeout, round(self._clock() - self._began, 1))
        self._deadline, self._is_given_up = self._clock(), True

    def _has_ended(self) -> bool:
        """A launcher that is content may not have waited for the processes that were spawned."""
        running = self.running
        if not _launcher_has_ended(running):
            return False
        if not records.read_events(running.record_folder, LAUNCHER).succeeded:
            return True
        return not any(rank.id.spawn for rank in running.living())

    def _is_deadlocked(self) -> bool:
        """Ask the instrument, which may know long before the time limit that the job cannot end."""
        running, began = self.running, self._clock()
        if not running.instrument or began < self._next_deadlock_look:
            return False
        found = running.instrument.poll(running.record_folder / FOLDER, running.size)
        now = self._clock()
        self._next_deadlock_look = now + max(_DEADLOCK_LOOK_EVERY, 10 * (now - began))
        return found

    def _attend_to_the_script(self, ranks: dict[RankId, Record]) -> None:
        """Let go of what the watchers hold back: a signal to the launcher, or a rank's skip."""
        running = self.running
        request = records.read_events(running.record_folder, LAUNCHER).events.get("end_requested")
        if request and not self.end_requested_after:
            self.end_requested_after = max(round(self._clock() - self._began, 1), 0.1)
            heeds = (each.node.handles(each.pid, request.number) for each in running.living())
            if self.failed or not any(heeds):
                self.give_up()
                return
            self.glanced = glance(running)
            records.mark(running.record_folder, records.RELEASED)
        elif not self._is_given_up and (self.failed or all(each.ending for each in ranks.values())):
            records.mark(running.record_folder, records.RELEASED)

    def _look(self) -> None:
        running, now = self.running, self._clock()
        ranks = running.events()
        world = [record for rank, record in ranks.items() if not rank.spawn]
        if not self._started and all("started" in record.events for record in world):
            self._started, self._began = True, now
            self._deadline = now if self._is_given_up else now + self.timeout
        if running.mark and self._started and not (self.failed or self._is_given_up):
            before, self._renewals = self._renewals, records.renewals(running.record_folder)
            if self._renewals > before:
                self._deadline = now + self.timeout
        endings = [_ends_the_job(record) for record in ranks.values()]
        if not self.failed and (all if self.tolerates_deaths else any)(endings):
            grace = _GRACE_SECONDS * running.cluster.slowdown
            self.failed, self._deadline = True, min(self._deadline, now + grace)
        in_trouble = self.failed or any("fault" in record.events for record in ranks.values())
        if in_trouble and not self._asked_storage:
            # Files that the ranks have mapped and unlinked are gone once the ranks are.
            self._asked_storage, self.full_storage = True, running.cluster.full_storage()
        self.faults.attend(ranks)
        if running.mark:
            self._attend_to_the_script(ranks)
        if self._started and not self.failed and self._is_deadlocked():
            self.give_up()
        if self.restart and self._started:
            self.restart.on_tick(now - self._began)
        # The time that we hold ranks is not theirs.
        held = self._clock() - now
        self._began += held
        self._deadline += held
        self.limit = running.cluster.limit_reached(thorough=False)
        self.timed_out = not self.limit and now + held >= self._deadline


def _ends_the_job(record: Record) -> bool:
    """A rank that skips in an orderly way leaves the others their time, in which they may fail."""
    if record.status == SKIP_STATUS and record.calls.started_mpi and not record.calls.unfinalized:
        return False
    return record.failed or "unstarted" in record.events


def _ended_cleanly(running: Running) -> bool:
    launcher = records.read_events(running.record_folder, LAUNCHER)
    return all(record.succeeded for record in [launcher, *running.events().values()])


def _space_refused(running: Running, ranks: dict[RankId, Record]) -> Limit | None:
    """Say whether a failed job asked for more space than there was, and where."""
    if running.job["launcher"]["remote_ranks"] or all(each.succeeded for each in ranks.values()):
        return None
    asked: Counter[Node] = Counter()
    for rank, record in ranks.items():
        if refused := record.calls.no_space:
            in_memory = refused.text.startswith(running.cluster.memory_folders)
            return Limit.SHARED_MEMORY if in_memory else Limit.STORAGE
        if record.calls.unmade_window:
            asked[running.rank(rank, record).node] += record.calls.unmade_window
    # An MPI wants a margin, and has segments of its own there.
    if any(size > 0.9 * node.shared_memory_size() for node, size in asked.items()):
        return Limit.SHARED_MEMORY
    return None


def _let_the_launcher_end_it(running: Running) -> None:
    """Ask the launcher to end the job, since it alone can reach ranks on other machines."""
    if running.mark:
        records.mark(running.record_folder, records.RELEASED)
    running.cluster.head.signal(running.root, signal.SIGTERM)
    deadline = time.monotonic() + _REMOTE_END_SECONDS
    while not _launcher_has_ended(running) and time.monotonic() < deadline:
        time.sleep(_LONGEST_NAP)


def _launcher_has_ended(running: Running) -> bool:
    events = records.read_events(running.record_folder, LAUNCHER).events
    if running.mark:  # a script gets the launcher's output, and must get all of it
        return "drained" in events
    return bool(events.keys() & {"exit", "signal", "unstarted"})


def _read(running: Running) -> tuple[Record, dict[RankId, Record]]:
    record_folder = running.record_folder
    ranks = {
        rank: records.read_record(record_folder, name) for rank, name in running.names().items()
    }
    return records.read_record(record_folder, LAUNCHER), ranks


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
