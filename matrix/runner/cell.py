"""Takes one job from its sources to its report."""

import errno
from pathlib import Path

from . import proof
from .checkpoint_cluster import CheckpointNodes
from .cluster import Nodes
from .compile import CompileError, build
from .guest_cluster import GuestNodes
from .job import Cluster, Job, Probe, Program, Report, SetupError, UnavailableError
from .judge import DOUBTFUL, Finding, describe_ending, judge
from .launch import Launch, environment_of, launch
from .limits import OUT_OF_MEMORY
from .stacks import as_text

PROBE_SECONDS = 120
_TRIES_TO_CLEAR_A_DOUBT = 4


def nodes_of(description: Cluster, root: Path) -> Nodes:
    if description.get("checkpoints"):
        return CheckpointNodes(description, root)
    return (GuestNodes if "guests" in description else Nodes)(description, root)


def run_job(job: Job, nodes: Nodes) -> Report:
    report = Report(
        verdict="broken",
        reason="",
        seconds=0.0,
        log="",
        stacks="",
        starvable=False,
        proofs={},
        failed_probe="",
        binaries={},
    )
    attempt = _Attempt(job, nodes, report)
    try:
        attempt.run()
    except SetupError as error:
        report["verdict"] = "skip" if isinstance(error, UnavailableError) else "broken"
        report["reason"], report["log"] = str(error), error.log
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        report["reason"] = f"storage is full ({error.strerror})" if full else str(error)
    report["starvable"] |= OUT_OF_MEMORY in report["reason"] and report["verdict"] == "broken"
    report["binaries"] = {k: v for k, v in attempt.binaries.items() if k not in job["binaries"]}
    return report


class _Attempt:
    def __init__(self, job: Job, nodes: Nodes, report: Report) -> None:
        self.job, self.nodes, self.report = job, nodes, report
        self.binaries = dict(job["binaries"])

    def run(self) -> None:
        job, report = self.job, self.report
        watcher = self._build_ours(job["watcher"])
        self.nodes.boot()
        for probe in job["probes"]:
            report["failed_probe"] = probe["key"]
            self._prove(probe, watcher)
            report["failed_probe"] = ""
        try:
            built = [(program, self._build(program)) for program in job["programs"]]
        except CompileError as error:
            report["verdict"], report["reason"] = "nobuild", str(error)[:300]
            report["log"] = error.log
            return
        ended, finding = self._launch(built, watcher)
        for _ in range(_TRIES_TO_CLEAR_A_DOUBT):
            if not finding.in_doubt:
                break
            ended_again, found_again = self._launch(built, watcher)
            # A failure was seen, so a pass never takes its place.
            if found_again.verdict in DOUBTFUL:
                ended, finding = ended_again, found_again
        report["verdict"], report["reason"] = finding.verdict, finding.reason
        report["seconds"], report["log"] = round(ended.seconds, 3), _log_of(ended)
        if finding.verdict == "crash":
            report["stacks"] = as_text({n: c.sample for n, c in ended.crashes.items() if c.sample})
        if ended.timed_out and finding.verdict in ("hang", "broken"):
            report["stacks"] = ended.hang.stacks if ended.hang else ""
            report["starvable"] = not (ended.hang and ended.hang.stuck)

    def _launch(self, built: list[tuple[Program, Path]], watcher: Path) -> tuple[Launch, Finding]:
        job = self.job
        ended = launch(job, built, watcher, self.nodes, job["timeout"], job.get("checkpoint"))
        return ended, judge(ended, job)

    def _prove(self, probe: Probe, watcher: Path) -> None:
        built = [(program, self._build_ours(program)) for program in probe["programs"]]
        ended = launch(self.job, built, watcher, self.nodes, PROBE_SECONDS, probe.get("checkpoint"))
        finding = judge(ended, {**self.job, "require": [], "forbid": [], "timeout": PROBE_SECONDS})
        facts = proof.facts_of(ended)
        if finding.verdict == "pass":
            failure = proof.first_refuted(probe["claims"], facts)
        else:
            failure = f"the probe, a plain MPI program, does not run here: {finding.reason}"
        if failure:
            self.report["starvable"] = ended.timed_out
            raise SetupError(failure, _log_of(ended))
        self.report["proofs"][probe["key"]] = facts

    def _build(self, program: Program) -> Path:
        return build(program, self.nodes, environment_of(self.job), self.binaries)

    def _build_ours(self, program: Program) -> Path:
        try:
            return self._build(program)
        except CompileError as error:
            failure = (
                f"the toolchain cannot compile our own {next(iter(program['files']))}: {error}"
            )
            raise SetupError(failure, error.log) from error


def _log_of(ended: Launch) -> str:
    parts = [(f"rank {number}", rank) for number, rank in enumerate(ended.ranks)]
    return "".join(
        f"--- {name} {describe_ending(record)}\n" + _as_lines(record.output.text)
        for name, record in [*parts, ("the launcher", ended.launcher)]
    )


def _as_lines(text: str) -> str:
    return text if text.endswith("\n") or not text else text + "\n"
