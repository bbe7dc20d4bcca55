"""Applies every rule to a job's logs, and gives findings with the program's own lines."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from matrix.core.protocol.diagnosis import Blame, Checked, Finding, Severity, Site, merged
from matrix.runner.instruments.mpi import collectives, matching, one_sided
from matrix.runner.instruments.mpi import matching as deadlocks
from matrix.runner.instruments.mpi import matching as races
from matrix.runner.instruments.mpi.events import (
    SUGGESTED_FIXES,
    Access,
    Call,
    CallSite,
    Fault,
    MpiProcess,
    Observation,
    Transfer,
    fault,
)
from matrix.runner.instruments.mpi.log import logs_in, read_log
from matrix.runner.instruments.mpi.matching import Replay

# An observation of these kinds is made in one call, but is about an earlier one.
_ABOUT_THE_EARLIER_CALL = ("leak", "missing-wait", "buffer-changed")
# A library may refuse these, so a test of its error handling commits them on purpose.
_REFUSABLE = ("invalid-argument", "request-misuse", "rma-epoch", "rma-out-of-window", "truncation")
# A program that has seen a wrong result, and gives up, may leave these behind.
_LEFT_BEHIND = ("missing-wait", "message-never-received", "missing-finalize")
_HARMLESS_EXTENSIONS = re.compile(r"MPIX_(Query_|GPU_query|.*_x$)")
_MOST_OF_A_KIND = 10
# A library that is going to buffer a send, or to end a collective early, has done so by then.
_QUIET_SECONDS = 0.5
_ENDLESS = ("collective-mismatch", "concurrent-collectives")


class LineFinder(Protocol):
    """`CheckedLaunch` is one."""

    def own_line(self, file: str, line: int | str) -> str: ...

    def own_lines(self, module: str, addresses: Iterable[int]) -> dict[int, str]: ...


def check_logs(folder: Path, size: int, finder: LineFinder) -> Checked:
    processes = _processes_in(folder)
    if not processes:
        return Checked("mpi", inactive="it saw no MPI call, as happens if the MPI is linked in")
    extensions = _extensions_used(processes)
    findings = _findings_of(_faults_of(processes, sees_all_calls=not extensions), finder)
    if not findings and all(p.rank is None and "sessions" not in p.notes for p in processes):
        return Checked("mpi", inactive="no rank came back from MPI_Init")
    return Checked("mpi", findings, tuple(_not_checked(processes, size, extensions)))


def is_deadlocked(folder: Path, size: int) -> bool:
    logs = [log.stat() for log in logs_in(folder)]
    if len(logs) < size or time.time() - max(log.st_mtime for log in logs) < _QUIET_SECONDS:
        return False
    return _is_endless(folder, sum(log.st_size for log in logs))


@lru_cache(maxsize=16)
def _is_endless(folder: Path, logged_bytes: int) -> bool:
    """The answer holds until the logs grow."""
    processes = _processes_in(folder)
    inside = [any(not call.has_returned for call in process.calls) for process in processes]
    if not any(inside) or not all(
        i or p.has_finished for i, p in zip(inside, processes, strict=True)
    ):
        return False
    faults = _faults_of(processes, sees_all_calls=not _extensions_used(processes))
    return any(each.is_certain and (each.is_a_hang or each.kind in _ENDLESS) for each in faults)


def _processes_in(folder: Path) -> list[MpiProcess]:
    processes = [read_log(log.read_text(errors="replace")) for log in logs_in(folder)]
    return sorted(processes, key=lambda process: (not process.name.isdigit(), process.rank or 0))


def _worlds_of(processes: list[MpiProcess]) -> list[list[MpiProcess]]:
    """Return the processes of each MPI_COMM_WORLD by rank, with empty ones for missing logs."""
    groups: dict[str, list[MpiProcess]] = defaultdict(list)
    for process in processes:
        if process.rank is not None:
            groups[process.name.rpartition("-")[0]].append(process)
    worlds = []
    for group in groups.values():
        by_rank = {process.rank: process for process in group}
        # Otherwise each rank has run several MPI programs, which we cannot tell apart.
        if len(by_rank) == len(group) and len({process.size for process in group}) == 1:
            ranks = range(group[0].size)
            worlds.append([by_rank.get(r) or MpiProcess(rank=r, notes={"full"}) for r in ranks])
    return worlds


def _faults_of(processes: list[MpiProcess], sees_all_calls: bool) -> list[Fault]:
    shared = [each for world in _worlds_of(processes) for each in _shared_faults(world)]
    faults = [each for process in processes for each in _local_faults(process)]
    # A call with an invalid argument is left out of the log, and its partner would look alone.
    has_gaps = any(each.kind == "invalid-argument" and each.is_certain for each in faults)
    left_out = ("deadlock", "message-never-received") if has_gaps else ()
    faults += [each for each in shared if each.kind not in left_out]
    goes_on_after_errors = any(map(_survives_an_error, processes))
    has_given_up = any(process.exit_status or "Abort" in process.notes for process in processes)

    def is_in_doubt(each: Fault) -> bool:
        if each.kind in _REFUSABLE and _tests_error_handling(each.places[0].process):
            return True
        if each.kind in _LEFT_BEHIND and has_given_up:
            return True
        return goes_on_after_errors or not sees_all_calls

    return [replace(each, is_certain=False) if is_in_doubt(each) else each for each in faults]


def _shared_faults(world: list[MpiProcess]) -> Iterator[Fault]:
    yield from collectives.identify(world)
    for process in world:
        yield from one_sided.check_epochs(process)
    mailboxes = matching.match(world)
    yield from matching.faults_in(mailboxes)
    has_rivals = any(each.rivals for box in mailboxes.values() for each in box.receives)
    has_windows = any(context.memory for process in world for context in process.contexts)
    real, unbuffered = Replay(world), Replay(world)
    real.skip_to_the_end()
    real.run(with_clocks=False)
    unbuffered.run(with_clocks=has_rivals or has_windows)
    hangs = [replace(each, is_a_hang=True) for each in deadlocks.find_deadlocks(real, mailboxes)]
    yield from hangs or deadlocks.find_deadlocks(unbuffered, mailboxes)
    if not hangs:
        yield from matching.hopeless_receives(mailboxes, world)
    yield from races.find_races(world, mailboxes)
    if has_windows:
        yield from one_sided.check_accesses(world)


def _local_faults(process: MpiProcess) -> Iterator[Fault]:
    for observation in process.observations:
        if observation.kind == "missing-wait" and "late calls" in process.notes:
            continue
        is_refused = observation.call.has_failed or not observation.call.has_returned
        if observation.certainty != "suspected" or is_refused:
            yield _from_observation(observation, is_refused)
    if process.exit_status == 0 and "Finalize" not in process.notes and process.calls:
        message = f"{process} ends without MPI_Finalize, after {process.calls[0]}@0"
        yield fault("missing-finalize", message, process.calls[0])


def _from_observation(observation: Observation, is_refused: bool) -> Fault:
    process, places = observation.call.process, [CallSite.of(observation.call)]
    if observation.other_name:
        places.append(CallSite(process, observation.other_site, observation.other_name))
    if observation.kind in _ABOUT_THE_EARLIER_CALL:
        places.reverse()
    if observation.kind in ("leak", "missing-wait"):
        del places[1:]
    is_certain = observation.certainty == "certain" or (
        observation.certainty == "if refused" and is_refused
    )
    if observation.certainty == "if filled":
        is_certain = not _takes_short_messages(
            process, {observation.call.site, observation.other_site}
        )
    message = f"MPI_{places[0].name}@0 of {process} {observation.message}"
    return Fault(observation.kind, is_certain, message, tuple(places))


def _takes_short_messages(process: MpiProcess, sites: set[int]) -> bool:
    """Say whether a receive at one of the sites has left the end of its buffer untouched."""
    started = (each for call in process.calls if call.site in sites for each in call.started)
    return any(
        each.data and each.match and each.match.data and each.match.data.size < each.data.size
        for each in started
        if isinstance(each, Transfer)
    )


def _failed_calls(process: MpiProcess) -> list[Call]:
    """An error handler may also leave a call by throwing, and then the call never returns."""
    is_sequential = len(process.threads) == 1

    def was_left(call: Call) -> bool:
        return not call.has_returned and call is not process.calls[-1] and call.name != "Finalize"

    # A call on a file returns its error by default, and harms nothing else.
    calls = (call for call in process.calls if not call.name.startswith("File_"))
    return [call for call in calls if call.has_failed or (is_sequential and was_left(call))]


def _aborts_at_its_first_error(process: MpiProcess) -> bool:
    return len(_failed_calls(process)) == 1 and "Abort" in process.notes


def _survives_an_error(process: MpiProcess) -> bool:
    """What MPI does after an error is undefined, so we can be sure of nothing."""
    return bool(_failed_calls(process)) and not _aborts_at_its_first_error(process)


def _tests_error_handling(process: MpiProcess) -> bool:
    # mpi4py sets a handler for every program.
    sets_a_handler = "handles errors" in process.notes and not process.lines
    return sets_a_handler and not _aborts_at_its_first_error(process)


def _extensions_used(processes: list[MpiProcess]) -> set[str]:
    """Return the calls from outside the standard that the program's executable names."""
    modules = {m for process in processes for stack in process.stacks.values() for m, _ in stack}
    names: set[str] = set()
    for module in modules:
        if ".so" not in Path(module).name and Path(module).is_file():
            found = re.findall(rb"\0P?(MPIX_[A-Z][a-z]\w*)(?=\0)", Path(module).read_bytes())
            names.update(name.decode() for name in found)
    return {name for name in names if not _HARMLESS_EXTENSIONS.match(name)}


