"""Puts a diagnosis into the one line that users read. No code reads that line back."""

import itertools
from collections.abc import Iterable

from matrix.core.protocol.cluster import SHARE_BYTES, SHARE_FILES
from matrix.core.protocol.comparison import BLOCK_BYTES, Difference
from matrix.core.protocol.diagnosis import (
    UNKNOWN_CALLER,
    Cause,
    Diagnosis,
    Limit,
    Movement,
    Place,
    RanksAt,
)
from matrix.core.protocol.limits import MAX_PROCESSES, SKIP_STATUS
from matrix.core.protocol.placement import spelled
from matrix.core.text import in_bytes, in_seconds, with_detail

_GROUPS_NAMED = 4
_LIMITS = {
    Limit.MEMORY: "out of memory; raise --memory, or what the host or the batch job allows",
    Limit.SHARED_MEMORY: "the job needs more shared memory than a node has; raise --memory",
    Limit.PATTERN: "this pattern takes too long to match the output",
    Limit.TIME: "the whole command ran out of time",
    Limit.PROCESSES: f"the limit of {MAX_PROCESSES} processes and threads was reached",
    Limit.STORAGE: "storage is full: the host's disk has no room left",
    Limit.SHARE_BYTES: f"storage is full: the nodes' share holds {SHARE_BYTES // 2**30} GiB",
    Limit.SHARE_FILES: f"storage is full: the nodes' share holds {SHARE_FILES:,} files (inodes)",
    Limit.OUTPUT: "the output passed the size limit, so it could not all be checked",
}
_MOVEMENTS = {
    Movement.STUCK: "stuck",
    Movement.MOVING: "still moving",
    Movement.NOT_SEEN: "not seen to move",
    Movement.STARVED: "too starved of processor time to tell whether it is stuck",
    Movement.ONE_SAMPLE: "stuck or slow",
}


def reason_for(diagnosis: Diagnosis) -> str:
    reason = _event(diagnosis)
    if diagnosis.message_lost:
        doubt = "the launcher lost a message, so `wrong` and `error` cannot be told apart"
        reason = f"{doubt}: {reason}"
    if diagnosis.layout:
        flags = f"-n {sum(diagnosis.layout)} --set layout={spelled(diagnosis.layout)}"
        where = f"--env {diagnosis.environment} " if diagnosis.environment else ""
        reason += f"; it can run with {where}{flags}"
    if diagnosis.phase:
        reason = f"before the {diagnosis.phase}, {reason}"
    if diagnosis.test:
        reason = f"{diagnosis.test}: {reason}"
    elif diagnosis.launch > 1:
        reason = f"launch {diagnosis.launch}: {reason}"
    return reason


def describe_rank(rank: int | str, spawn: int, noun: str = "rank") -> str:
    if spawn == 0:
        return f"{noun} {rank}"
    if spawn == 1:
        return f"spawned {noun} {rank}"
    return f"spawned {noun} {rank} of group {spawn}"


def describe_ranks(ranks: Iterable[int], spawn: int = 0) -> str:
    """Return the numbers in spans, as in `ranks 0-2,5`."""
    numbers, spans = sorted(set(ranks)), []
    # Consecutive ranks keep the same distance from their position in the list.
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *others = (rank for _, rank in pairs)
        spans.append(f"{first}-{others[-1]}" if others else str(first))
    return describe_rank(",".join(spans), spawn, "rank" if len(numbers) == 1 else "ranks")


def describe_ending(status: int | None, signal: str) -> str:
    if signal:
        return f"died of {signal}"
    return f"exited with status {status}"


def describe_place(place: Place) -> str:
    inside = f"in {place.mpi_call or place.function or 'an unknown place'}"
    if place.location:
        return f"{inside} ({place.location})"
    return inside


