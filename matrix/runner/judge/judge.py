"""The one place where a launch gets its diagnosis, and so its verdict."""

import contextlib
import errno
import os
import re
import signal
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NoReturn

from matrix.core.protocol.diagnosis import (
    Cause,
    Checked,
    Diagnosis,
    Limit,
    Movement,
    Place,
    Severity,
    Verdict,
    merged,
)
from matrix.core.protocol.job import ErrorPatterns, Library, OutputChecks
from matrix.core.protocol.messages import Report
from matrix.core.text import last_line, with_detail
from matrix.runner.judge import messages
from matrix.runner.judge.endings import deaths_survived, first_abnormal_ending
from matrix.runner.launch.instrument import Instrument
from matrix.runner.launch.launch import Launch, usage_of
from matrix.runner.launch.records import Record
from matrix.runner.launch.running import stacks_as_text

PATTERN_SECONDS = 5  # of processor time, for each pattern
NOTHING_TESTED = Diagnosis(Cause.SETUP, "no rank was seen to call MPI_Init, so nothing was tested")
_MESSAGE_LENGTH = 300
# EPERM or ENOSYS from process_vm_readv, in the words of MPICH, Open MPI and UCX.
_NO_CROSS_MEMORY = re.compile(
    r"process_vm_(?:read|write)v failed \(errno (?:1|38)\)"
    r"|(?:Read|Wrote|CMA read|CMA wrote) -1, expected \d+, errno = (?:1|38)\b"
    r"|process_vm_(?:read|write)v\b.*(?:Operation not permitted|Function not implemented)"
)
_NO_MEMORY_POLICY = "hwloc_set_membind failed"
# A rule of dashes, a host with a process id, or a process id in words.
_LAUNCHERS_DECORATION = re.compile(r"[-=]{4,}|\[[\w.-]+:\d+\]|(?:with )?\bPID:? \d+")


class SlowPatternError(Exception):
    """The message is the user's pattern."""


def judge(
    launch: Launch, patterns: ErrorPatterns, checks: OutputChecks, library: Library
) -> Diagnosis:
    diagnosis = _with_another_library(launch, library) or _diagnose(launch, patterns, checks)
    if diagnosis.verdict in (Verdict.PASS, Verdict.SKIP):
        diagnosis = _wrong_line(launch) or _with_no_test_run(launch) or diagnosis
    # A rank that the MPI ended looks like one that exited by itself, if the MPI's text is lost.
    if diagnosis.kind in (Cause.EXIT_STATUS, Cause.LAUNCHER_FAILED):
        said = launch.launcher.output.text
        if any(re.search(pattern, said) for pattern in patterns["lost_message"]):
            diagnosis = replace(diagnosis, message_lost=True)
    if launch.missed_its_checkpoint and diagnosis.verdict is Verdict.PASS:
        advice = "say when to take it with checkpoint-on=TEXT"
        diagnosis = Diagnosis(Cause.SETUP, f"the job ended before its checkpoint; {advice}")
    elif launch.missed_its_checkpoint and diagnosis.verdict.is_judged:
        diagnosis = replace(diagnosis, phase="checkpoint")
    return replace(diagnosis, message=shortened(diagnosis.message))


def apply_findings(diagnosis: Diagnosis, checked: Checked, instrument: Instrument) -> Diagnosis:
    """Return the diagnosis of a checked run. A failure stays, unless the checker caused it."""
    if failure := instrument.own_fault(diagnosis):
        return Diagnosis(Cause.SETUP, failure)
    deciding = [each for each in checked.findings if each.severity is Severity.ERROR]
    if diagnosis.status is not None and diagnosis.status == instrument.exit_status:
        deciding = list(checked.findings)
    elif diagnosis.verdict is not Verdict.PASS:
        return diagnosis
    if deciding:
        first = merged(deciding)[0]
        place = Place(first.call, location=first.location)
        return Diagnosis(Cause.FINDING, first.message, first.rank, place=place, finding=first.kind)
    if checked.inactive and diagnosis.verdict is Verdict.PASS:
        failure = f"the checker `{checked.checker}` was not active: {checked.inactive}"
        return Diagnosis(Cause.SETUP, failure)
    return diagnosis


def report_of(ended: Launch, diagnosis: Diagnosis) -> Report:
    stacks, load_sensitive = "", diagnosis.limit is Limit.MEMORY
    if diagnosis.verdict is Verdict.CRASH:
        stacks = stacks_as_text(
            {n: crash.sample for n, crash in ended.crashes.items() if crash.sample}
        )
    if ended.timed_out and diagnosis.verdict in (Verdict.HANG, Verdict.BROKEN):
        stacks = ended.hang.stacks if ended.hang else ""
        load_sensitive = diagnosis.progress is not Movement.STUCK
    seconds, usage = round(ended.seconds, 3), usage_of(ended.ranks.values())
    return Report(diagnosis, "", ended.outputs, seconds, stacks, load_sensitive, usage=usage)


