"""The one place where a launch gets its verdict."""

import os
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .crash import Crash
from .job import Job, Signs
from .launch import START_SECONDS, Launch
from .records import Output, Record
from .stacks import place_of

SKIP_STATUS = 77
# Only what the MPI says tells these apart.
DOUBTFUL = ("wrong", "error")
_REASON_LENGTH = 300
_HOST_FAULTS = {
    "storage is full": re.compile(r"No space left on device|Disk quota exceeded"),
    "this host keeps ranks from reading each other's memory": re.compile(
        r"process_vm_(?:read|write)v failed \(errno (?:1|38)\)"
    ),
}
_CRASH_CAUSE = re.compile(
    r"(?<=: )\S+:\d+: .*Assertion .* failed\.|what\(\): .*|terminate called .*|"
    r"^(?:free|malloc|double free|munmap_chunk|corrupted |\*\*\* stack smashing).*",
    re.MULTILINE,
)
_COMPLAINTS = [
    re.compile(r"^[\w.]*(?:Error|Exception)\b.*(?![\s\S]*^Traceback)", re.MULTILINE),
    re.compile(r"^.*\b(?:wrong|fail|mismatch|expected|error).*", re.MULTILINE | re.IGNORECASE),
]


@dataclass(frozen=True)
class Finding:
    verdict: str
    reason: str
    time: float = 0.0
    rank: int | None = None
    follows_another: bool = False
    in_doubt: bool = False


def judge(launch: Launch, job: Job) -> Finding:
    finding = _judge(launch, job)
    said = launch.launcher.output.text
    if any(re.search(sign, said) for sign in job["signs"]["lost_message"]):
        finding = _with_a_message_lost(finding)
    if launch.restored is False:
        finding = _before_the_checkpoint(finding)
    reason = " ".join(finding.reason.split())[:_REASON_LENGTH]
    return replace(finding, reason=reason)


def _judge(launch: Launch, job: Job) -> Finding:
    clean = launch.launcher.succeeded and all(rank.succeeded for rank in launch.ranks)
    if not clean and (fault := _our_fault(launch)):
        return Finding("broken", fault)
    if first := _first_abnormal_ending(launch, job["signs"], clean):
        return first
    if clean:
        return _check_output(launch, job)
    said = _first_words(launch.launcher.output.text)
    if missing := sum("started" not in rank.events for rank in launch.ranks):
        when = f" within {START_SECONDS} s" if launch.timed_out else ""
        return Finding(
            "broken",
            f"the launcher did not start {missing} of {len(launch.ranks)} ranks{when}. {said}",
        )
    if launch.timed_out:
        where = ": every rank exited, but not the launcher" * all(r.ending for r in launch.ranks)
        if launch.hang and launch.hang.summary:
            where = f", {launch.hang.summary}"
        return Finding("hang", f"no end within {job['timeout']:g} s{where}")
    if (killed := launch.launcher.events.get("signal")) and killed.number == signal.SIGKILL:
        return Finding("broken", "the launcher was killed from outside")
    return Finding("error", f"the launcher {describe_ending(launch.launcher)}. {said}")


def _with_a_message_lost(finding: Finding) -> Finding:
    if finding.verdict not in DOUBTFUL:
        return finding
    doubt = "the launcher lost a message, so `wrong` and `error` cannot be told apart"
    return replace(finding, reason=f"{doubt}: {finding.reason}", in_doubt=True)


def _before_the_checkpoint(finding: Finding) -> Finding:
    if finding.verdict == "pass":
        reason = "the job ended before its checkpoint; say when to take it with checkpoint-on=TEXT"
        return Finding("broken", reason)
    if finding.verdict in ("skip", "broken"):
        return finding
    return replace(finding, reason=f"before the checkpoint, {finding.reason}")


def describe_ending(record: Record) -> str:
    if died := record.events.get("signal"):
        return f"died of {_signal_name(died.number)}"
    if exited := record.events.get("exit"):
        return f"exited with status {exited.number}"
    return "was ended with the job" if "started" in record.events else "never started"


def _our_fault(launch: Launch) -> str:
    if launch.limit:
        return launch.limit
    for record in [launch.launcher, *launch.ranks]:
        if failure := record.events.get("unstarted"):
            return _last_line(record.output.text) or os.strerror(failure.number)
        for fault, sign in _HOST_FAULTS.items():
            if found := sign.search(record.output.text):
                return f"{fault}: {found[0]}"
    return ""


