"""Judges each launch of a script as it ends, and keeps what the script's report needs of it."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from matrix.core.protocol.diagnosis import Cause, Checked, Diagnosis, Verdict, merged
from matrix.core.protocol.job import NO_CHECKS, Job
from matrix.core.protocol.messages import LaunchReport, ProcessOutput, Report
from matrix.core.text import with_detail
from matrix.runner.judge import messages
from matrix.runner.judge.compiler_output import first_error_in
from matrix.runner.judge.judge import apply_findings, judge, pass_warnings, report_of, shortened
from matrix.runner.judge.script import JunitCase, line_for_the_script, may_be_expected
from matrix.runner.launch.instrument import Instrument
from matrix.runner.launch.launch import Launch
from matrix.runner.launch.records import Output, Record
from matrix.runner.launch.running import RankId
from matrix.runner.scripts.attempts import Compiles
from matrix.runner.scripts.following import ScriptLaunch
from matrix.runner.scripts.mailbox import Announcement

_THE_RANK = RankId(0, 0)
_FAILED_LAUNCHES_IN_THE_LOG = 10
_BLANKED_LINES = re.compile(r"^ +\n", re.MULTILINE)


def judge_launch(
    ended: ScriptLaunch, script_said: Callable[[], Output], job: Job, compiles: Compiles
) -> Diagnosis:
    machine = job["script"]["machine"]
    if ended.launch is None or "refusal" in ended.announcement:
        return replace(_never_began(ended, script_said()), launch=ended.number)
    if ended.announcement.get("is_singleton"):
        diagnosis = _judge_singleton(ended.launch, script_said, job)
    else:
        diagnosis = judge(without_echo(ended.launch), job["patterns"], NO_CHECKS, job["library"])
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
    if misplaced := _misplaced(ended.launch, ended.announcement.get("hosts", [])):
        diagnosis = Diagnosis(Cause.SETUP, misplaced)
    return replace(diagnosis, launch=ended.number)


def _misplaced(launch: Launch, hosts: list[str]) -> str:
    for number, host in enumerate(hosts):
        started = launch.ranks[RankId(0, number)].events.get("started")
        if started and started.text != host:
            return f"the launcher put rank {number} on {started.text}, and not on {host}"
    return ""


def without_echo(launch: Launch) -> Launch:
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
    diagnosis = judge(launch, job["patterns"], NO_CHECKS, job["library"])
    # The script may have sent the MPI's own account of an error elsewhere.
    leaving = record.calls.leaving
    if diagnosis.kind is Cause.EXIT_STATUS and leaving and leaving.text == "mpi":
        failure = f"the library ended the process with status {diagnosis.status}"
        return Diagnosis(Cause.MPI_ERROR, failure, rank=0)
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
        diagnosis = judge_launch(ended, self._said, self._job, self._compiles)
        judged = JudgedLaunch(announcement, Report(diagnosis))
        if launch:
            report = self._report_of(ended, launch, diagnosis)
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
            replace(case, text=case.text + lines[case.name])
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
        report = report_of(without_echo(launch), replace(diagnosis, launch=ended.number))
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
