"""Pairs each receive with its send, and replays the calls to find races and deadlocks."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from matrix.runner.instruments.mpi.events import (
    ANY,
    Call,
    Collective,
    Context,
    Fault,
    Misfit,
    MpiProcess,
    Operation,
    Transfer,
    differ_in_name,
    fault,
    misfit,
)

_MOST_STEPS_TOLD = 4
_SEND_FIX = (
    "Do not rely on buffering: use MPI_Sendrecv, or post MPI_Irecv before sending, or let one"
    " side receive first."
)
_Stuck = dict[MpiProcess, tuple[Operation, MpiProcess]]  # what each waits in, and for whom


@dataclass
class Mailbox:
    """The transfers to one process on one communicator, each list in its order."""

    sends: dict[int, list[Transfer]] = field(default_factory=lambda: defaultdict(list))  # by source
    receives: list[Transfer] = field(default_factory=list)


def match(world: list[MpiProcess]) -> dict[Context, Mailbox]:
    """Return each mailbox by its receiver's view."""
    mailboxes: dict[Context, Mailbox] = defaultdict(Mailbox)
    for process in world:
        for call in process.calls:
            for transfer in call.started:
                if isinstance(transfer, Transfer):
                    _post(transfer, mailboxes)
    for context, mailbox in mailboxes.items():
        _match_in(mailbox, context, world)
    return mailboxes


def _post(transfer: Transfer, mailboxes: dict[Context, Mailbox]) -> None:
    context = transfer.context
    if not context or not context.views or transfer.is_cancelled:
        transfer.is_unsure = True
    elif not transfer.is_send:
        mailboxes[context].receives.append(transfer)
    elif transfer.call.has_failed or context.peers[transfer.peer] not in context.views:
        transfer.is_unsure = True
    else:
        receiver = context.views[context.peers[transfer.peer]]
        mailboxes[receiver].sends[context.rank].append(transfer)


class _Queue:
    """One rank's sends that no receive has taken."""

    def __init__(self, sends: list[Transfer]) -> None:
        self._by_tag: dict[int, deque[Transfer]] = defaultdict(deque)
        for send in sends:
            self._by_tag[send.tag].append(send)
            self._by_tag[ANY].append(send)

    def first(self, tag: int) -> Transfer | None:
        sends = self._by_tag[tag]
        while sends and sends[0].match:
            sends.popleft()
        return sends[0] if sends else None


def _match_in(mailbox: Mailbox, context: Context, world: list[MpiProcess]) -> None:
    queues = {source: _Queue(sends) for source, sends in mailbox.sends.items()}
    sides = [mailbox.receives, *mailbox.sends.values()]
    # The order of calls in the log need not be the order in which the library saw them.
    is_sure = all(len({each.call.thread for each in side}) <= 1 for side in sides)
    for receive in mailbox.receives:
        if not is_sure:
            break
        is_sure = _match_one(receive, queues, mailbox)
        if is_sure and not receive.match and _has_completed(receive):
            is_sure = _sender_is_out_of_sight(receive, context, world)
    if not is_sure:
        for side in sides:
            for transfer in side:
                transfer.is_unsure = transfer.is_unsure or not transfer.match


def _has_completed(transfer: Transfer) -> bool:
    return transfer.completed_by is not None and transfer.completed_by.has_returned


def _sender_is_out_of_sight(receive: Transfer, context: Context, world: list[MpiProcess]) -> bool:
    """A message from nowhere means that we misread something, unless its sender's log is full."""
    receive.is_unsure = True
    source = receive.status[0] if receive.peer == ANY and receive.status else receive.peer
    return 0 <= source < len(context.peers) and "full" in world[context.peers[source]].notes


def _match_one(receive: Transfer, queues: dict[int, _Queue], mailbox: Mailbox) -> bool:
    """Return whether we can still tell which message each later receive takes."""
    sources = queues if receive.peer == ANY else [receive.peer]
    firsts = {each: queues[each].first(receive.tag) for each in sources if each in queues}
    candidates = {source: send for source, send in firsts.items() if send}
    if not candidates:
        return True
    if receive.is_cancelled is None:
        return False
    if receive.peer != ANY:
        send = candidates[receive.peer]
    elif receive.status and receive.status[0] in candidates:
        send = candidates[receive.status[0]]
    elif receive.status:
        return True
    elif len(candidates) == 1 and receive is mailbox.receives[-1] and not _has_completed(receive):
        (send,) = candidates.values()  # as when a truncation has ended the job
    else:
        return False
    if send.is_cancelled is None or (receive.status and receive.status[1] != send.tag):
        return False
    receive.match = send
    receive.rivals = tuple(each for each in candidates.values() if each is not send)
    if receive.mode != "probe":
        send.match = receive
    return True


