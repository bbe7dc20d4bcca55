"""Follows a running script, and judges each launch that it makes as that ends."""

import itertools
import os
import re
import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from matrix.core.protocol.diagnosis import Cause, Checked, Diagnosis, Limit, Verdict, merged
from matrix.core.protocol.job import NO_CHECKS, Job, Script, Workload
from matrix.core.protocol.messages import LaunchReport, ProcessOutput, Report
from matrix.core.text import plural, with_detail
from matrix.runner.judge import messages
from matrix.runner.judge.judge import apply_findings, judge, pass_warnings, report_of, shortened
from matrix.runner.judge.messages import first_error_in
from matrix.runner.judge.script import JunitCase, line_for_the_script, may_be_expected
from matrix.runner.launch import records
from matrix.runner.launch.instrument import Instrument
from matrix.runner.launch.launch import Launch, Watch, collect
from matrix.runner.launch.records import Output, Record
from matrix.runner.launch.running import RankId, Running
from matrix.runner.nodes.cluster import Cluster
from matrix.runner.scripts import mailbox
from matrix.runner.scripts.attempts import Compiles
from matrix.runner.scripts.mailbox import Announcement, Circumstances, ScriptContext

COMMAND = "launcher"  # the watcher's name for a process that is no rank
_LOOK_EVERY = 0.03
# Asking a guest slows it down.
_ASK_EVERY = 1.0
_LINGER_SECONDS = 2

