"""Gives one launch of a script its diagnosis."""

import os
from collections.abc import Callable
from dataclasses import replace

from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.job import NO_CHECKS, Job
from matrix.core.text import with_detail
from matrix.runner.judge.judge import judge, shortened
from matrix.runner.launch.launch import Launch
from matrix.runner.launch.records import Output, Record
from matrix.runner.launch.running import RankId
from matrix.runner.scripts.compiles import Compiles
from matrix.runner.scripts.following import ScriptLaunch
from matrix.runner.steps.compiler_output import first_error_in

_THE_RANK = RankId(0, 0)


def judge_launch(
    ended: ScriptLaunch, script_said: Callable[[], Output], job: Job, compiles: Compiles
) -> Diagnosis:
    machine = job["script"]["machine"]
    if ended.launch is None or "refusal" in ended.announcement:
        return replace(_never_began(ended, script_said()), launch=ended.number)
    if ended.announcement.get("is_alone"):
        diagnosis = _alone(ended.launch, script_said, job)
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


def _alone(launch: Launch, script_said: Callable[[], Output], job: Job) -> Diagnosis:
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
