"""Takes a script or a command from its project to its report."""

import contextlib
import functools
import json
import os
import re
import shlex
import subprocess
import time
from glob import escape
from pathlib import Path

from matrix.core.protocol.batch import NODE_FILES, SUBMIT_FOLDERS, SUBMITTERS
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Limit, Verdict
from matrix.core.protocol.job import BINARY, Batch, Job
from matrix.core.protocol.messages import Report
from matrix.core.protocol.reason import reason_for
from matrix.runner.errors import SetupError
from matrix.runner.judge.judge import apply_findings, output_warnings
from matrix.runner.judge.script import (
    EndedScript,
    JunitCase,
    JunitError,
    OtherXmlError,
    cases_in,
    judge_script,
    judge_tests,
    line_for_the_script,
    other_troubles,
    with_mesons_results,
)
from matrix.runner.judge.script_lines import ScriptLines
from matrix.runner.launch import records
from matrix.runner.launch.instrument import Instrument
from matrix.runner.launch.launch import in_all
from matrix.runner.launch.preloading import libraries_of, with_preloads
from matrix.runner.launch.records import OUTPUT_BYTES, Record
from matrix.runner.launch.running import write_input
from matrix.runner.nodes.cluster import Cluster, WorkingFolder, folder_error
from matrix.runner.scripts.attempts import Attempts, Compiles
from matrix.runner.scripts.commands import NOTES, REACH_THE_REAL, write_commands
from matrix.runner.scripts.following import (
    COMMAND,
    Follower,
    Ledger,
    Loops,
    ScriptLaunch,
    of_all_launches,
)
from matrix.runner.scripts.mailbox import ScriptContext
from matrix.runner.scripts.stand_ins import StandIns
from matrix.runner.steps.capture import OutputCollector
from matrix.runner.steps.files import archive_of
from matrix.runner.tools import START_HERE, TOOLS_HERE, variables_with, write_command, write_script

_SCRIPT_CHARACTERS = 200_000
_ANNOUNCER = "announcer"
_MESONS_JUNIT = re.compile(r"(.*meson-logs/.*)\.junit\.xml")


