"""Opens a job's cluster, and takes the job from its sources and probes to its report."""

import errno
import re
import shlex
import traceback
from dataclasses import replace
from pathlib import Path

from matrix.core.protocol.cluster import ClusterSpec
from matrix.core.protocol.comparison import Baseline
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Limit, Verdict
from matrix.core.protocol.job import (
    FALSE_REPORTS,
    NO_CHECKS,
    Claim,
    Facts,
    Job,
    Library,
    Probe,
    Program,
    Workload,
    preloads_in,
    programs_in,
)
from matrix.core.protocol.messages import CacheUpdates, Report
from matrix.core.protocol.reason import reason_for
from matrix.runner.errors import SetupError, UnsupportedError
from matrix.runner.instruments import instrument_named
from matrix.runner.judge.judge import (
    NOTHING_TESTED,
    apply_findings,
    judge,
    pass_warnings,
    report_of,
)
from matrix.runner.launch.launch import Launch, follow
from matrix.runner.launch.running import made_by_the_build, start
from matrix.runner.nodes.cluster import Cluster
from matrix.runner.steps.capture import OutputCollector
from matrix.runner.steps.compile import CompileError, LimitError, build
from matrix.runner.steps.files import kept_files, made_among
from matrix.runner.tools import variables_with, with_tools

_TRIES_TO_CLEAR_A_DOUBT = 4
_ANY_LIBRARY = Library(name="", version="", folders=[])  # a probe's claims say which it must be


def open_cluster(spec: ClusterSpec, root: Path) -> Cluster:
    setup = spec["setup"]
    match setup["kind"]:
        case "plain":
            return Cluster(spec, root)
        case "guests":
            from matrix.runner.nodes.guests import GuestCluster

            return GuestCluster(spec, setup, root)
        case "checkpoint":
            from matrix.runner.nodes.checkpoint import CheckpointCluster

            return CheckpointCluster(spec, root)


def run_job(job: Job, cluster: Cluster) -> tuple[Report, CacheUpdates]:
    run = JobRun(job, cluster)
    try:
        report = run.report()
        if report.verdict.is_failure and (excuse := cluster.excuse(report.diagnosis)):
            report = replace(report, diagnosis=excuse)
        if "baseline" in job and report.verdict is Verdict.PASS:
            from matrix.core.comparing.baseline import compare_to_baseline

            report = compare_to_baseline(report, Baseline.from_json(job["baseline"]))
    except Exception as error:
        report = _report_of_fault(error)
    return report, run.learned


