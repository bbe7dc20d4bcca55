"""Follows a running command, and each launch that it makes, until all have ended."""

import os
import shlex
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from matrix.core.protocol.diagnosis import Limit
from matrix.core.protocol.job import Job, Script, Workload
from matrix.runner.launch import records
from matrix.runner.launch.instrument import Instrument
from matrix.runner.launch.launch import Launch, Watch, collect
from matrix.runner.launch.records import Record
from matrix.runner.launch.running import Running
from matrix.runner.nodes.cluster import Cluster
from matrix.runner.scripts import mailbox
from matrix.runner.scripts.mailbox import Announcement, Circumstances, ScriptContext

COMMAND = "launcher"  # the watcher's name for a process that is no rank
_LOOK_EVERY = 0.03
# Asking a guest slows it down.
_ASK_EVERY = 1.0
_LINGER_SECONDS = 2


@dataclass(frozen=True)
class ScriptLaunch:
    number: int
    announcement: Announcement
    launch: Launch | None  # None if it could not begin


class Follower:
    """Keeps a watch for each launch that runs. One thread serves them all in turn."""

    def __init__(
        self,
        job: Job,
        context: ScriptContext,
        cluster: Cluster,
        instrument: Instrument | None,
        record_folder: Path,  # the command's own
        may_launch: Callable[[list[str]], bool],  # for the words of a process in the background
        list_sources: Callable[[], list[str]],
        on_ended: Callable[[ScriptLaunch], str | None],  # returns the script's line; None ends it
    ) -> None:
        self._job, self._context, self._cluster, self._clock = job, context, cluster, cluster.clock
        self._instrument, self._record_folder = instrument, record_folder
        self._may_launch, self._list_sources, self._on_ended = may_launch, list_sources, on_ended
        self._folder = Path(context["launches"])
        self._seen: set[str] = set()
        self._watches: dict[int, tuple[Announcement, Watch]] = {}
        self._next_asking = self._next_listing = self._ended_at = 0.0
        self.limit: Limit | None = None
        self.is_stopped = False  # by its owner, between two launches
        self.left_running = ""  # what we gave up waiting for, though it might have launched

    @property
    def launches_begun(self) -> int:
        return len(os.listdir(self._folder))

    def follow(self) -> Record:
        """Return the command's record. Launches that it left in the background are waited for."""
        deadline = self._clock() + self._context["script"]["timeout"]
        last_look = self._clock()
        while not self.limit and not self.is_stopped:
            has_ended = self._has_ended()
            self._take_new_launches()
            if has_ended and not self._watches:
                break
            self._extend_singleton_deadlines(self._clock() - last_look)
            last_look = self._clock()
            self._look()
            if self._clock() > deadline:
                self.limit = Limit.TIME
            time.sleep(_LOOK_EVERY)
        return records.read_record(self._record_folder, COMMAND)

    def _has_ended(self) -> bool:
        """What the command left in the background may be about to announce a launch."""
        if "drained" not in records.read_events(self._record_folder, COMMAND).events:
            return False
        now, slowdown = self._clock(), self._cluster.slowdown
        if self._watches or not self._ended_at:
            self._ended_at = now
        if now < self._next_listing:
            return False
        left = self._cluster.head.command_lines()
        # At first any process counts, since one that was just forked has no name of its own yet.
        if left and now - self._ended_at < _LINGER_SECONDS * slowdown:
            return False
        self._next_listing = now + _ASK_EVERY * slowdown
        awaited = next(filter(self._may_launch, left), None)
        if awaited and now - self._ended_at > self._job["workload"]["timeout"]:
            self.left_running = shlex.join(awaited)
            return True
        return awaited is None

    def _take_new_launches(self) -> None:
        for name in sorted(set(os.listdir(self._folder)) - self._seen, key=int):
            announcement = mailbox.announcement_in(self._folder / name)
            if announcement is None:
                continue
            launcher = records.read_events(self._folder / name, records.LAUNCHER).events
            if announcement["ranks"] and "started" not in launcher:
                continue
            self._seen.add(name)
            if announcement["ranks"]:
                root = launcher["started"].number
                watch = Watch(self._running(self._folder / name, announcement, root))
                self._watches[int(name)] = announcement, watch
            else:
                self._finish(ScriptLaunch(int(name), announcement, None))

    def _running(self, record_folder: Path, announcement: Announcement, root: int) -> Running:
        template = self._job["workload"]
        timeout = min(template["timeout"], announcement.get("timeout") or template["timeout"])
        group = template["groups"][0] | {"count": announcement["ranks"]}
        return Running(
            self._job,
            Workload(groups=[group], data=[], timeout=timeout, cue=None),
            self._cluster,
            root,
            [self._context["watcher"], str(record_folder)],
            record_folder,
            Path(announcement["folder"]),
            self._instrument,
            mark=f"{mailbox.MARK_VARIABLE}={record_folder}",
            list_sources=self._list_sources,
            is_singleton=announcement.get("is_singleton", False),
        )

    def _extend_singleton_deadlines(self, seconds: float) -> None:
        """Pause the timeout of singletons while an mpiexec runs. They may be waiting for it."""
        watches = self._watches.values()
        if any(not announcement.get("is_singleton") for announcement, _ in watches):
            for announcement, watch in watches:
                if announcement.get("is_singleton"):
                    watch.grant(seconds)

    def _look(self) -> None:
        cluster, asks = self._cluster, self._clock() >= self._next_asking
        if asks:
            self._next_asking = self._clock() + _ASK_EVERY * cluster.slowdown
            self.limit = self.limit or cluster.limit_reached(thorough=False)
            for node in cluster.nodes:
                node.reap_orphans()
        for number, (announcement, watch) in list(self._watches.items()):
            began = self._clock()
            is_abandoned = asks and not cluster.head.is_alive(announcement["caller"])
            if is_abandoned:
                watch.give_up()
            if watch.is_over():
                del self._watches[number]
                self._collect(number, announcement, watch)
            # While we attend to one launch, a rank of another may be waiting for us.
            for _, other in self._watches.values():
                if other is not watch:
                    other.grant(self._clock() - began)

    def _collect(self, number: int, announcement: Announcement, watch: Watch) -> None:
        launch = collect(watch)
        times = [event.time for event in launch.launcher.events.values()]
        if times and not launch.timed_out:
            launch = replace(launch, seconds=max(times) - min(times))
        if launch.limit in (Limit.MEMORY, Limit.PROCESSES):  # these are the whole node's
            self.limit = launch.limit
        self._finish(ScriptLaunch(number, announcement, launch))

    def _finish(self, ended: ScriptLaunch) -> None:
        line = self._on_ended(ended)
        if line is None:  # the script still waits, and so begins no further launch
            self.is_stopped = True
        else:
            mailbox.post_verdict(self._folder / str(ended.number), line)