class ScriptRun:
    def __init__(
        self, job: Job, folders: dict[str, Path], cluster: Cluster, instrument: Instrument | None
    ) -> None:
        """`folders` has the folder of each compiled program, by its key."""
        self._job, self._script, self._folders, self._cluster = job, job["script"], folders, cluster
        self._instrument = instrument
        self._record_folder = cluster.new_folder("records")
        self._home = cluster.new_folder("mpi")
        self.working = WorkingFolder(cluster)
        self._compiles = Compiles(cluster.new_folder("compiles"))
        read = functools.cache(self._text_of)
        self._lines = ScriptLines(self._script["command"], str(self.working.path), read)
        log, mentions = self._record_folder / "unstarted", self.working.mentions_a_launcher
        self._attempts = Attempts(self._script, log, self._compiles, mentions, self._lines)
        said = functools.partial(records.read_output, self._record_folder, COMMAND)
        self._ledger = Ledger(job, self._compiles, instrument, said)
        self._loops = Loops(self._script)
        self._printing = OutputCollector(job, cluster)

    def report(self) -> Report:
        cluster, context = self._cluster, self._context()
        self.working.unpack(archive_of(self._job["tree"], cluster.root))
        if self._script["junit"]:  # a file that came with the project is of some other run
            self._remove_junit(self._script["junit"])
        cluster.limit_reached()  # forget what happened before this run
        began = time.monotonic()
        self._start(context)
        follower = Follower(
            self._job,
            context,
            cluster,
            self._instrument,
            self._record_folder,
            self._attempts.may_launch,
            self.working.source_names,
            self._on_ended,
        )
        command = follower.follow()
        seconds = time.monotonic() - began
        limit = follower.limit or cluster.limit_reached()
        if command.status != 0:
            limit = limit or cluster.full_storage()
        cluster.sweep()
        if command.status != 0 and not limit:
            cluster.check()
        report = self._report_of(command, follower, limit, seconds).with_kept(self._ledger.files)
        self._printing.add_command(command.output)
        since = self._printing.began or 0
        return self._printing.with_product(report, self.working.path, since=since)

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
        commands, note = script["commands"], self._compiles.note("$status")
        given = script["variables"] | variables
        leading_there = write_commands(home, commands, script["wrappers"], given, note)
        _write_launchers(home, context)
        variables["PATH"] = f"{home}/bin:{variables['PATH']}:{TOOLS_HERE}"
        # Job scripts count on these, and containers lack them.
        usual = {"USER": "mpi", "LOGNAME": "mpi", "TMPDIR": "/tmp"}
        own = (
            {name: value for name, value in usual.items() if name not in variables}
            | script["variables"]
            | leading_there
            | {
                "MPI_MATRIX_PROJECT": os.path.realpath(self.working.path),
                "MPI_MATRIX_RANKS": str(context["ranks"]),
                "MPI_MATRIX_ANNOUNCER": str(home / _ANNOUNCER),
                "MPI_MATRIX_WATCHER": context["watcher"],
                "MPI_MATRIX_RANK_VARIABLES": ",".join(context["rank_variables"]),
            }
        )
        own |= self._attempts.variables
        own |= _keep_packages_importable(home, own.get("PYTHONPATH", ""))
        if script["junit"]:  # so that a failed test's output, which names its launch, is there
            logging = "-o junit_logging=all -o junit_log_passing_tests=false"
            own["PYTEST_ADDOPTS"] = f"{logging} {own.get('PYTEST_ADDOPTS', '')}"
        if "batch" in script:
            own = _stand_in_for_the_scheduler(home, script["batch"], self.working.path) | own
        native = libraries_of(script["preloads"], self._folders)
        own = with_preloads(own, variables, native, context["foreign_preloads"])
        stdin = write_input(job["workload"], self._cluster)
        command = ["bash", "-c", script["command"]]
        records.write_command(
            self._record_folder, COMMAND, command, own, OUTPUT_BYTES, stdin=stdin, passes_on=True
        )
        watch = [context["watcher"], str(self._record_folder), COMMAND]
        self._cluster.head.start(watch, variables, str(self.working.path))

    def _on_ended(self, ended: ScriptLaunch) -> str | None:
        diagnosis = self._ledger.add(ended)
        if ended.launch:
            self._printing.add(ended.launch, f" of launch {ended.number}")
        circumstances, has_failed = (
            ended.announcement["circumstances"],
            diagnosis.verdict.is_failure,
        )
        if self._loops.add(circumstances, has_failed, self._cluster.clock()):
            return None
        return line_for_the_script(ended.number, diagnosis)

    def _report_of(
        self, command: Record, follower: Follower, limit: Limit | None, seconds: float
    ) -> Report:
        job, ledger = self._job, self._ledger
        reports = {number: each.report for number, each in sorted(ledger.launches.items())}
        launches = {number: each.diagnosis for number, each in reports.items()}
        cases, junit_fault = self._cases()
        ended = EndedScript(
            command,
            launches,
            judge_tests(ledger.with_their_launches(cases), launches, job["patterns"]),
            junit_fault,
            ledger.excused(cases),
            self._unfinished(command, follower, limit),
            ledger.tested_nothing,
            frozenset(ledger.complaints),
            self._compiles.last_has_failed(),
            self._lines,
        )
        diagnosis, checked = judge_script(ended, job["patterns"], job["checks"]), None
        stand_ins = StandIns(self._home / NOTES)
        diagnosis = stand_ins.review(diagnosis, command.output.text)
        if self._instrument:
            accounts = {number: each.checked for number, each in reports.items() if each.checked}
            checked = of_all_launches(self._instrument.name, accounts)
            if diagnosis.verdict is Verdict.PASS:
                diagnosis = apply_findings(diagnosis, checked, self._instrument)
        deciding = reports.get(diagnosis.launch)
        is_sensitive = bool(deciding) and any(each.load_sensitive for each in reports.values())
        notes = [note for e in ledger.launches.values() for note in e.announcement.get("notes", [])]
        notes += stand_ins.warnings(diagnosis)
        return Report(
            diagnosis,
            outputs=(command.as_output("the command"), *ledger.outputs),
            seconds=round(seconds, 3),
            stacks=deciding.stacks if deciding else "",
            load_sensitive=limit is Limit.MEMORY or is_sensitive,
            warnings=tuple(dict.fromkeys([*notes, *self._remarks(ended, diagnosis)])),
            launches=ledger.summaries(follower.launches_begun),
            tests=ended.tests,
            others=other_troubles(ended, diagnosis),
            usage=in_all([each.usage for each in reports.values()]),
            checked=checked,
        )

    def _unfinished(
        self, command: Record, follower: Follower, limit: Limit | None
    ) -> Diagnosis | None:
        if limit is Limit.TIME:
            advice = f"its limit is {self._script['timeout']:g} s; raise --command-timeout"
            return Diagnosis(Cause.LIMIT, advice, limit=limit)
        if limit:
            return Diagnosis(Cause.LIMIT, limit=limit)
        if follower.is_stopped:
            return Diagnosis(
                Cause.SETUP, "we ended the script, which kept repeating a failed launch"
            )
        if left := follower.left_running:
            failure = f"we ended `{left[:120]}`, which was left in the background and might launch"
            return Diagnosis(Cause.SETUP, f"{failure}; let the script wait for it, or end it")
        if follower.launches_begun > len(self._ledger.launches):
            return Diagnosis(Cause.SETUP, "a launch was ended before its launcher had started")
        return self._attempts.never_started(command.output.text, self._ledger.launching_processes)

    def _cases(self) -> tuple[list[JunitCase], str]:
        """Return the JUnit cases, and the reason if some or all of them could not be read."""
        glob = self._script["junit"]
        if not glob:
            return [], ""
        files, cases = self._fetch(glob), []
        fault = "" if files else f"the command wrote no file that matches {glob}"
        for name, file in files.items():
            try:
                found = cases_in(file)
                if meson := _MESONS_JUNIT.fullmatch(name):
                    for log in self._fetch(f"{meson[1]}.json").values():
                        found = with_mesons_results(found, log)
                cases += found
            except OtherXmlError:
                continue
            except JunitError as error:
                fault = f"{name} {error}"
        if not cases and not fault:
            fault = f"there is no test in the files that match {glob}"
        return cases, fault

    def _remove_junit(self, glob: str) -> None:
        """Remove the JUnit files that match. Other XML may be the project's input."""
        stale = []
        for name, copy in self._fetch(glob).items():
            with copy.open("rb") as file:
                if b"<testsuite" in file.read(4000):
                    stale.append(name)
        if fault := self.working.remove(stale):
            raise folder_error(fault)

    def _fetch(self, glob: str) -> dict[str, Path]:
        """Return copies of the files that match, by their names."""
        names, copies = self.working.matching(glob), self._cluster.new_folder("fetched")
        if fault := self.working.fetch(names, copies, follow_links=True):
            raise folder_error(fault)
        return {name: copies / name for name in names}

    def _text_of(self, name: str) -> str:
        """Return the file with this last name that lies nearest the top, or nothing."""
        with contextlib.suppress(SetupError):  # the script may have removed the folder
            for path in sorted(self.working.matching(f"**/{escape(name)}"), key=len)[:1]:
                for copy in self._fetch(escape(path)).values():
                    with copy.open(errors="replace") as file:
                        return file.read(_SCRIPT_CHARACTERS)
        return ""

    def _remarks(self, ended: EndedScript, diagnosis: Diagnosis) -> list[str]:
        job = self._job
        if diagnosis.verdict.is_failure and ended.launches:
            remarks = [ended.junit_fault] if ended.junit_fault else []
            if ended.tests and diagnosis.launch and not diagnosis.test:
                remarks.append(f"launch {diagnosis.launch} decides, since no test answers for it")
            if ended.unfinished and ended.unfinished != diagnosis:
                remarks.append(reason_for(ended.unfinished))
            return remarks
        if diagnosis.verdict is not Verdict.PASS:
            return []
        launches = self._ledger.launches.values()
        remarks = next(
            (list(each.report.warnings) for each in launches if each.report.warnings), []
        )
        if not self._ledger.used_mpi:
            remarks.append("no rank called MPI_Init, so only the launcher was tested")
        # No watcher holds the output of a process that has no launcher.
        if not (remarks or ended.tests) and any(
            e.announcement.get("is_singleton") for e in launches
        ):
            remarks += output_warnings([ended.command], job["patterns"], job["checks"])
        for number in sorted(ended.excused):
            if (verdict := ended.launches[number].verdict) in (Verdict.HANG, Verdict.CRASH):
                return [*remarks, f"every test passed, though launch {number} gave `{verdict}`"]
        return remarks