def faults_in(mailboxes: dict[Context, Mailbox]) -> Iterator[Fault]:
    for context, mailbox in mailboxes.items():
        for sends in mailbox.sends.values():
            for send in sends:
                if send.match:
                    yield from _misfits(send, send.match)
                elif send.data and not send.is_unsure and context.process.has_finished:
                    yield _never_received(send, context.process)


def hopeless_receives(
    mailboxes: dict[Context, Mailbox], world: list[MpiProcess]
) -> Iterator[Fault]:
    """A rank that polls is never certainly stuck, but this is what it may be polling for."""
    for context, mailbox in mailboxes.items():
        if context.process.notes & {"Finalize", "Abort", "full"}:
            continue
        for receive in mailbox.receives:
            if receive.match or receive.is_unsure or receive.completed_by or receive.peer == ANY:
                continue
            sender = world[context.peers[receive.peer]]
            if sender.has_finished:
                message = (
                    f"{receive.call}@0 of {context.process} can never complete:"
                    f" {sender} reaches MPI_Finalize without sending its message"
                )
                yield fault("deadlock", message, receive.call, is_certain=False)


def _misfits(send: Transfer, receive: Transfer) -> Iterator[Fault]:
    if not send.data or not receive.data:
        return
    found = misfit(send.data, receive.data)
    if found in (None, Misfit.SHORTER) and not differ_in_name(send.data, receive.data):
        return
    is_too_long = found is Misfit.LONGER
    message = (
        f"{send.call.process} sends {send.data} with {send.call}@1, but {receive.call.process}"
        f" {'has room for' if is_too_long else 'receives that as'} {receive.data}"
        f" in {receive.call}@0"
    )
    kind = "truncation" if is_too_long else "type-mismatch"
    is_certain = found in (Misfit.LONGER, Misfit.TYPE)
    yield fault(kind, message, receive.call, send.call, is_certain=is_certain)


def _never_received(send: Transfer, receiver: MpiProcess) -> Fault:
    send.is_unsure = True  # so that it is not told again as a deadlock
    message = (
        f"{send.call.process} sends a message with tag {send.tag} in {send.call}@0,"
        f" but {receiver} reaches MPI_Finalize without receiving it"
    )
    found = fault("message-never-received", message, send.call)
    is_waited_for = send.completed_by is not None and not send.completed_by.has_returned
    return replace(found, is_a_hang=is_waited_for)


def find_races(world: list[MpiProcess], mailboxes: dict[Context, Mailbox]) -> Iterator[Fault]:
    """Find wildcards that could have taken another message. The calls must have their clocks.

    A race as such is legal, and most programs with a wildcard mean to have one.
    """
    has_failed = not all("Finalize" in process.notes for process in world)
    clocks_tell_all = all(map(_is_ordered_by_messages_alone, world))
    for mailbox in mailboxes.values():
        for receive in mailbox.receives:
            for rival in receive.rivals:
                if receive.mode == "probe" or not _could_come_first(rival, receive):
                    continue
                message = (
                    f"{receive.call}@0 of {receive.call.process} takes any source, and could have"
                    f" taken the message of {rival.call.process}@1"
                )
                if starved := _starved_without(rival, mailbox):
                    message += f". Its {starved.call}@2 would then wait for ever"
                    is_certain = clocks_tell_all and _is_posted_regardless(starved, receive)
                    calls = (receive.call, rival.call, starved.call)
                    yield fault("message-race", message, *calls, is_certain=is_certain)
                elif has_failed:
                    message += " instead, which matters if the program expects one order"
                    yield fault("message-race", message, receive.call, rival.call, is_certain=False)


def _is_ordered_by_messages_alone(process: MpiProcess) -> bool:
    if len(process.threads) > 1 or process.unchecked or not process.has_finished:
        return False
    if any(context.memory or not context.views for context in process.contexts):
        return False
    return not any(each.is_unsure for call in process.calls for each in call.started)


def _could_come_first(rival: Transfer, receive: Transfer) -> bool:
    """It could if nothing makes it wait for the send that won."""
    assert receive.match
    winner, clock = receive.match.call, rival.call.clock
    return clock is not None and clock[winner.process.rank or 0] < winner.position


def _starved_without(send: Transfer, mailbox: Mailbox) -> Transfer | None:
    """Return the receive that names this send's rank, and has no later message to take."""
    receive = send.match
    if not receive or receive.peer == ANY or not send.context:
        return None
    return receive if mailbox.sends[send.context.rank][-1] is send else None


def _is_posted_regardless(receive: Transfer, wildcard: Transfer) -> bool:
    """A receive that is posted later may depend on what the wildcard took."""
    wait, first_wait = receive.completed_by, wildcard.completed_by
    if not wait or not first_wait or wait.waits_for != "all":
        return False
    return receive.call.position < first_wait.position


