"""Applies every rule to the processes of a job, and decides which faults are certain."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from matrix.runner.checkers.mpi import accesses, contexts, deadlocks, epochs, matching, races
from matrix.runner.checkers.mpi.events import Call, MpiProcess, Observation, Transfer
from matrix.runner.checkers.mpi.faults import CallSite, Fault, fault
from matrix.runner.checkers.mpi.replay import Replay

# An observation of these kinds is made in one call, but is about an earlier one.
_ABOUT_THE_EARLIER_CALL = ("leak", "missing-wait", "buffer-changed")
# A library may refuse these, so a test of its error handling commits them on purpose.
_REFUSABLE = ("invalid-argument", "request-misuse", "rma-epoch", "rma-out-of-window", "truncation")
# A program that has seen a wrong result, and gives up, may leave these behind.
_LEFT_BEHIND = ("missing-wait", "message-never-received", "missing-finalize")


def worlds_of(processes: list[MpiProcess]) -> list[list[MpiProcess]]:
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


def faults_of(processes: list[MpiProcess], sees_all_calls: bool = True) -> list[Fault]:
    shared = [each for world in worlds_of(processes) for each in _shared_faults(world)]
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
    yield from contexts.identify(world)
    for process in world:
        yield from epochs.follow(process)
    mailboxes = matching.match(world)
    yield from matching.faults_in(mailboxes)
    has_rivals = any(each.rivals for box in mailboxes.values() for each in box.receives)
    has_windows = any(context.memory for process in world for context in process.contexts)
    real, unbuffered = Replay(world), Replay(world)
    real.skip_to_the_end()
    real.run(with_clocks=False)
    unbuffered.run(with_clocks=has_rivals or has_windows)
    hangs = [replace(each, is_a_hang=True) for each in deadlocks.find(real, mailboxes)]
    yield from hangs or deadlocks.find(unbuffered, mailboxes)
    if not hangs:
        yield from matching.hopeless_receives(mailboxes, world)
    yield from races.find(world, mailboxes)
    if has_windows:
        yield from accesses.check(world)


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