def _not_checked(processes: list[MpiProcess], size: int, extensions: set[str]) -> Iterator[str]:
    """The rules must have been applied."""
    notes = {note for process in processes for note in process.notes}
    started = [each for process in processes for call in process.calls for each in call.started]
    if names := extensions.union(*(process.unchecked for process in processes)):
        yield f"what these calls do: {', '.join(sorted(names))}"
    if "full" in notes:
        calls = min(len(process.calls) for process in processes if "full" in process.notes)
        yield f"deadlocks, matching and epochs after a rank's first {calls:,} calls"
    if len({process.name for process in processes if process.name.isdigit()}) < size:
        yield "the ranks in which no MPI call was seen"
    if any(process.contexts and not process.contexts[0].views for process in processes):
        yield "deadlocks and matching, since a rank ran more than one MPI program"
    elif "sessions" in notes:
        yield "deadlocks, matching and leaks in a program that uses sessions"
    elif any(not each.context or not each.context.views for each in started):
        yield "communication with spawned or connected processes, or among ranks in doubt"
    if any(len(process.threads) > 1 for process in processes):
        yield "deadlocks and the order of messages in ranks where several threads call MPI"
    if any(isinstance(each, Access) for each in started):
        yield "the program's own loads and stores in a window"


def _findings_of(faults: list[Fault], finder: LineFinder) -> tuple[Finding, ...]:
    # A loop repeats its fault, and the first time says it all.
    distinct: dict[object, Fault] = {}
    for each in faults:
        distinct.setdefault((each.kind, each.is_certain, each.places), each)
    line_of = _lines_of({place for each in distinct.values() for place in each.places}, finder)
    seen: Counter[object] = Counter()
    kept = []
    for finding in merged(_finding(each, line_of) for each in distinct.values()):
        seen[finding.kind, finding.severity] += 1
        if seen[finding.kind, finding.severity] <= _MOST_OF_A_KIND:
            kept.append(finding)
    return tuple(kept)