def _partners(operation: Operation) -> Iterator[tuple[int | None, Call | None]]:
    """Yield each rank that the operation needs, and its call if it made one. None is any rank."""
    context = operation.context
    if operation.is_unsure or not context or not context.views:
        return
    if isinstance(operation, Transfer) and operation.mode != "buffered":
        if operation.match:
            yield operation.match.call.process.rank, operation.match.call
        else:
            yield (context.peers[operation.peer] if operation.peer >= 0 else None), None
    elif isinstance(operation, Collective) and operation.meeting:
        for rank in _neighbours(operation, context.group + context.remote):
            part = operation.meeting.get(rank)
            yield rank, part.call if part else None


def _neighbours(operation: Collective, ranks: tuple[int, ...]) -> tuple[int, ...]:
    if not operation.receive or operation.receive.neighbours is None:
        return ranks
    return tuple(ranks[each] for each in operation.receive.neighbours if 0 <= each < len(ranks))


class Replay:
    """Runs the logged calls again, on an MPI that buffers no send and ends no collective early."""

    def __init__(self, world: list[MpiProcess]) -> None:
        self.world = world
        self._positions = dict.fromkeys(world, 0)

    def current(self, process: MpiProcess) -> Call | None:
        position = self._positions[process]
        return process.calls[position] if position < len(process.calls) else None

    def has_entered(self, call: Call | None) -> bool:
        return call is not None and call.position <= self._positions[call.process]

    def is_complete(self, operation: Operation) -> bool:
        return all(self.has_entered(call) for _, call in _partners(operation))

    def can_return(self, call: Call) -> bool:
        # What one thread waits for, another may bring about.
        if not call.waits or call.is_interrupted or len(call.process.threads) > 1:
            return True
        complete = (all(map(self.is_complete, request)) for request in call.waits)
        return any(complete) if call.waits_for == "any" else all(complete)

    def skip_to_the_end(self) -> None:
        """Take the job as it really stood when the logs ended."""
        for process in self.world:
            is_inside = process.calls and not process.calls[-1].has_returned
            self._positions[process] = len(process.calls) - (1 if is_inside else 0)

    def run(self, with_clocks: bool) -> None:
        """Go on until no process can. Clocks then say which calls must come before which."""
        for rank, process in enumerate(self.world):
            if with_clocks and process.calls:
                process.calls[0].clock = [0 if r == rank else -1 for r in range(len(self.world))]
        while sum(map(self._advance, self.world)):
            pass

    def _advance(self, process: MpiProcess) -> int:
        before = self._positions[process]
        while (call := self.current(process)) and self.can_return(call) and self._chose_alike(call):
            self._positions[process] += 1
            if call.clock and (following := self.current(process)):
                following.clock = self._clock_after(call, call.clock)
        return self._positions[process] - before

    def _chose_alike(self, call: Call) -> bool:
        """After a wait for any request, the log is valid only if it is the same that completes."""
        if call.waits_for != "any" or len(call.process.threads) > 1:
            return True
        chosen = (each for request in call.waits for each in request if each.completed_by is call)
        return all(map(self.is_complete, chosen))

    def _clock_after(self, call: Call, before: list[int]) -> list[int]:
        clock = list(before)
        for request in call.waits:
            for operation in request:
                for _, partner in _partners(operation):
                    if partner and partner.clock:
                        clock = list(map(max, clock, partner.clock))
        assert call.process.rank is not None
        clock[call.process.rank] = call.position + 1
        return clock


def find_deadlocks(replay: Replay, mailboxes: dict[Context, Mailbox]) -> Iterator[Fault]:
    """Yield a fault for each cycle of waiting ranks, and each wait for a rank that has finished.

    A call whose partners have all come counts as one that returns, whatever the library did with
    it. So a hang of the library is never taken for a deadlock.
    """
    stuck = _stuck_for_ever(replay)
    if not stuck or _could_match_otherwise(replay, mailboxes):
        return
    told: set[MpiProcess] = set()
    for first in stuck:
        chain = [first]
        while chain[-1] in stuck and chain[-1] not in chain[:-1]:
            chain.append(stuck[chain[-1]][1])
        chain = chain[chain.index(chain[-1]) :] if chain[-1] in stuck else chain[-2:]
        if chain[0] not in told:
            told.update(chain[:-1])
            yield _describe(chain, stuck, replay, mailboxes)


