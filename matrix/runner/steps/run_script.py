"""Takes a script or a command from its project to its report."""

import functools
import os
import re
import time
from dataclasses import replace
from pathlib import Path

from matrix.protocol.comparison import Usage
from matrix.protocol.diagnosis import Cause, Diagnosis, Limit
from matrix.protocol.finding import Checked
from matrix.protocol.job import BINARY, Job
from matrix.protocol.reason import reason_for
from matrix.protocol.report import LaunchReport, ProcessOutput, Report
from matrix.protocol.verdict import Verdict
from matrix.runner.clusters.cluster import Cluster
from matrix.runner.judge import messages
from matrix.runner.judge.judge import doubts_about_a_pass, doubts_about_output
from matrix.runner.judge.script import (
    EndedScript,
    judge_script,
    judge_tests,
    line_for_the_script,
    may_be_expected,
)
from matrix.runner.judge.script_launch import judge_launch, without_echo
from matrix.runner.launch import records
from matrix.runner.launch.launch import Launch
from matrix.runner.launch.preloading import libraries_of, with_preloads
from matrix.runner.launch.records import OUTPUT_BYTES, Record
from matrix.runner.launch.start import write_input
from matrix.runner.launch.usage import in_all
from matrix.runner.scripts import attempts
from matrix.runner.scripts.compiles import Compiles
from matrix.runner.scripts.following import COMMAND, Follower, Following, ScriptLaunch
from matrix.runner.scripts.junit import (
    JunitCase,
    JunitError,
    OtherXmlError,
    cases_in,
    with_mesons_results,
)
from matrix.runner.scripts.loops import Loops
from matrix.runner.scripts.mailbox import Circumstances, ScriptContext, Starter
from matrix.runner.scripts.workspace import (
    ANNOUNCER,
    COMPILES,
    Workspace,
    keep_packages_importable,
    write_commands,
)
from matrix.runner.steps.check import check_launch, in_the_light_of, of_all_launches
from matrix.runner.steps.launch_report import report_of
from matrix.runner.steps.product import Printing
from matrix.runner.steps.project import archive_of
from matrix.runner.tools import TOOLS_HERE, variables_with

_FAILED_LAUNCHES_IN_THE_LOG = 10
_MESONS_JUNIT = re.compile(r"(.*meson-logs/.*)\.junit\.xml")
_BLANKED_LINES = re.compile(r"^ +\n", re.MULTILINE)