class JobRun:
    def __init__(self, job: Job, cluster: Cluster) -> None:
        self._job, self._cluster = job, cluster
        self.learned = CacheUpdates()
        self._folders: dict[str, Path] = {}  # of the programs built so far, by their keys
        self._instrument = instrument_named(job.get("checker", ""), job.get("noise", []))

    def report(self) -> Report:
        job = self._job
        self._build_ours([job["watcher"], *preloads_in(job["workload"])])
        self._cluster.boot()
        for probe in job["probes"]:
            self.learned.failed_probe = probe["key"]
            if failure := self._prove(probe):
                return failure
            self.learned.failed_probe = ""
        try:
            self._build(programs_in(job["workload"]))
        except CompileError as error:
            return Report(
                Diagnosis(Cause.COMPILE_ERROR, str(error), missing=error.missing), error.log
            )
        self._cluster.before_a_run()
        if "script" in job:
            return self._run_script()
        report, others = self._run_program(), {}
        for _ in range(_TRIES_TO_CLEAR_A_DOUBT):
            if not report.diagnosis.message_lost:
                break
            again = self._run_program()
            # A failure was seen, so a pass never takes its place.
            if again.verdict in (Verdict.WRONG, Verdict.ERROR):
                report = again
            elif again.verdict.is_failure and not again.load_sensitive:
                others[again.verdict] = again.diagnosis
        return replace(report, others=tuple(others.values()))

    def _run_script(self) -> Report:
        from matrix.runner.steps.run_script import ScriptRun

        job = self._job
        self._build_ours(job["script"]["preloads"])
        run = ScriptRun(job, self._folders, self._cluster, self._instrument)
        report = run.report()
        return self._with_files(report, run.working.path)

    def _with_files(self, report: Report, working: Path) -> Report:
        files, warnings = kept_files(self._job.get("keep", []), working, self._cluster)
        made = made_among(self._job.get("absent", []), working, self._cluster)
        return replace(report, made=made, warnings=(*report.warnings, *warnings)).with_kept(files)

    def _launch(self, workload: Workload) -> Launch:
        return follow(start(self._job, workload, self._folders, self._cluster, self._instrument))

    def _run_program(self) -> Report:
        job = self._job
        ended = self._launch(job["workload"])
        diagnosis = judge(ended, job["patterns"], job["checks"], job["library"])
        if diagnosis.verdict is Verdict.PASS and not ended.used_mpi:
            diagnosis = NOTHING_TESTED
        checked, files = None, dict[str, bytes]()
        if self._instrument and ended.for_the_instrument:
            checked, files = self._instrument.read(ended.for_the_instrument)
            diagnosis = apply_findings(diagnosis, checked, self._instrument)
        report = replace(report_of(ended, diagnosis), checked=checked).with_kept(files)
        report, warnings = self._with_files(report, ended.folder), list[str]()
        if report.verdict is Verdict.PASS:
            warnings += pass_warnings(ended, job["patterns"], job["checks"])
            printing, program = OutputCollector(job, self._cluster), programs_in(job["workload"])[0]
            printing.add(ended)
            built = made_by_the_build(program, self._folders[program["key"]])
            report = printing.with_product(report, ended.folder, not_written=built)
        return replace(report, warnings=(*report.warnings, *warnings))

    def _prove(self, probe: Probe) -> Report | None:
        """Return the cell's report if the proof fails."""
        self._build_ours([*programs_in(probe["workload"]), *preloads_in(probe["workload"])])
        surveyed = _survey(probe["survey"], self._cluster)
        with self._cluster.ready_for_a_probe():
            ended = self._launch(probe["workload"])
        diagnosis = judge(ended, self._job["patterns"], NO_CHECKS, _ANY_LIBRARY)
        around = _facts_in(self._cluster.about)
        facts = [around | _facts_in(rank.output.text) for rank in ended.ranks.values()]
        if surveyed:
            for of_rank, node in zip(facts, self._job["launcher"]["nodes"], strict=True):
                of_rank |= surveyed[node]
        if diagnosis.verdict is Verdict.PASS:
            failure = first_refuted(probe["claims"], facts)
        else:
            failure = f"the probe, a plain MPI program, does not run here: {reason_for(diagnosis)}"
        if not failure:
            instrument, seen = self._instrument, ended.for_the_instrument
            if instrument and seen and (false_reports := instrument.calibrate(seen)):
                facts[0][FALSE_REPORTS] = "\n".join(sorted(false_reports))
            self.learned.proofs[probe["key"]] = facts
            return None
        starved = ended.timed_out or diagnosis.limit is Limit.MEMORY
        return Report(
            Diagnosis(Cause.SETUP, failure), outputs=ended.outputs, load_sensitive=starved
        )

    def _build(self, programs: list[Program]) -> None:
        variables = variables_with(self._job["environment"], self._job["path"])
        for program in programs:
            key = program["key"]
            if key not in self._folders:
                known = self._job["binaries"].get(key)
                self._folders[key], binary = build(program, self._cluster, variables, known)
                if binary:
                    self.learned.binaries[key] = binary

    def _build_ours(self, programs: list[Program]) -> None:
        for program in programs:
            try:
                self._build([program])
            except CompileError as error:
                failure = f"the toolchain cannot compile our own {program['source']}: {error}"
                raise SetupError(failure, error.log) from error


def _report_of_fault(error: Exception) -> Report:
    if isinstance(error, SetupError):
        return Report(Diagnosis(Cause(error.cause), str(error)), error.log)
    if isinstance(error, LimitError):
        diagnosis = Diagnosis(Cause.LIMIT, "while compiling", limit=error.limit)
        return Report(diagnosis, error.log, load_sensitive=error.limit is Limit.MEMORY)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Report(Diagnosis(Cause.LIMIT, error.strerror or "", limit=Limit.STORAGE))
    if isinstance(error, OSError):
        return Report(Diagnosis(Cause.SETUP, str(error)))
    message = f"mpi-matrix has a bug: {type(error).__name__}: {error}"
    return Report(Diagnosis(Cause.SETUP, message), "".join(traceback.format_exception(error)))


def _survey(command: list[str], cluster: Cluster) -> list[dict[str, str]]:
    """Return the facts that the command finds on each node. With no command there are none."""
    if not command:
        return []
    cluster.before_a_run()
    script = shlex.join(map(with_tools, command))
    return [_facts_in(node.run_as_root(script)[1]) for node in cluster.nodes]


def first_refuted(claims: list[Claim], facts: Facts) -> str:
    """Say which claim does not hold and what was found; nothing if all hold."""
    for claim in claims:
        if reason := claim.get("skip", {}).get(facts[0].get(claim["fact"], "")):
            raise UnsupportedError(reason)
        if found := _refutation(claim, facts):
            return f"could not prove that {claim['says']}: {found}"
    return ""


def _facts_in(text: str) -> dict[str, str]:
    return dict(re.findall(r"^fact (\w+)=(.*?)\s*$", text, re.MULTILINE))


def _refutation(claim: Claim, facts: Facts) -> str:
    name = claim["fact"]
    for rank, reported in enumerate(facts):
        if name not in reported:
            return f"rank {rank} reported no {name}"
    values = [reported[name] for reported in facts]
    if patterns := claim.get("match"):
        for rank, value in enumerate(values):
            if not re.search(patterns[rank if len(patterns) > 1 else 0], value):
                return f"rank {rank} has {name} {value[:120]!r}"
    groups = claim.get("groups", [])
    for rank, group in enumerate(groups):
        if values.index(values[rank]) != groups.index(group):
            return f"the ranks' {name} values are {', '.join(dict.fromkeys(values))}"
    return ""