def _stuck_for_ever(replay: Replay) -> _Stuck:
    """Start from all who wait, and drop each whom a rank that may go on could release."""
    waiting: dict[MpiProcess, Call] = {}
    finished = set()
    for process in replay.world:
        call = replay.current(process)
        if call is None and process.has_finished:
            finished.add(process)
        elif call and not replay.can_return(call) and not _has_a_way_out(call):
            waiting[process] = call
    while True:
        still = finished | waiting.keys()
        holds = {process: _held_by(call, still, replay) for process, call in waiting.items()}
        stuck = {process: hold for process, hold in holds.items() if hold}
        if len(stuck) == len(waiting):
            return stuck
        waiting = {process: waiting[process] for process in stuck}


def _has_a_way_out(call: Call) -> bool:
    """A test may fail, and a thread that has not called MPI yet may still do so."""
    process = call.process
    may_call_later = {"threads", "multiple"} <= process.notes and not process.has_finished
    return call.waits_for == "found" or call.name == "Win_test" or may_call_later


def _held_by(
    call: Call, still: set[MpiProcess], replay: Replay
) -> tuple[Operation, MpiProcess] | None:
    holds = [list(_holders(request, still, replay)) for request in call.waits]
    if call.waits_for == "any" and not all(holds):
        return None
    # A send is named only if buffering it would set the call free.
    every = [hold for request in holds for hold in request]
    return min(every, key=lambda hold: _may_be_buffered(hold[0]), default=None)


def _may_be_buffered(operation: Operation) -> bool:
    return isinstance(operation, Transfer) and operation.mode == "send"


def _holders(
    request: list[Operation], still: set[MpiProcess], replay: Replay
) -> Iterator[tuple[Operation, MpiProcess]]:
    for operation in request:
        for rank, call in _partners(operation):
            if replay.has_entered(call):
                continue
            if isinstance(operation, Transfer) and operation.peer == ANY:
                assert operation.context
                senders = [replay.world[each] for each in operation.context.peers]
                if still.issuperset(senders):
                    others = [each for each in senders if each is not operation.call.process]
                    waiting = [each for each in others if replay.current(each)]
                    yield operation, (waiting or others or senders)[0]
            elif rank is not None and replay.world[rank] in still:
                yield operation, replay.world[rank]


def _could_match_otherwise(replay: Replay, mailboxes: dict[Context, Mailbox]) -> bool:
    """Say whether a wildcard that waits for its own message could take another that is there."""
    for mailbox in mailboxes.values():
        for receive in mailbox.receives:
            is_waiting = replay.has_entered(receive.call) and not replay.is_complete(receive)
            if is_waiting and any(replay.has_entered(rival.call) for rival in receive.rivals):
                return True
    return False


def _describe(
    chain: list[MpiProcess], stuck: _Stuck, replay: Replay, mailboxes: dict[Context, Mailbox]
) -> Fault:
    calls = [call for process in chain[:-1] if (call := replay.current(process))]
    operations = [stuck[process][0] for process in chain[:-1]]
    steps = []
    for index, (call, operation) in enumerate(zip(calls, operations, strict=True)):
        started = "" if operation.call is call else f", on its {operation.call},"
        whom = "itself" if chain[index + 1] is call.process else str(chain[index + 1])
        if isinstance(operation, Transfer) and operation.peer == ANY:
            whom = f"any rank, such as {whom}"
        steps.append(f"{call.process} waits in {call}@{index}{started} for {whom}")
    if len(steps) > _MOST_STEPS_TOLD:
        steps[_MOST_STEPS_TOLD - 1 : -1] = [f"so on through {len(steps)} ranks"]
    message = ", and ".join(steps)
    if chain[-1] not in stuck:
        message += ", which reaches MPI_Finalize without the matching call"
    if near := _near_miss(operations[0], mailboxes):
        assert isinstance(operations[0], Transfer)
        how = "on another communicator" if near.tag == operations[0].tag else f"with tag {near.tag}"
        message += f". The message that {near.call.process} sends@{len(calls)} goes {how}"
        return fault("deadlock", message, *calls, near.call)
    sends = any(map(_may_be_buffered, operations))
    if sends:
        message += ". The program relies on buffering, which no MPI promises"
    elif any(call.has_returned for call in calls):
        message += ". It got through only because a call returned early, which no MPI promises"
    return fault("deadlock", message, *calls, suggested_fix=_SEND_FIX if sends else "")


def _near_miss(operation: Operation, mailboxes: dict[Context, Mailbox]) -> Transfer | None:
    """Return a message that nothing receives, to the process of a receive that has none."""
    if not isinstance(operation, Transfer) or operation.is_send or operation.match:
        return None
    for context, mailbox in mailboxes.items():
        if context.process is operation.call.process and operation.data:
            for sends in mailbox.sends.values():
                for send in sends:
                    is_alike = context is operation.context and send.tag == operation.tag
                    if not send.match and send.data and not is_alike:
                        return send
    return None