def _write_launchers(home: Path, context: ScriptContext) -> None:
    (home / "context.json").write_text(json.dumps(context))
    write_command(home / _ANNOUNCER, [*START_HERE, "announce", str(home / "context.json")])
    for name in context["script"]["launchers"]:
        start = shlex.join([*START_HERE, "mpiexec", str(home / "context.json"), name])
        write_script(home / "bin" / name, f'{REACH_THE_REAL}exec {start} "$@"\n')


def _stand_in_for_the_scheduler(home: Path, batch: Batch, folder: Path) -> dict[str, str]:
    """Write its commands and its node file, and return its variables."""
    for name in SUBMITTERS:
        role = [*START_HERE, "scheduler", str(home / "context.json"), name]
        write_command(home / "bin" / name, role)
    (home / "nodes").write_text("".join(f"{host}\n" for host in batch["hosts"]))
    paths = dict.fromkeys(SUBMIT_FOLDERS, folder) | dict.fromkeys(NODE_FILES, home / "nodes")
    variables = {name: str(paths.get(name, value)) for name, value in batch["variables"].items()}
    return variables | ({"MPI_MATRIX_BATCH": "1"} if variables else {})


def _keep_packages_importable(home: Path, packages: str) -> dict[str, str]:
    """Return variables with which Python finds our packages, whatever becomes of PYTHONPATH."""
    variables = {"PYTHONUSERBASE": str(home / "python")}
    ask = [f"{home}/bin/python3", "-m", "site", "--user-site"]
    site = subprocess.run(ask, env=variables, capture_output=True, text=True).stdout.strip()
    if site:
        Path(site).mkdir(parents=True)
        folders = [*packages.split(":"), TOOLS_HERE / "site"]  # that has our plugin for pytest
        Path(site, "packages.pth").write_text("".join(f"{each}\n" for each in folders))
    return variables
