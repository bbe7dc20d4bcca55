"""Tells which contexts of different processes are the same, and lines up their collectives.

A context whose members we are not sure of gets no views, and nothing is concluded about it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import cache

from matrix.runner.instruments.mpi.events import (
    BESIDE_THE_ROOT,
    THIS_IS_THE_ROOT,
    Collective,
    Context,
    Data,
    Fault,
    MpiProcess,
    Side,
    differ_in_name,
    fault,
    misfit,
)

_Meeting = dict[int, Collective]  # by rank in the world
_KIND = "collective-mismatch"
_Exchange = tuple[Collective, Data, Collective, Data]
_Sides = list[tuple[Collective, Side]]
# Only their own members call these, so the parent's order of collectives cannot tell them apart.
_MADE_AMONG_MEMBERS = ("Comm_create_group", "Intercomm_create")
_FROM_OUTSIDE = ("Comm_spawn", "Comm_accept", "Comm_connect", "Comm_join", "Comm_get_parent")


def _check_collectives(views: dict[int, Context]) -> tuple[list[Fault], list[_Meeting]]:
    """Return the faults, and the meetings before the first after which the order is in doubt."""
    faults: list[Fault] = []
    meetings: list[_Meeting] = []
    if any(view.is_disordered for view in views.values()):
        return faults, meetings
    for index in range(max(len(view.collectives) for view in views.values())):
        meeting = {
            rank: view.collectives[index]
            for rank, view in sorted(views.items())
            if index < len(view.collectives)
        }
        parts = list(meeting.values())
        if found := _different_calls(parts):
            return [*faults, found], meetings
        if found := _different_roots(parts) or _different_ops(parts) or _different_data(meeting):
            faults.append(found)
        if any(part.call.has_failed and "File_" not in part.call.name for part in parts):
            break
        meetings.append(meeting)
        _join(meeting)
    return faults, meetings


def _join(meeting: _Meeting) -> None:
    for part in meeting.values():
        part.meeting = meeting
    for index in range(max(len(part.starts) for part in meeting.values())):
        _join({r: part.starts[index] for r, part in meeting.items() if index < len(part.starts)})


@cache
def _plain(name: str) -> str:
    """Each rank may say in its own way where in a file it reads or writes."""
    return re.sub(r"^(File_\w+)_at_all$", r"\1_all", name)


def _different_calls(parts: list[Collective]) -> Fault | None:
    first = parts[0].call
    for other in (part.call for part in parts):
        if _plain(other.name) != _plain(first.name):
            message = (
                f"{first.process} calls {first}@0 where {other.process} calls {other}@1,"
                " in the order of their collectives"
            )
            return fault(_KIND, message, first, other)
    return None


def _root_in_the_world(part: Collective) -> int | None:
    assert part.context
    if part.root is None or part.root == BESIDE_THE_ROOT:
        return None
    return (
        part.call.process.rank if part.root == THIS_IS_THE_ROOT else part.context.peers[part.root]
    )


def _different_roots(parts: list[Collective]) -> Fault | None:
    rooted = [part for part in parts if _root_in_the_world(part) is not None]
    for other in rooted:
        if _root_in_the_world(other) != _root_in_the_world(rooted[0]):
            said = [
                "MPI_ROOT as the root" if part.root == THIS_IS_THE_ROOT else f"root {part.root}"
                for part in (rooted[0], other)
            ]
            return _disagreement(rooted[0], other, *said)
    return None


def _different_ops(parts: list[Collective]) -> Fault | None:
    reducing = [part for part in parts if part.op is not None]
    for other in reducing:
        if other.op != reducing[0].op:
            said = [part.op or "an operation of its own" for part in (reducing[0], other)]
            return _disagreement(reducing[0], other, *said)
    return None


def _disagreement(first: Collective, other: Collective, ours: str, theirs: str) -> Fault:
    message = (
        f"{first.call.process} gives {first.call}@0 {ours},"
        f" but {other.call.process} gives it@1 {theirs}"
    )
    return fault(_KIND, message, first.call, other.call)


def _different_data(meeting: _Meeting) -> Fault | None:
    doubtful = None
    for sender, sent, receiver, received in _exchanges(meeting):
        is_certain = misfit(sent, received) is not None
        if is_certain or (not doubtful and differ_in_name(sent, received)):
            if sender.op is not None:
                message = _disagreement(sender, receiver, str(sent), str(received)).message
            else:
                message = (
                    f"{sender.call.process} sends {sent} in {sender.call}@0,"
                    f" but {receiver.call.process} expects {received} from it@1"
                )
            doubtful = fault(_KIND, message, sender.call, receiver.call, is_certain=is_certain)
            if is_certain:
                break
    return doubtful


def _exchanges(meeting: _Meeting) -> Iterator[_Exchange]:
    """Yield each pair of descriptions that must agree."""
    parts = list(meeting.values())
    name = parts[0].call.name.lower()
    if "reduce" in name or "scan" in name:
        yield from _reductions(parts, is_scattered="scatter" in name)
    elif "neighbor" in name:
        yield from _between_neighbours(meeting)
    else:
        senders = [(part, side) for part in parts if (side := _sent_by(part, name))]
        receivers = [(part, part.receive) for part in parts if part.receive]
        receivers = _representatives(receivers, senders)
        for sender, send in _representatives(senders, receivers):
            for receiver, receive in receivers:
                ours, theirs = sender.context, receiver.context
                assert ours and theirs
                if ours.peers == theirs.group:
                    yield sender, _piece(send, theirs.rank), receiver, _piece(receive, ours.rank)


def _representatives(sides: _Sides, opposite: _Sides) -> _Sides:
    """Where the other side treats all ranks alike, one of each kind is enough."""
    if any(len(side.pieces) > 1 for _, side in opposite):
        return sides
    kinds: dict[object, tuple[Collective, Side]] = {}
    for part, side in sides:
        assert part.context
        kinds.setdefault((tuple(side.pieces), part.context.group[0]), (part, side))
    return list(kinds.values())


def _sent_by(part: Collective, name: str) -> Side | None:
    """With MPI_IN_PLACE, the receive arguments describe what is sent too."""
    if part.send or not part.receive or not part.context or "all" not in name:
        return part.send
    if "allgather" in name:
        return Side([_piece(part.receive, part.context.rank)], None)
    return part.receive


def _piece(side: Side, peer: int) -> Data:
    return side.pieces[peer] if len(side.pieces) > 1 else side.pieces[0]


def _reductions(parts: list[Collective], is_scattered: bool) -> Iterator[_Exchange]:
    sides = [(part, side) for part in parts if (side := part.receive or part.send)]
    for part, side in sides:
        # The two groups of an intercommunicator scatter in pieces of their own.
        if not (is_scattered and part.context and part.context.remote):
            for ours, theirs in zip(sides[0][1].pieces, side.pieces, strict=False):
                yield sides[0][0], ours, part, theirs


def _between_neighbours(meeting: _Meeting) -> Iterator[_Exchange]:
    for sender in meeting.values():
        assert sender.context
        for receiver in meeting.values():
            if not sender.send or not receiver.receive or not receiver.context:
                continue
            sources, targets = receiver.receive.neighbours or [], sender.send.neighbours or []
            # The standard and the libraries differ on the order of several edges between two ranks.
            if sources.count(sender.context.rank) == targets.count(receiver.context.rank) == 1:
                sent = _piece(sender.send, targets.index(receiver.context.rank))
                received = _piece(receiver.receive, sources.index(sender.context.rank))
                yield sender, sent, receiver, received


def identify(world: list[MpiProcess]) -> Iterator[Fault]:
    """Give the contexts their views, and check the collectives of each, parents first."""
    children: dict[Collective, Context] = {}
    roots: dict[Hashable, list[Context]] = defaultdict(list)
    for process in world:
        seen: Counter[Hashable] = Counter()
        for number, context in enumerate(process.contexts):
            call, members = context.made_by, _members(context)
            if call is None:
                roots[number, members].append(context)
            elif call.name.startswith(_FROM_OUTSIDE) or not _is_plausible(context):
                continue
            elif call.name not in _MADE_AMONG_MEMBERS:
                children |= {each: context for each in call.started if isinstance(each, Collective)}
            else:
                seen[call.name, members] += 1
                roots[call.name, members, seen[call.name, members]].append(context)
    waiting = [views for views in roots.values() if _is_same_everywhere(views)]
    while waiting:
        views = {view.group[view.rank]: view for view in waiting.pop()}
        for view in views.values():
            view.views = views
        faults, meetings = _check_collectives(views)
        yield from faults
        for meeting in meetings:
            waiting += _made_in(meeting, children)


def _members(context: Context) -> Hashable:
    return frozenset((context.group, context.remote))


def _is_plausible(context: Context) -> bool:
    """Members outside the world are negative. The rest would be a bug of the library."""
    everyone = context.group + context.remote
    if min(everyone, default=-1) < 0 or len(set(everyone)) < len(everyone):
        return False
    return context.group[context.rank : context.rank + 1] == (context.process.rank,)


def _is_same_everywhere(views: list[Context]) -> bool:
    first = views[0]
    if first.made_by is None:
        return True
    # Threads may make such communicators in any order.
    if any(len(view.process.threads) > 1 for view in views):
        return False
    return len(views) == len(first.group + first.remote)


def _made_in(
    meeting: dict[int, Collective], children: dict[Collective, Context]
) -> list[list[Context]]:
    """Return the views of each context that one collective made, if its members agree on it."""
    made: dict[Hashable, list[Context]] = defaultdict(list)
    for part in meeting.values():
        if part in children:
            made[_members(children[part])].append(children[part])

    def is_agreed(views: list[Context]) -> bool:
        absent = set(views[0].group + views[0].remote) - {view.process.rank for view in views}
        return not any(rank in meeting and meeting[rank].call.has_returned for rank in absent)

    return [views for views in made.values() if is_agreed(views)]