def pass_warnings(launch: Launch, patterns: ErrorPatterns, checks: OutputChecks) -> list[str]:
    """Return warnings about a job that passed. They change no verdict."""
    doubts = [f"{rank} died, and the job survived it" for rank in deaths_survived(launch)]
    return doubts + output_warnings(launch.ranks.values(), patterns, checks)


def output_warnings(
    processes: Iterable[Record], patterns: ErrorPatterns, checks: OutputChecks
) -> list[str]:
    if checks["require"] or checks["forbid"]:  # the reproducer has said how to read its output
        return []
    for record in processes:
        line = messages.line_about_an_error(messages.own_lines(record.output.text, patterns))
        if line:
            lead = "the output speaks of an error, but every rank exited 0 (see `forbid`)"
            return [f"{lead}: {shortened(line)}"]
    return []


def _diagnose(launch: Launch, patterns: ErrorPatterns, checks: OutputChecks) -> Diagnosis:
    if launch.is_clean or _has_survived(launch):
        found = _unwatched(launch) or first_abnormal_ending(launch, patterns)
        return found or check_output(list(launch.ranks.values()), checks)
    if launch.limit:
        return Diagnosis(Cause.LIMIT, limit=launch.limit)
    found = _missing_program(launch) or _our_fault(launch)
    return (
        found or first_abnormal_ending(launch, patterns) or _with_no_rank_to_blame(launch, patterns)
    )


def _has_survived(launch: Launch) -> bool:
    """Hydra's status tells of the deaths too, so only a launcher's own death counts."""
    dead = deaths_survived(launch)
    if not dead or launch.limit or launch.timed_out or launch.launcher.status is None:
        return False
    return all(record.succeeded for rank, record in launch.ranks.items() if rank not in dead)


def _with_another_library(launch: Launch, library: Library) -> Diagnosis | None:
    folders = tuple(f"{folder}/" for folder in library["folders"])
    for rank, record in launch.ranks.items():
        file, version = record.calls.library_file, record.calls.library
        is_elsewhere = file and folders and not file.startswith(folders)
        if is_elsewhere or (version and not re.search(library["version"], version)):
            loaded = with_detail(file, " ".join(version.split())[:40])
            failure = f"{rank} loaded another MPI than {library['name']} ({loaded})"
            return Diagnosis(Cause.SETUP, f"{failure}; build it with this cell's mpicc")
    return None


def _wrong_line(launch: Launch) -> Diagnosis | None:
    for rank, record in launch.ranks.items():
        if lines := messages.wrong_lines(f"{record.output.text}\n{record.calls.complaint}"):
            return Diagnosis(Cause.FORBIDDEN_OUTPUT, lines[0], rank.rank, rank.spawn)
    return None


def _with_no_test_run(launch: Launch) -> Diagnosis | None:
    outputs = (record.output.text for record in launch.ranks.values())
    counts = [each for output in outputs for each in messages.unittest_counts(output)]
    if not counts or any(tests > skipped for tests, skipped in counts):
        return None
    if any(skipped for _, skipped in counts):
        return Diagnosis(Cause.SUITE_SKIP, "every test was skipped")
    return Diagnosis(Cause.SETUP, "unittest found no test, so nothing was tested")


def _unwatched(launch: Launch) -> Diagnosis | None:
    for record in launch.ranks.values():
        if spawned := record.calls.unwatched:
            failure = f"the spawned {spawned.text} was not watched; spawn it by its full path"
            return Diagnosis(Cause.SETUP, failure)
    return None


def _missing_program(launch: Launch) -> Diagnosis | None:
    for rank, record in launch.ranks.items():
        # A rank that went on to MPI_Finalize had expected its spawn to fail.
        if record.calls.missing and record.calls.unfinalized:
            return Diagnosis(Cause.MISSING_PROGRAM, record.calls.missing.text)
        failure = record.events.get("unstarted")
        if rank.spawn and failure and failure.number in (errno.ENOENT, errno.EACCES):
            return Diagnosis(Cause.MISSING_PROGRAM, failure.text)
    return None


