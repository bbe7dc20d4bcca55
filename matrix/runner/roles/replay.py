"""Runs a staged job with no driver. This is `run-cell` in a shell, and the heart of a bundle."""

import contextlib
import tempfile
from pathlib import Path

from matrix.core.files import remove_tree
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Verdict
from matrix.core.protocol.job import false_reports_in
from matrix.core.protocol.messages import Report
from matrix.core.protocol.staging import StagedJob, load_staged
from matrix.core.text import one_line, printable
from matrix.runner.errors import SetupError
from matrix.runner.nodes import processes
from matrix.runner.nodes.cluster import Cluster
from matrix.runner.steps.files import take_from, write_kept_files
from matrix.runner.steps.run_job import open_cluster, run_job

FAILED, USAGE, CANNOT_RUN, INTERRUPTED = 1, 2, 3, 130


def main(arguments: list[str]) -> int:
    try:
        folder = Path(arguments[0])
        report, _ = run_until_failure(load_staged(folder), folder, most=1)
    except FileNotFoundError as error:
        print(f"run-cell: {error.filename} is missing")
        return USAGE
    except KeyboardInterrupt:
        return INTERRUPTED
    return print_report(report)


def run_until_failure(staged: StagedJob, folder: Path, most: int) -> tuple[Report, int]:
    """Return the last run's report and its number. The job is staged in `folder`."""
    job = staged["job"]
    cluster = _open(staged)
    try:
        for number in range(1, most + 1):
            try:
                take_from(folder, job["tree"], cluster.root)
            except SetupError as error:
                return Report(Diagnosis(Cause.SETUP, str(error)), error.log), number
            report, learned = run_job(job, cluster)
            if report.verdict is not Verdict.PASS or number == most:
                break
            print(f"run {number}: pass", flush=True)
            job = {**job, "probes": [], "binaries": job["binaries"] | learned.binaries}
            for facts in learned.proofs.values():
                job["noise"] = [*job.get("noise", []), *false_reports_in(facts)]
            try:
                cluster.sweep()
                cluster.reset()
            except SetupError:
                close_cluster(cluster)
                cluster = _open(staged)
    finally:
        close_cluster(cluster)
    return report, number


def _open(staged: StagedJob) -> Cluster:
    cluster = open_cluster(staged["cluster"], Path(tempfile.mkdtemp(dir=staged["work"])))
    cluster.here.spare_scratch()
    return cluster


def close_cluster(cluster: Cluster) -> None:
    with contextlib.suppress(SetupError):
        cluster.sweep()
    processes.end_all(processes.descendants)
    remove_tree(cluster.root)


def print_report(report: Report, remark: str = "") -> int:
    """Print the report, with the verdict as the last line, and return the exit status."""
    warnings = "".join(f"warning: {warning}\n" for warning in report.warnings)
    for block in filter(None, [report.log, report.stacks, warnings, remark]):
        print(printable(block).rstrip("\n"), end="\n\n")
    if report.kept:
        print(printable(f"The kept files are in {write_kept_files(report.kept)}."), end="\n\n")
    print(one_line(f"verdict: {report.verdict} {report.reason}"))
    if not report.verdict.is_judged:
        return CANNOT_RUN
    return FAILED if report.verdict.is_failure else 0