def _first_abnormal_ending(launch: Launch, signs: Signs, clean: bool) -> Finding | None:
    relayed = list(_signs_in(launch.launcher.output, signs, None, launch))
    endings = [finding for finding in relayed if finding.rank is None and not clean]
    for number, rank in enumerate(launch.ranks):
        own = _signs_in(rank.output, signs, number, launch)
        told = [*own, *(finding for finding in relayed if finding.rank == number)]
        if rank.succeeded and (clean or not signs["error_may_exit_zero"]):
            # It may have printed anything; only MPI_Abort with code 0 ends a job this way.
            told = [finding for finding in told if finding.verdict == "wrong"]
        if ending := _ending_of(number, rank, told, launch.crashes.get(number)):
            endings.append(ending)
    # A rank's sockets close before its death can be seen, so a peer may complain of it first.
    first = min(endings, key=lambda finding: (finding.follows_another, finding.time), default=None)
    if first and first.verdict == "skip":
        # One rank's skip does not hide another's failed check.
        return next((finding for finding in endings if finding.verdict == "wrong"), first)
    return first


def _ending_of(
    number: int, rank: Record, told: list[Finding], crash: Crash | None
) -> Finding | None:
    ending = rank.ending
    if told:
        # An error comes before the abort that mpi4py or the library makes of it.
        first = min(told, key=lambda finding: (finding.verdict != "error", finding.time))
        time = min(first.time, ending.time) if ending else first.time
        return replace(first, time=time)
    text = rank.output.text
    if crash:
        return _crash(number, crash, text)
    if not ending or rank.succeeded or "told" in rank.events:
        return None
    if "signal" in rank.events:
        return _crash(number, Crash(ending.number, ending.time, None), text)
    if ending.number == SKIP_STATUS:
        return _skip(text, ending.time, number)
    reason = _joined(f"rank {number} {describe_ending(rank)}", _complaint(text))
    return Finding("wrong", reason, ending.time, number)


def _crash(number: int, crash: Crash, text: str) -> Finding:
    died = f"rank {number} died of {_signal_name(crash.signal)}"
    if (sample := crash.sample) and sample["function"]:
        # Outside MPI the innermost function is as a rule the C library's `raise`.
        own = sample["line"] and not sample["call"]
        died += f" at {sample['line']}" if own else f" {place_of(sample)}"
    cause = _CRASH_CAUSE.findall(text)
    reason = _joined(died, cause[-1] if cause else "")
    return Finding("crash", reason, crash.time, number, crash.signal == signal.SIGPIPE)


def _signs_in(
    output: Output, signs: Signs, speaker: int | None, launch: Launch
) -> Iterator[Finding]:
    for verdict, patterns in (("error", signs["error"]), ("wrong", signs["abort"])):
        for pattern in patterns:
            for found in re.finditer(pattern, output.text, re.MULTILINE):
                groups, time = found.groupdict(), output.time_of(found.start())
                rank = speaker
                if rank is None and int(groups.get("rank") or -1) in range(len(launch.ranks)):
                    rank = int(groups["rank"])
                if verdict == "error":
                    reason = _joined(groups.get("what") or found[0], groups.get("detail") or "")
                    follows = bool(re.search(signs["lost_peer"], found[0]))
                    yield Finding(verdict, reason, time, rank, follows)
                    continue
                said = "" if rank is None else launch.ranks[rank].output.text
                said = said[: found.start()] if speaker is not None else said
                code = int(groups["code"])
                if signs["abort_is_exit"] and code == SKIP_STATUS:
                    yield _skip(said, time, rank)
                elif not signs["program_aborts"]:
                    reason = _joined(
                        f"the library called MPI_Abort with code {code}", _complaint(said)
                    )
                    yield Finding("error", reason, time, rank)
                else:
                    who = "a rank" if rank is None else f"rank {rank}"
                    reason = _joined(f"{who} called MPI_Abort with code {code}", _complaint(said))
                    yield Finding(verdict, reason, time, rank)


def _check_output(launch: Launch, job: Job) -> Finding:
    text = "\n".join(rank.output.text for rank in launch.ranks)
    for pattern in job["skip_if"]:
        if found := re.search(pattern, text, re.MULTILINE):
            return Finding("skip", f"the program says: {found[0]}")
    for pattern in job["forbid"]:
        if found := re.search(pattern, text, re.MULTILINE):
            line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
            return Finding("wrong", f"the output has a forbidden line: {line}")
    missing = [p for p in job["require"] if not re.search(p, text, re.MULTILINE)]
    if (missing or job["forbid"]) and any(rank.output.cut for rank in launch.ranks):
        return Finding("broken", "the output passed the size limit, so it could not all be checked")
    if missing:
        return Finding("wrong", f"the output lacks {missing[0]!r}")
    return Finding("pass", "")


def _skip(text: str, time: float, rank: int | None) -> Finding:
    return Finding("skip", _joined("the program exited 77", _last_line(text)), time, rank)


def _complaint(text: str) -> str:
    found = next(filter(None, (pattern.search(text) for pattern in _COMPLAINTS)), None)
    return found[0] if found else _last_line(text)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _first_words(text: str) -> str:
    return re.sub(r"[-=]{4,}", " ", text[:2000])


def _joined(summary: str, detail: str) -> str:
    return f"{summary}: {detail}" if detail.strip() else summary


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