def _lines_of(places: set[CallSite], finder: LineFinder) -> Callable[[CallSite], str]:
    addresses: dict[str, set[int]] = defaultdict(set)
    for place in places:
        for module, address in place.process.stacks.get(place.site, ()):
            addresses[module].add(address)
    known = {module: finder.own_lines(module, each) for module, each in addresses.items()}

    def line_of(place: CallSite) -> str:
        frames = place.process.stacks.get(place.site, ())
        lines = [known[module].get(address, "") for module, address in frames]
        for frame in place.process.lines.get(place.site, ()):
            file, _, line = frame.rpartition(":")
            lines.append(finder.own_line(file, line))
        return next(filter(None, lines), "")

    return line_of


def _finding(fault: Fault, line_of: Callable[[CallSite], str]) -> Finding:
    lines = [line_of(place) for place in fault.places]

    def at_line(mark: re.Match[str]) -> str:
        line = lines[int(mark[1])]
        return f" ({line})" if line else ""

    first, *others = fault.places
    ranks = {place.process.shown_rank for place in fault.places}
    return Finding(
        kind=fault.kind,
        severity=Severity.ERROR if fault.is_certain else Severity.WARNING,
        blame=Blame.PROGRAM,
        rank=first.process.shown_rank,
        location=lines[0],
        message=re.sub(r"@(\d+)", at_line, fault.message),
        checker="mpi",
        call=f"MPI_{first.name}",
        ranks=tuple(sorted(rank for rank in ranks if rank is not None)),
        sites=tuple(
            Site(place.process.shown_rank, line, f"MPI_{place.name}")
            for place, line in zip(others, lines[1:], strict=True)
        ),
        mend=fault.suggested_fix or SUGGESTED_FIXES[fault.kind],
    )