# The very same launch may be a retry, and launches that differ in a number may be a sweep.
_SAME_LAUNCHES, _SAME_SECONDS = 4, 10
_LIKE_FAILURES, _LIKE_SECONDS = 20, 30
_THE_RANK = RankId(0, 0)
_FAILED_LAUNCHES_IN_THE_LOG = 10
_BLANKED_LINES = re.compile(r"^ +\n", re.MULTILINE)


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
        # The watcher is about to become a launcher.
        beginning = (e for e in left if e[0] == self._context["watcher"] and e[-1] == "launch")
        awaited = next(itertools.chain(beginning, filter(self._may_launch, left)), None)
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
        workload = Workload(groups=[group], data=[], timeout=timeout, cue=None)
        if "flag_tests" in announcement:
            workload["flag_tests"] = announcement["flag_tests"]
        return Running(
            self._job,
            workload,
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


def _judge_launch(
    ended: ScriptLaunch, script_said: Callable[[], Output], job: Job, compiles: Compiles
) -> Diagnosis:
    machine = job["script"]["machine"]
    if ended.launch is None or "refusal" in ended.announcement:
        return replace(_never_began(ended, script_said()), launch=ended.number)
    if ended.announcement.get("is_singleton"):
        diagnosis = _judge_singleton(ended.launch, script_said, job)
    else:
        diagnosis = judge(_without_echo(ended.launch), job["patterns"], NO_CHECKS, job["library"])
        if diagnosis.message_lost:  # a script's launch cannot be tried again, as a program's is
            diagnosis = _blamed_on_the_library(diagnosis, ended.launch)
    for rank, record in ended.launch.ranks.items():
        if machine and record.calls.machine not in ("", machine):
            failure = f"{rank} is a program for {record.calls.machine}, and not for {machine}"
            diagnosis = Diagnosis(Cause.SETUP, f"{failure}; the script must compile what it runs")
            break
        if part := _left_over(record, compiles):
            failure = f"it ran an old `{os.path.basename(part)}`, whose latest compile failed"
            failure = with_detail(failure, first_error_in(script_said().text))
            diagnosis = Diagnosis(Cause.COMPILE_ERROR, shortened(failure))
            break
    misplaced = _misplaced(ended.launch, ended.announcement)
    if misplaced and not ended.announcement.get("keeps_its_layout"):
        diagnosis = Diagnosis(Cause.SETUP, misplaced)
    return replace(diagnosis, launch=ended.number)


def _misplaced(launch: Launch, announcement: Announcement) -> str:
    ranks = sum(not rank.spawn for rank in launch.ranks)
    if ranks != announcement["ranks"]:
        return f"the launcher started {plural(ranks, 'rank')}, and not {announcement['ranks']}"
    for number, host in enumerate(announcement.get("hosts", [])):
        started = launch.ranks[RankId(0, number)].events.get("started")
        if started and started.text != host:
            return f"the launcher put rank {number} on {started.text}, and not on {host}"
    return ""


def _without_echo(launch: Launch) -> Launch:
    """Blank the ranks' lines in the launcher's output, which then has only the launcher's own."""
    theirs = {line for rank in launch.ranks.values() for line in rank.output.text.split("\n")}
    output = launch.launcher.output
    # Positions stay, since they tell when each piece was printed.
    lines = [" " * len(line) if line in theirs else line for line in output.text.split("\n")]
    launcher = replace(launch.launcher, output=replace(output, text="\n".join(lines)))
    return replace(launch, launcher=launcher)


def _left_over(record: Record, compiles: Compiles) -> str:
    seen = record.calls.executable
    return compiles.failed_part(seen.text, seen.number / 1000, seen.time) if seen else ""


def _never_began(ended: ScriptLaunch, script_said: Output) -> Diagnosis:
    refusal = ended.announcement["refusal"]
    cause, message = Cause(refusal["cause"]), refusal["message"]
    if cause is Cause.COMPILE_ERROR:
        message = shortened(with_detail(message, first_error_in(script_said.text)))
    layout, missing = tuple(refusal.get("layout", ())), tuple(refusal.get("missing", ()))
    return Diagnosis(cause, message, missing=missing, layout=layout)


def _judge_singleton(launch: Launch, script_said: Callable[[], Output], job: Job) -> Diagnosis:
    """No watcher holds such a process's output, so what the script printed meanwhile stands in."""
    record = launch.ranks[_THE_RANK]
    # Nothing but the script, or a suite in it, is there to end it from outside.
    is_ended = record.failed and record.may_have_been_ended
    if is_ended and not launch.limit:
        return Diagnosis(Cause.TIMEOUT, timeout=round(launch.seconds, 1))
    if not record.succeeded:
        record = replace(record, output=script_said().since(record.events["started"].time))
    launch = replace(launch, ranks=launch.ranks | {_THE_RANK: record})
    # The script may have sent the MPI's own account of an error elsewhere.
    return _blamed_on_the_library(judge(launch, job["patterns"], NO_CHECKS, job["library"]), launch)


def _blamed_on_the_library(diagnosis: Diagnosis, launch: Launch) -> Diagnosis:
    """Return an `error` for a rank's exit status, if the observer saw that the MPI made it exit."""
    record = launch.ranks.get(RankId(diagnosis.spawn, diagnosis.rank or 0))
    leaving = record.calls.leaving if record else None
    if diagnosis.kind is Cause.EXIT_STATUS and leaving and leaving.text == "mpi":
        failure = f"the library ended the process with status {diagnosis.status}"
        return Diagnosis(Cause.MPI_ERROR, failure, rank=diagnosis.rank, spawn=diagnosis.spawn)
    return diagnosis


@dataclass(frozen=True)
class JudgedLaunch:
    announcement: Announcement
    report: Report  # with its checker's account, and with doubts about a pass as its warnings
    used_mpi: bool = False
    was_ended_by_its_caller: bool = False

    @property
    def summary(self) -> LaunchReport:
        lines, report = self.announcement, self.report
        return LaunchReport(
            lines["command"], lines["typed"], report.diagnosis, report.seconds, report.stacks
        )


class Ledger:
    def __init__(
        self,
        job: Job,
        compiles: Compiles,
        instrument: Instrument | None,
        said: Callable[[], Output],
    ) -> None:
        """`said` gives what the script has printed so far."""
        self._job, self._compiles, self._said = job, compiles, said
        self._instrument = instrument
        self.files: dict[str, bytes] = {}  # that the instrument returned
        self.launches: dict[int, JudgedLaunch] = {}
        self.outputs: list[ProcessOutput] = []  # of failed launches, which the script mixes up
        self.complaints: set[str] = set()  # the ranks' `WRONG:` lines
        self._logged = 0

    def add(self, ended: ScriptLaunch) -> Diagnosis:
        announcement, launch = ended.announcement, ended.launch
        diagnosis = _judge_launch(ended, self._said, self._job, self._compiles)
        judged = JudgedLaunch(announcement, Report(diagnosis))
        if launch:
            report = self._report_of(ended, launch, diagnosis)
            if announcement.get("keeps_its_layout") and (odd := _misplaced(launch, announcement)):
                announcement.setdefault("notes", []).append(
                    f"by its own reading of the line, {odd}"
                )
            if report.verdict is not Verdict.PASS and not announcement.get("is_singleton"):
                self._log(ended.number, report)
            for record in launch.ranks.values():
                self.complaints.update(messages.wrong_lines(record.output.text))
            report = replace(report, outputs=())
            judged = JudgedLaunch(
                announcement, report, launch.used_mpi, launch.was_ended_by_its_caller
            )
        self.launches[ended.number] = judged
        return judged.report.diagnosis

    @property
    def used_mpi(self) -> bool:
        return any(each.used_mpi for each in self.launches.values())

    @property
    def tested_nothing(self) -> bool:
        circumstances = (each.announcement["circumstances"] for each in self.launches.values())
        return not self.used_mpi and any(each["runs_own_program"] for each in circumstances)

    def summaries(self, count: int) -> tuple[LaunchReport, ...]:
        """Return one for each of the launches that began, whether or not it came to an end."""
        return tuple(
            self.launches[number].summary
            if number in self.launches
            else LaunchReport("", "", Diagnosis(Cause.SETUP, "it was cut off", launch=number))
            for number in range(1, count + 1)
        )

    def excused(self, cases: list[JunitCase]) -> frozenset[int]:
        """Return the numbers of the failed launches that a test answers for."""
        starters = {n: e.announcement["circumstances"]["starter"] for n, e in self.launches.items()}
        # A program that makes more launches than there are tests makes some of them outside tests.
        if list(starters.values()).count("program") > len(cases):
            starters = {n: "script" if each == "program" else each for n, each in starters.items()}
        return frozenset(
            number
            for number, each in self.launches.items()
            if cases
            and each.report.verdict.is_failure
            and may_be_expected(each.summary, starters[number], each.was_ended_by_its_caller, cases)
        )

    def with_their_launches(self, cases: list[JunitCase]) -> list[JunitCase]:
        """Name its launches in each failed pytest test, which may have thrown their output away."""
        lines: defaultdict[str, str] = defaultdict(str)
        for number, each in sorted(self.launches.items()):
            line = line_for_the_script(number, each.report.diagnosis)
            lines[each.announcement["circumstances"]["test"]] += f"\n{line}"
        return [
            replace(case, text=case.text + lines[mailbox.junit_name(case.nodeid) or case.name])
            if case.name and case.outcome == "failed"
            else case
            for case in cases
        ]

    @property
    def launching_processes(self) -> set[int]:
        each_ones = (
            each.announcement["circumstances"]["processes"] for each in self.launches.values()
        )
        return {pid for processes in each_ones for pid in processes}

    def _report_of(self, ended: ScriptLaunch, launch: Launch, diagnosis: Diagnosis) -> Report:
        job, checked = self._job, None
        if self._instrument and launch.for_the_instrument:
            checked, files = self._instrument.read(launch.for_the_instrument)
            self.files |= {f"launch-{ended.number}/{name}": each for name, each in files.items()}
            if ended.announcement.get("is_singleton"):
                checked = Checked(checked.checker, inactive="it was started with no launcher")
            # A launch that is not checked, such as one of `hostname`, is no fault of the cell.
            diagnosis = apply_findings(diagnosis, replace(checked, inactive=""), self._instrument)
        report = report_of(_without_echo(launch), replace(diagnosis, launch=ended.number))
        if report.verdict is Verdict.PASS:
            doubts = pass_warnings(launch, job["patterns"], job["checks"])
            report = replace(report, warnings=tuple(doubts))
        return replace(report, checked=checked)

    def _log(self, number: int, report: Report) -> None:
        self._logged += 1
        if self._logged <= _FAILED_LAUNCHES_IN_THE_LOG:
            for each in report.outputs:
                name, text = f"{each.name} of launch {number}", _BLANKED_LINES.sub("", each.output)
                self.outputs.append(replace(each, name=name, output=text))


def of_all_launches(checker: str, launches: Mapping[int, Checked]) -> Checked:
    """Join the accounts of a script's launches, which are given by their numbers."""
    findings = merged(finding for each in launches.values() for finding in each.findings)
    not_checked = [phrase for each in launches.values() for phrase in each.not_checked]
    unseen = {number: each.inactive for number, each in sorted(launches.items()) if each.inactive}
    if len(unseen) == len(launches):
        return Checked(checker, findings, inactive=next(iter(unseen.values()), "nothing ran"))
    for reason in dict.fromkeys(unseen.values()):
        numbers = ", ".join(str(number) for number in unseen if unseen[number] == reason)
        not_checked.append(f"the launches numbered {numbers}: {reason}")
    return Checked(checker, findings, tuple(dict.fromkeys(not_checked)))