class ScriptRun:
    """A script run is one run of a job's command, with the launches that it has made so far."""

    def __init__(
        self, job: Job, folders: dict[str, Path], cluster: Cluster, noise: set[str]
    ) -> None:
        """`folders` has the folder of each compiled program, by its key."""
        self._job, self._script, self._folders, self._cluster = job, job["script"], folders, cluster
        self._kept = cluster.new_folder("records")
        self._home = cluster.new_folder("mpi")
        self.workspace = Workspace(cluster)
        self._launches: dict[int, LaunchReport] = {}
        self._load_sensitive: set[int] = set()
        self._outputs: list[ProcessOutput] = []
        self._logged = 0
        self._warnings: dict[str, None] = {}
        self._doubts: list[str] = []  # these are shown with a pass only
        self._used_mpi = self._ran_own_program = self._has_a_singleton = False
        self._complaints: set[str] = set()
        self._starters: dict[int, tuple[Starter, bool]] = {}  # with whether that ended its launch
        self._compiles = Compiles(self._home / COMPILES)
        self._loops = Loops(
            self._script["shell"]["has_an_endless_loop"], bool(self._script["junit"])
        )
        self._unstarted = self._kept / "unstarted"
        self._printing = Printing(job, cluster)
        self._usages: list[Usage] = []
        self._noise = noise
        self._checked: dict[int, Checked] = {}

    def report(self) -> Report:
        cluster, context = self._cluster, self._context()
        self.workspace.unpack(archive_of(self._job["tree"], cluster.root))
        if self._script["junit"]:  # a file that came with the project is of some other run
            self.workspace.remove_junit(self._script["junit"])
        cluster.limit_reached()  # forget what happened before this run
        began = time.monotonic()
        self._start(context)
        mentions = functools.cache(self.workspace.mentions_a_launcher)
        follower = self._follower = Follower(
            Following(
                self._job,
                context,
                cluster,
                self._kept,
                lambda words: attempts.may_launch(words, self._script, mentions),
                self.workspace.source_names,
                self._on_ended,
            )
        )
        command = follower.follow()
        seconds = time.monotonic() - began
        limit = follower.limit or cluster.limit_reached()
        if command.status != 0:
            limit = limit or cluster.full_storage()
        cluster.sweep()
        if command.status != 0 and not limit:
            cluster.check()
        report = self._conclude(command, limit, seconds)
        self._printing.add_command(command.output)
        since = self._printing.began or 0
        return self._printing.with_product(report, self.workspace.folder, since=since)

    def _context(self) -> ScriptContext:
        job, folders = self._job, self._folders
        (group,) = job["workload"]["groups"]
        of_ranks = libraries_of(group["preloads"], folders)
        of_the_script = libraries_of(self._script["preloads"], folders)
        starts = tuple(self._script["tuning"]["foreign"])
        of_the_image = {k: v for k, v in os.environ.items() if k.startswith(starts)}
        return ScriptContext(
            script=self._script,
            launches=str(self._cluster.new_folder("launches")),
            watcher=str(folders[job["watcher"]["key"]] / BINARY),
            rank_variables=job["launcher"]["rank_variables"],
            ranks=group["count"],
            rank_prefix=group["start"],
            variables=group["variables"],
            given=of_the_image | job["environment"] | self._script["variables"],
            on_crash="nothing" if job["launcher"]["remote_ranks"] else group["on_crash"],
            native_preloads=of_the_script if group["starter"] else of_ranks,
            foreign_preloads=of_ranks if group["starter"] else [],
            checker=job.get("checker", ""),
        )

    def _start(self, context: ScriptContext) -> None:
        job, script, home = self._job, self._script, self._home
        variables = variables_with(job["environment"], job["path"])
        write_commands(home, context, variables["PATH"])
        variables["PATH"] = f"{home}/bin:{variables['PATH']}:{TOOLS_HERE}"
        own = script["variables"] | {
            "MPI_HOME": str(home),  # where CMake looks first
            "MPI_MATRIX_RANKS": str(context["ranks"]),
            "MPI_MATRIX_ANNOUNCER": str(home / ANNOUNCER),
            "MPI_MATRIX_WATCHER": context["watcher"],
            "MPI_MATRIX_RANK_VARIABLES": ",".join(context["rank_variables"]),
        }
        own |= attempts.variables_for_noting(self._unstarted)
        own |= keep_packages_importable(home, own.get("PYTHONPATH", ""))
        if script["junit"]:  # so that a failed test's output, which names its launch, is there
            logging = "-o junit_logging=all -o junit_log_passing_tests=false"
            own["PYTEST_ADDOPTS"] = f"{logging} {own.get('PYTEST_ADDOPTS', '')}"
        native = libraries_of(script["preloads"], self._folders)
        own = with_preloads(own, variables, native, context["foreign_preloads"])
        stdin = write_input(job["workload"], self._cluster)
        command = ["bash", "-c", script["command"]]
        records.write_command(
            self._kept, COMMAND, command, own, OUTPUT_BYTES, stdin=stdin, passes_on=True
        )
        watch = [context["watcher"], str(self._kept), COMMAND]
        self._cluster.head.start(watch, variables, str(self.workspace.folder))

    def _on_ended(self, ended: ScriptLaunch) -> str:
        announcement, launch, number = ended.announcement, ended.launch, ended.number
        said = functools.partial(records.read_output, self._kept, COMMAND)
        diagnosis = judge_launch(ended, said, self._job, self._compiles)
        if launch and "checker" in self._job:
            diagnosis = self._check(ended, launch, diagnosis)
        report = report_of(without_echo(launch), diagnosis) if launch else Report(diagnosis)
        self._launches[number] = LaunchReport(
            announcement["command"], announcement["typed"], diagnosis, report.seconds, report.stacks
        )
        if launch:
            self._printing.add(launch, f" of launch {number}")
            self._usages.append(report.usage)
            self._take_note_of(number, announcement["circumstances"], launch, diagnosis)
        if report.load_sensitive:
            self._load_sensitive.add(number)
        self._has_a_singleton |= announcement.get("is_alone", False)
        circumstances, has_failed = announcement["circumstances"], diagnosis.verdict.is_failure
        if self._loops.add(circumstances, has_failed, self._cluster.clock()):
            self._follower.is_stopped = True
            self._warnings["the script was ended, since it kept repeating a failed launch"] = None
        if diagnosis.verdict is not Verdict.PASS and not announcement.get("is_alone"):
            self._log(number, report)
        self._warnings |= dict.fromkeys(announcement.get("notes", []))
        return line_for_the_script(number, diagnosis)

    def _take_note_of(
        self, number: int, circumstances: Circumstances, launch: Launch, diagnosis: Diagnosis
    ) -> None:
        self._used_mpi |= launch.used_mpi
        self._ran_own_program |= circumstances["runs_own_program"]
        self._starters[number] = circumstances["starter"], launch.was_ended_by_its_caller
        for record in launch.ranks.values():
            self._complaints.update(messages.wrong_lines(record.output.text))
        if diagnosis.verdict is Verdict.PASS and not self._doubts:
            self._doubts = doubts_about_a_pass(launch, self._job["patterns"], self._job["checks"])

    def _check(self, ended: ScriptLaunch, launch: Launch, diagnosis: Diagnosis) -> Diagnosis:
        checked = check_launch(self._job, launch, self._noise)
        assert checked
        if ended.announcement.get("is_alone"):
            checked = Checked(checked.checker, inactive="it was started with no launcher")
        self._checked[ended.number] = checked
        # A launch that is not checked, such as one of `hostname`, is no fault of the cell.
        diagnosis = in_the_light_of(replace(checked, inactive=""), diagnosis)
        return replace(diagnosis, launch=ended.number)

    def _log(self, number: int, report: Report) -> None:
        """Keep apart what each process of a failed launch printed, which the script mixes."""
        self._logged += 1
        if self._logged <= _FAILED_LAUNCHES_IN_THE_LOG:
            for each in report.outputs:
                name, text = f"{each.name} of launch {number}", _BLANKED_LINES.sub("", each.output)
                self._outputs.append(replace(each, name=name, output=text))

    def _conclude(self, command: Record, limit: Limit | None, seconds: float) -> Report:
        job = self._job
        launches = {number: each.diagnosis for number, each in self._launches.items()}
        cases, junit_fault = self._cases()
        ended = EndedScript(
            command,
            launches,
            judge_tests(cases, launches, job["patterns"]),
            junit_fault,
            self._excused(cases),
            self._unfinished(command, limit),
            tested_nothing=self._ran_own_program and not self._used_mpi,
            ranks_complaints=frozenset(self._complaints),
        )
        diagnosis = judge_script(ended, job["patterns"], job["checks"])
        checked = of_all_launches(job["checker"], self._checked) if "checker" in job else None
        if diagnosis.verdict is Verdict.PASS:
            diagnosis = in_the_light_of(checked, diagnosis)
        telling = self._launches.get(diagnosis.launch)
        return Report(
            diagnosis,
            outputs=(command.as_output("the command"), *self._outputs),
            seconds=round(seconds, 3),
            stacks=telling.stacks if telling else "",
            load_sensitive=limit is Limit.MEMORY or bool(self._load_sensitive and telling),
            warnings=(*self._warnings, *self._remarks(ended, diagnosis)),
            launches=tuple(map(self._launch_numbered, range(1, max(launches, default=0) + 1))),
            tests=ended.tests,
            usage=in_all(self._usages),
            checked=checked,
        )

    def _excused(self, cases: list[JunitCase]) -> frozenset[int]:
        return frozenset(
            number
            for number, (starter, was_ended) in self._starters.items()
            for launch in [self._launches[number]]
            if cases
            and launch.diagnosis.verdict.is_failure
            and may_be_expected(launch, starter, was_ended, cases)
        )

    def _unfinished(self, command: Record, limit: Limit | None) -> Diagnosis | None:
        if limit is Limit.TIME:
            advice = f"its limit is {self._script['timeout']:g} s; raise --command-timeout"
            return Diagnosis(Cause.LIMIT, advice, limit=limit)
        if limit:
            return Diagnosis(Cause.LIMIT, limit=limit)
        if left := self._follower.left_running:
            failure = f"we ended `{left[:120]}`, which was left in the background and might launch"
            return Diagnosis(Cause.SETUP, f"{failure}; let the script wait for it, or end it")
        said = command.output.text
        return attempts.launch_never_started(self._script, self._unstarted, said, self._compiles)

    def _launch_numbered(self, number: int) -> LaunchReport:
        cut_off = Diagnosis(Cause.SETUP, "it was cut off", launch=number)
        return self._launches.get(number) or LaunchReport("", "", cut_off)

    def _cases(self) -> tuple[list[JunitCase], str]:
        """Return the JUnit cases, and the reason if some or all of them could not be read."""
        glob = self._script["junit"]
        if not glob:
            return [], ""
        files, cases = self.workspace.fetch(glob), []
        fault = "" if files else f"the command wrote no file that matches {glob}"
        for name, file in files.items():
            try:
                found = cases_in(file)
                if meson := _MESONS_JUNIT.fullmatch(name):
                    for log in self.workspace.fetch(f"{meson[1]}.json").values():
                        found = with_mesons_results(found, log)
                cases += found
            except OtherXmlError:
                continue
            except JunitError as error:
                fault = f"{name} {error}"
        if not cases and not fault:
            fault = f"there is no test in the files that match {glob}"
        return cases, fault

    def _remarks(self, ended: EndedScript, diagnosis: Diagnosis) -> list[str]:
        job = self._job
        if diagnosis.verdict.is_failure and self._launches:
            remarks = [ended.junit_fault] if ended.junit_fault else []
            if ended.tests and diagnosis.launch and not diagnosis.test:
                remarks.append(f"launch {diagnosis.launch} decides, since no test answers for it")
            return [*remarks, reason_for(ended.unfinished)] if ended.unfinished else remarks
        if diagnosis.verdict is not Verdict.PASS:
            return []
        remarks = list(self._doubts)
        if not self._used_mpi:
            remarks.append("no rank called MPI_Init, so only the launcher was tested")
        elif not remarks and not ended.tests and self._has_a_singleton:
            remarks += doubts_about_output([ended.command], job["patterns"], job["checks"])
        for number in sorted(ended.excused):
            if (verdict := ended.launches[number].verdict) in (Verdict.HANG, Verdict.CRASH):
                return [*remarks, f"every test passed, though launch {number} gave `{verdict}`"]
        return remarks