def _with_no_rank_to_blame(launch: Launch, patterns: ErrorPatterns) -> Diagnosis:
    launcher = launch.launcher
    said = _LAUNCHERS_DECORATION.sub(" ", launcher.output.text[:2000])
    world = [record for rank, record in launch.ranks.items() if not rank.spawn]
    missing = [record for record in world if "started" not in record.events]
    if missing:
        if any(re.search(each, " ".join(said.split())) for each in patterns["too_few_cores"]):
            lack = (
                "the launch's binding or mapping needs more cores or sockets than a node has here"
            )
            return Diagnosis(Cause.UNAVAILABLE, f"{lack}; ask for fewer, or use a larger host")
        if _NO_MEMORY_POLICY in said:
            cause = "this host keeps the launcher from binding a rank's memory"
            return Diagnosis(Cause.SETUP, f"{cause}; Docker allows it with --cap-add=SYS_NICE")
        if refused := launch.refused:
            if not refused.is_documented:
                lack = f"this build's launcher does not take `{refused.flags}`"
                return Diagnosis(
                    Cause.UNAVAILABLE, f"{lack}; change it, or try another build. {said}"
                )
            said = f"It started no job with `{refused.flags}`, and starts one without. {said}"
            return Diagnosis(
                Cause.LAUNCHER_FAILED, said, status=launcher.status, signal=launcher.signal
            )
        failure = f"the launcher did not start {len(missing)} of {len(world)} ranks"
        if launch.timed_out:
            failure += f" within {launch.start_limit:g} s"
        return Diagnosis(Cause.SETUP, f"{failure}. {said}")
    if launch.timed_out:
        return _timeout(launch)
    if launcher.succeeded and any(not record.ending for record in world):
        return Diagnosis(Cause.SETUP, "we did not see how a rank ended")
    if launcher.signal == "SIGKILL":
        return Diagnosis(Cause.SETUP, "the launcher was killed from outside")
    return Diagnosis(Cause.LAUNCHER_FAILED, said, status=launcher.status, signal=launcher.signal)


def _timeout(launch: Launch) -> Diagnosis:
    if launch.emulated_nodes and _is_still_starting(launch):
        failure = f"the emulated nodes had not got through MPI_Init after {launch.timeout:g} s"
        return Diagnosis(Cause.SETUP, f"{failure}; try a longer --timeout")
    timeout = Diagnosis(Cause.TIMEOUT, timeout=launch.timeout)
    if launch.hang:
        return replace(timeout, progress=launch.hang.movement, places=launch.hang.places)
    if all(record.ending for record in launch.ranks.values()):
        return replace(timeout, progress=Movement.RANKS_EXITED)
    return timeout


def _is_still_starting(launch: Launch) -> bool:
    places = [each.place for each in launch.hang.places] if launch.hang else []
    return bool(places) and all(place and place.mpi_call.startswith("MPI_Init") for place in places)


def _our_fault(launch: Launch) -> Diagnosis | None:
    for record in [launch.launcher, *launch.ranks.values()]:
        text = record.output.text
        if failure := record.events.get("unstarted"):
            return Diagnosis(Cause.SETUP, last_line(text) or os.strerror(failure.number))
        if found := _NO_CROSS_MEMORY.search(text):
            cause = "this host keeps ranks from reading each other's memory"
            return Diagnosis(Cause.SETUP, f"{cause}: {found[0]}")
    return None


def shortened(message: str) -> str:
    return " ".join(messages.without_colours(message).split())[:_MESSAGE_LENGTH]


def check_output(ranks: list[Record], checks: OutputChecks) -> Diagnosis:
    try:
        return _check(ranks, checks)
    except SlowPatternError as error:
        return Diagnosis(Cause.LIMIT, str(error), limit=Limit.PATTERN)


def _check(ranks: list[Record], checks: OutputChecks) -> Diagnosis:
    text = "\n".join(rank.output.text for rank in ranks)
    for pattern in checks["skip_if"]:
        if found := _search(pattern, text):
            return Diagnosis(Cause.SKIP_OUTPUT, found[0])
    for pattern in checks["forbid"]:
        if found := _search(pattern, text):
            line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
            return Diagnosis(Cause.FORBIDDEN_OUTPUT, line)
    missing = [pattern for pattern in checks["require"] if not _search(pattern, text)]
    if (missing or checks["forbid"]) and any(rank.output.cut for rank in ranks):
        return Diagnosis(Cause.LIMIT, limit=Limit.OUTPUT)
    if missing:
        return Diagnosis(Cause.MISSING_OUTPUT, missing[0])
    return Diagnosis(Cause.PASSED)


def _search(pattern: str, text: str) -> re.Match[str] | None:
    with under_a_timer(pattern):
        return re.search(pattern, text, re.MULTILINE)


@contextlib.contextmanager
def under_a_timer(pattern: str) -> Iterator[None]:
    """Limit the time for using a pattern, since one that nests repetitions can take for ever."""

    def give_up(*_: object) -> NoReturn:
        raise SlowPatternError(pattern)

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, PATTERN_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
