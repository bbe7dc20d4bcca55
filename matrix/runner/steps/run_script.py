"""Takes a script or a command from its project to its report."""

import re
import time
from dataclasses import replace
from pathlib import Path

from matrix.protocol.comparison import Usage
from matrix.protocol.diagnosis import Cause, Diagnosis, Limit
from matrix.protocol.finding import Checked
from matrix.protocol.job import BINARY, Job
from matrix.protocol.report import LaunchReport, ProcessOutput, Report, SuiteTestReport
from matrix.protocol.verdict import Verdict
from matrix.runner.clusters.cluster import Cluster
from matrix.runner.judge.script import EndedScript, judge_script, judge_tests, line_for_the_script
from matrix.runner.judge.script_launch import judge_launch, without_echo
from matrix.runner.launch import records
from matrix.runner.launch.launch import Launch
from matrix.runner.launch.preloading import libraries_of, with_preloads
from matrix.runner.launch.records import OUTPUT_BYTES, Output, Record
from matrix.runner.launch.usage import in_all
from matrix.runner.scripts.following import COMMAND, Follower, Following, ScriptLaunch
from matrix.runner.scripts.junit import JunitError, OtherXmlError, cases_in
from matrix.runner.scripts.mailbox import ScriptContext
from matrix.runner.scripts.workspace import (
    ANNOUNCER,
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
        self._started_mpi = False
        self._printing = Printing(job, cluster)
        self._usages: list[Usage] = []
        self._noise = noise
        self._checked: dict[int, Checked] = {}

    def report(self) -> Report:
        cluster, context = self._cluster, self._context()
        self.workspace.unpack(archive_of(self._script, cluster))
        if self._script["junit"]:  # a file that came with the project is of some other run
            self.workspace.remove_junit(self._script["junit"])
        cluster.limit_reached()  # forget what happened before this run
        began = time.monotonic()
        self._start(context)
        list_sources = self.workspace.source_names
        follower = Follower(
            Following(
                self._job, context, cluster, self._kept, self._home, list_sources, self._on_ended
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
        return ScriptContext(
            script=self._script,
            launches=str(self._cluster.new_folder("launches")),
            watcher=str(folders[job["watcher"]["key"]] / BINARY),
            rank_variables=job["launcher"]["rank_variables"],
            ranks=group["count"],
            rank_prefix=group["start"],
            variables=group["variables"],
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
        own |= keep_packages_importable(home, own.get("PYTHONPATH", ""))
        if script["junit"]:  # so that a failed test's output, which names its launch, is there
            logging = "-o junit_logging=all -o junit_log_passing_tests=false"
            own["PYTEST_ADDOPTS"] = f"{logging} {own.get('PYTEST_ADDOPTS', '')}"
        native = libraries_of(script["preloads"], self._folders)
        own = with_preloads(own, variables, native, context["foreign_preloads"])
        stdin = "/dev/null"
        if "stdin" in job["workload"]:
            program = job["workload"]["groups"][0]["program"]
            stdin = str(self._folders[program["key"]] / job["workload"]["stdin"])
        command = ["bash", "-c", script["command"]]
        records.write_command(
            self._kept, COMMAND, command, own, OUTPUT_BYTES, stdin=stdin, passes_on=True
        )
        watch = [context["watcher"], str(self._kept), COMMAND]
        self._cluster.head.start(watch, variables, str(self.workspace.folder))

    def _on_ended(self, ended: ScriptLaunch) -> str:
        announcement, launch, number = ended.announcement, ended.launch, ended.number
        said = Output() if launch and launch.is_clean else records.read_output(self._kept, COMMAND)
        diagnosis = judge_launch(ended, said, self._job)
        if launch and "checker" in self._job:
            diagnosis = self._check(ended, launch, diagnosis)
        report = report_of(without_echo(launch), diagnosis) if launch else Report(diagnosis)
        self._launches[number] = LaunchReport(
            announcement["command"], announcement["typed"], diagnosis, report.seconds, report.stacks
        )
        if launch:
            self._printing.add(launch, f" of launch {number}")
            self._usages.append(report.usage)
        if report.load_sensitive:
            self._load_sensitive.add(number)
        if launch and any(record.calls.started_mpi for record in launch.ranks.values()):
            self._started_mpi = True
        if diagnosis.verdict is not Verdict.PASS and not announcement.get("is_alone"):
            self._log(number, report)
        self._warnings |= dict.fromkeys(announcement.get("notes", []))
        return line_for_the_script(number, diagnosis)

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
        tests, junit_fault = self._tests(launches)
        if limit:
            within = f"its limit is {self._script['timeout']:g} s" if limit is Limit.TIME else ""
            diagnosis = Diagnosis(Cause.LIMIT, within, limit=limit)
        else:
            ended = EndedScript(command, launches, tests, junit_fault)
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
            warnings=(*self._warnings, *self._doubts(diagnosis, junit_fault)),
            launches=tuple(map(self._launch_numbered, range(1, max(launches, default=0) + 1))),
            tests=tests or (),
            usage=in_all(self._usages),
            checked=checked,
        )

    def _launch_numbered(self, number: int) -> LaunchReport:
        cut_off = Diagnosis(Cause.SETUP, "it was cut off", launch=number)
        return self._launches.get(number) or LaunchReport("", "", cut_off)

    def _tests(
        self, launches: dict[int, Diagnosis]
    ) -> tuple[tuple[SuiteTestReport, ...] | None, str]:
        """Return the tests, and the reason if some or all of them could not be read."""
        glob = self._script["junit"]
        if not glob:
            return None, ""
        files, cases = self.workspace.fetch(glob), []
        fault = "" if files else f"the command wrote no file that matches {glob}"
        for name, file in files.items():
            try:
                cases += cases_in(file)
            except OtherXmlError:
                continue
            except JunitError as error:
                fault = f"{name} {error}"
        if not cases and not fault:
            fault = f"there is no test in the files that match {glob}"
        return judge_tests(cases, launches, self._job["patterns"]), fault

    def _doubts(self, diagnosis: Diagnosis, junit_fault: str) -> list[str]:
        if diagnosis.verdict is not Verdict.PASS:
            is_news = junit_fault and diagnosis.verdict.is_failure and self._launches
            return [junit_fault] if is_news else []
        doubts = []
        if not self._started_mpi:
            doubts.append("no rank was seen to call MPI_Init, so it may be that nothing was tested")
        for number, launch in sorted(self._launches.items()):
            if launch.diagnosis.verdict in (Verdict.HANG, Verdict.CRASH):
                verdict = launch.diagnosis.verdict
                return [*doubts, f"every test passed, though launch {number} gave `{verdict}`"]
        return doubts