def _event(diagnosis: Diagnosis) -> str:
    who = "a rank" if diagnosis.rank is None else describe_rank(diagnosis.rank, diagnosis.spawn)
    message, status = diagnosis.message, diagnosis.status
    location = diagnosis.place.location if diagnosis.place else ""
    where = f" at {location}" if location else ""
    if diagnosis.difference:
        return _difference(diagnosis.kind, diagnosis.difference)
    match diagnosis.kind:
        case Cause.EXIT_STATUS:
            return with_detail(f"{who} {describe_ending(status, '')}{where}", message)
        case Cause.ABORT:
            return with_detail(_abort(who, diagnosis) + where, message)
        case Cause.NO_FINALIZE:
            return f"{who} exited without MPI_Finalize"
        case Cause.MISSING_MODULE:
            package = message.partition(".")[0]
            return (
                f"Python has no module {message}; add its package with --pip {package},"
                f' or with pip = ["{package}"] in repro.toml'
            )
        case Cause.MISSING_PROGRAM:
            return (
                f"MPI_Comm_spawn was given {message}, and there is no such program;"
                " make it with `build`, or list it under `data`, in repro.toml"
            )
        case Cause.MPI_ABORT:
            return with_detail(f"the library called MPI_Abort with code {status}", message)
        case Cause.SIGNAL:
            # A failed `assert` begins its message with the place, which is said already.
            _, is_placed, rest = message.partition(f"{location}: ") if location else ("", "", "")
            return with_detail(_crash(who, diagnosis), rest if is_placed else message)
        case Cause.LAUNCHER_FAILED:
            return f"the launcher {describe_ending(status, diagnosis.signal)}. {message}".strip()
        case Cause.TIMEOUT:
            return _timeout(diagnosis)
        case Cause.FINDING:
            return with_detail(f"{diagnosis.finding}{where}", message)
        case Cause.FORBIDDEN_OUTPUT if diagnosis.rank is not None:
            return f"{who} printed {message}"
        case Cause.FORBIDDEN_OUTPUT:
            return f"the output has a forbidden line: {message}"
        case Cause.MISSING_OUTPUT:
            return f"the output lacks {message!r}"
        case Cause.FAILED_BEFORE_LAUNCH:
            ending = describe_ending(status, diagnosis.signal)
            return with_detail(f"the command {ending} before any launch", message)
        case Cause.COMMAND_FAILED:
            return with_detail(f"the command {describe_ending(status, diagnosis.signal)}", message)
        case Cause.TEST_FAILED:
            said = message or "the test failed"
            return f"{said} ({location})" if location else said
        case Cause.NOTHING_LAUNCHED:
            return with_detail("the command started no MPI process, so nothing was tested", message)
        case Cause.FOREIGN_FLAG:
            return f"the launcher's flag {message} is another family's, and has no equivalent here"
        case Cause.UNKNOWN_VARIABLE:
            return f"this build does not know {message}, so the program ran without its effect"
        case Cause.SKIP_STATUS:
            return with_detail(f"the program exited {SKIP_STATUS}", message)
        case Cause.SKIP_OUTPUT:
            return f"the program says: {message}"
        case Cause.LIMIT if diagnosis.limit:
            return with_detail(_LIMITS[diagnosis.limit], message)
        case _:
            return message


def describe_changed_file(difference: Difference) -> str:
    name, reference, offset = difference.subject, difference.reference, difference.offset
    if difference.expected is None:
        return f"it wrote {name}, and {reference} did not"
    if difference.actual is None:
        return f"it did not write {name}, and {reference} did"
    if not difference.offset_is_exact:
        where = f"within the {in_bytes(BLOCK_BYTES)} from offset {offset}"
        return f"{name} differs from that of {reference} {where}"
    actual, expected = (each or "its end" for each in (difference.actual, difference.expected))
    return f"{name} differs at offset {offset}: it has {actual} where {reference} has {expected}"


def _difference(kind: Cause, difference: Difference) -> str:
    reference = difference.reference
    if kind is Cause.FILE_DIFFERS:
        return describe_changed_file(difference)
    if kind is Cause.OUTPUT_DIFFERS:
        lines = (difference.actual, difference.expected)
        actual, expected = ("no line" if line is None else f'"{line.strip()}"' for line in lines)
        return f"{difference.subject} printed {actual} where {reference} printed {expected}"
    usual, own = difference.amounts or (0, 0)
    if kind is Cause.MEMORY_GROWS:
        return (
            f"a rank's memory kept growing, by {in_bytes(own)} over the run,"
            f" against {in_bytes(usual)} on {reference}"
        )
    return f"it is slower: it takes {in_seconds(own)}, against {in_seconds(usual)} on {reference}"


def _abort(who: str, diagnosis: Diagnosis) -> str:
    call = f"called MPI_Abort with code {diagnosis.status}"
    if diagnosis.caller == UNKNOWN_CALLER:
        return f"the program or the MPI (we could not see which) {call} on {who}"
    if diagnosis.caller:
        return f"{diagnosis.caller} {call} on {who}"
    return f"{who} {call}"


def _crash(who: str, diagnosis: Diagnosis) -> str:
    died, place = f"{who} died of {diagnosis.signal}", diagnosis.place
    if place is None or not (place.mpi_call or place.function):
        return died
    # Outside MPI the innermost function is as a rule the C library's `raise`.
    if place.location and not place.mpi_call:
        return f"{died} at {place.location}"
    return f"{died} {describe_place(place)}"


def _timeout(diagnosis: Diagnosis) -> str:
    reason = f"no end within {diagnosis.timeout:g} s"
    if diagnosis.progress is Movement.RANKS_EXITED:
        return f"{reason}: every rank exited, but not the launcher"
    if diagnosis.progress:
        groups = [_group(group) for group in diagnosis.places[:_GROUPS_NAMED]]
        if len(diagnosis.places) > _GROUPS_NAMED:
            groups.append("others elsewhere")
        reason += f", {_MOVEMENTS[diagnosis.progress]}: {'; '.join(groups)}"
    return reason


def _group(group: RanksAt) -> str:
    where = describe_place(group.place) if group.place else "exited"
    return f"{describe_ranks(group.ranks, group.spawn)} {where}"