# The very same launch may be a retry, and launches that differ in a number may be a sweep.
_SAME_LAUNCHES, _SAME_SECONDS = 4, 10
_LIKE_FAILURES, _LIKE_SECONDS = 20, 30


class Loops:
    def __init__(self, script: Script) -> None:
        self._is_endless, self._has_junit = script["shell"]["has_an_endless_loop"], script["junit"]
        self._first_failure: dict[int, float] = {}
        self._launches: Counter[int] = Counter()  # from the first that failed
        self._failures: Counter[int] = Counter()

    def add(self, launch: Circumstances, has_failed: bool, now: float) -> bool:
        """Count a launch that has ended, and say whether the script should be ended."""
        is_a_suites = self._has_junit or launch["starter"] in ("suite", "test")
        if is_a_suites and not (self._is_endless and launch["starter"] == "script"):
            return False
        same, like = launch["identity"], launch["likeness"]
        if self._is_endless:
            same = like
        for key in {same, like}:
            if has_failed:
                self._first_failure.setdefault(key, now)
                self._failures[key] += 1
            if key in self._first_failure:
                self._launches[key] += 1
        if self._launches[same] >= _SAME_LAUNCHES:
            return now - self._first_failure[same] >= _SAME_SECONDS
        has_lasted = now - self._first_failure.get(like, now) >= _LIKE_SECONDS
        return self._failures[like] >= _LIKE_FAILURES and has_lasted
