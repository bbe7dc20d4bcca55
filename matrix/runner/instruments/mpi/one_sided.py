"""Follows each window's epochs, and checks one-sided accesses against it and each other."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from matrix.runner.instruments.mpi.events import (
    Access,
    Blocks,
    Call,
    Context,
    EpochCall,
    Fault,
    Misfit,
    MpiProcess,
    Transfer,
    fault,
    misfit,
)

_EVERY_RANK = None
_POSTED, _COMPLETED = 0, 1  # the tags of the messages that stand for general active targets
# Each piece of memory is compared with at most this many that overlap it.
_MOST_NEIGHBOURS = 16
_READS = ("get", "MPI_NO_OP")
_PLAIN = ("get", "put")
_ANY_LOCK = "any lock"


@dataclass
class _Epochs:
    """The calls whose epochs are open on one window."""

    fence: Call | None = None
    start: Call | None = None
    post: Call | None = None
    locks: dict[int | None, Call] = field(default_factory=dict)
    # By target, the accesses that are not complete there, and those not even at the origin.
    pending: dict[int, list[Access]] = field(default_factory=dict)
    unflushed: dict[int, list[Access]] = field(default_factory=dict)

    @property
    def opened(self) -> Call | None:
        """An open access epoch, apart from a fence's, which begins only with its first access."""
        return self.start or next(iter(self.locks.values()), None)

    @property
    def unfenced(self) -> Call | None:
        firsts = (accesses[0] for accesses in self.pending.values())
        return next((each.call for each in firsts if each.opened_by is self.fence), None)


def check_epochs(process: MpiProcess) -> Iterator[Fault]:
    """Yield the first fault of each window, since its state is in doubt from then on."""
    windows: dict[Context, _Epochs] = defaultdict(_Epochs)
    broken: set[Context] = set()
    for call in process.calls:
        access = next((each for each in call.started if isinstance(each, Access)), None)
        window = access.context if access else call.epoch.window if call.epoch else None
        if not window or window in broken:
            continue
        found = _access(access, windows[window]) if access else _synchronise(call, windows[window])
        if found:
            yield found
        if found or call.has_failed:
            broken.add(window)
    for window, epochs in windows.items():
        left_open = epochs.unfenced or epochs.opened or epochs.post
        if left_open and process.has_finished and window not in broken:
            yield _fault(left_open, "begins something that no call completes before MPI_Finalize")


def _fault(call: Call, complaint: str, other: Call | None = None) -> Fault:
    message = f"{call}@0 of {call.process} {complaint}"
    return fault("rma-epoch", message, *filter(None, (call, other)))


def _access(access: Access, epochs: _Epochs) -> Fault | None:
    opener = epochs.locks.get(access.target) or epochs.locks.get(_EVERY_RANK)
    if epochs.start and epochs.start.epoch:
        group = epochs.start.epoch.group
        opener = epochs.start if group is None or access.target in group else None
    elif not epochs.locks:
        opener = epochs.fence
    if not opener and epochs.opened:
        complaint = f"has the target {access.target}, which {epochs.opened}@1 does not cover"
        return _fault(access.call, complaint, epochs.opened)
    if not opener:
        return _fault(
            access.call, "comes outside any epoch: no fence, lock or start has opened one"
        )
    access.opened_by = opener
    epochs.pending.setdefault(access.target, []).append(access)
    epochs.unflushed.setdefault(access.target, []).append(access)
    return None


def _synchronise(call: Call, epochs: _Epochs) -> Fault | None:
    assert call.epoch
    name, target = call.name.removeprefix("Win_"), call.epoch.target
    if found := _overlap(call, name, epochs) or _unopened(call, name, epochs):
        return found
    if name == "fence":
        epochs.fence = None if call.epoch.none_succeed else call
    elif name in ("lock", "lock_all"):
        epochs.locks[target] = call
    elif name in ("unlock", "unlock_all"):
        del epochs.locks[target]
    elif name == "start":
        epochs.start = call
        _exchange(call, call.epoch, "receive", _POSTED)
    elif name == "post":
        epochs.post = call
        _exchange(call, call.epoch, "buffered", _POSTED)
    elif name == "complete" and epochs.start:
        _exchange(call, epochs.start.epoch, "buffered", _COMPLETED)
        epochs.start = None
    elif name in ("wait", "test") and epochs.post:
        _exchange(call, epochs.post.epoch, "receive", _COMPLETED)
        epochs.post = None
    if name.startswith(("fence", "unlock", "flush", "complete")):
        _complete(call, epochs, is_local="local" in name)
    return None


def _overlap(call: Call, name: str, epochs: _Epochs) -> Fault | None:
    """Return the fault of a call that comes while an epoch is open that excludes it."""
    assert call.epoch
    other = None
    if name in ("fence", "free"):
        other = epochs.opened or epochs.post
    elif name == "lock":
        other = epochs.start or epochs.locks.get(call.epoch.target) or epochs.locks.get(_EVERY_RANK)
    elif name in ("lock_all", "start"):
        other = epochs.opened
    elif name == "post":
        other = epochs.post
    if other:
        return _fault(call, f"comes while the epoch of {other}@1 is still open", other)
    if name in ("lock", "lock_all", "start", "free") and epochs.unfenced:
        complaint = f"comes before a fence has completed {epochs.unfenced}@1"
        return _fault(call, complaint, epochs.unfenced)
    if name == "fence" and call.epoch.none_precede and epochs.unfenced:
        complaint = f"asserts MPI_MODE_NOPRECEDE, but completes {epochs.unfenced}@1"
        return _fault(call, complaint, epochs.unfenced)
    return None


def _unopened(call: Call, name: str, epochs: _Epochs) -> Fault | None:
    assert call.epoch
    if name.startswith("unlock") and call.epoch.target not in epochs.locks:
        return _fault(call, f"has no {str(call).replace('unlock', 'lock')} before it")
    if name.startswith("flush") and not epochs.locks:
        return _fault(call, "comes outside the epoch of any lock")
    if name == "complete" and not epochs.start:
        return _fault(call, "has no MPI_Win_start before it")
    if name in ("wait", "test") and not epochs.post:
        return _fault(call, "has no MPI_Win_post before it")
    return None


def _complete(call: Call, epochs: _Epochs, is_local: bool) -> None:
    assert call.epoch
    for target in list(epochs.pending) if call.epoch.target is None else [call.epoch.target]:
        for access in epochs.unflushed.pop(target, ()):
            if not access.completed_by or access.completed_by.position > call.position:
                access.completed_by = call
        if not is_local:
            for access in epochs.pending.pop(target, ()):
                access.closed_by = call


def _exchange(call: Call, opening: EpochCall | None, mode: str, tag: int) -> None:
    """Let the call send a notice to each rank of the epoch's group, or wait for one from each."""
    assert opening
    if opening.group is None:
        for view in (opening.window.views or {}).values():
            view.views = None
    for peer in opening.group or ():
        if 0 <= peer < len(opening.window.group):
            notice = Transfer(call, opening.window, call, mode=mode, peer=peer, tag=tag)
            call.started.append(notice)
            call.waits.append([notice])


class _Touch(NamedTuple):
    """One stretch of a process's memory that an access reads or writes."""

    start: int
    end: int
    effect: str
    access: Access
    is_local: bool = False  # it is the origin's buffer, which lies in its own window


def check_accesses(world: list[MpiProcess]) -> Iterator[Fault]:
    """The accesses must know their epochs, and the calls their clocks."""
    touches: dict[tuple[Context, Hashable], list[_Touch]] = defaultdict(list)
    started = (each for process in world for call in process.calls for each in call.started)
    accesses = [each for each in started if isinstance(each, Access) and not each.call.has_failed]
    # With these, a program can order its accesses in ways that we do not see.
    has_atomics = any(each.effect not in _PLAIN for each in accesses)
    for access in accesses:
        yield from _misfits(access)
        window = access.context
        target = window.views.get(window.group[access.target]) if window and window.views else None
        if not window or not target or not target.memory or not access.blocks:
            continue
        offset = access.displacement * target.memory.unit
        yield from _outside(access, offset, target)
        for epoch in _epochs_of(access, has_atomics):
            start = target.memory.base + offset
            touches[target, epoch] += _touches(access, access.blocks, start, access.effect)
            if access.opened_by and access.opened_by.name == "Win_fence":
                touches[window, epoch] += _touches(access, access.read, 0, "get", is_local=True)
                touches[window, epoch] += _touches(access, access.written, 0, "put", is_local=True)
    for (target, epoch), group in touches.items():
        for first, second in _overlapping(group):
            if found := _conflict(first, second, target, across_locks=epoch == _ANY_LOCK):
                yield found


def _misfits(access: Access) -> Iterator[Fault]:
    assert access.origin_data and access.target_data
    sides = [access.origin_data, access.target_data]
    found = misfit(*reversed(sides)) if access.effect in _READS else misfit(*sides)
    if found in (Misfit.TYPE, Misfit.LONGER):
        message = (
            f"{access.call}@0 of {access.call.process} has {access.origin_data} at the origin,"
            f" but {access.target_data} at the target"
        )
        yield fault("type-mismatch" if found is Misfit.TYPE else "truncation", message, access.call)


def _outside(access: Access, offset: int, target: Context) -> Iterator[Fault]:
    assert access.blocks and target.memory and target.made_by
    first, end = offset + access.blocks[0][0], offset + sum(access.blocks[-1])
    if target.memory.size >= 0 and (first < 0 or end > target.memory.size):
        message = (
            f"{access.call}@0 of {access.call.process} reaches bytes {first} to {end - 1} of the"
            f" window of {target.process}@1, which has {target.memory.size}"
        )
        # A shared window's parts adjoin, and a target's type may cover more than is transferred.
        is_certain = "shared" not in target.made_by.name and _is_exact(access)
        yield fault(
            "rma-out-of-window", message, access.call, target.made_by, is_certain=is_certain
        )


def _is_exact(access: Access) -> bool:
    assert access.origin_data and access.target_data
    return access.origin_data.size >= access.target_data.size


def _epochs_of(access: Access, has_atomics: bool) -> list[Hashable]:
    """Return a name for each stretch of time that the access may share with others."""
    opener = access.opened_by
    if not opener or not opener.epoch:
        return []
    if opener.name == "Win_fence":
        meetings = [getattr(each, "meeting", None) for each in opener.started]
        return [id(meeting) for meeting in meetings if meeting] or [opener]
    if opener.name == "Win_start":
        notices = [each for each in opener.started if isinstance(each, Transfer)]
        return [n.match.call if n.match else opener for n in notices if n.peer == access.target]
    own = (opener, access.closed_by)
    return [own] if opener.epoch.is_exclusive or has_atomics else [own, _ANY_LOCK]


def _touches(
    access: Access, blocks: Blocks | None, offset: int, effect: str, is_local: bool = False
) -> list[_Touch]:
    return [
        _Touch(offset + start, offset + start + length, effect, access, is_local)
        for start, length in blocks or ()
    ]


def _overlapping(touches: list[_Touch]) -> Iterator[tuple[_Touch, _Touch]]:
    effects = {touch.effect for touch in touches}
    if effects.issubset(_READS) or (len(effects) == 1 and "put" not in effects):
        return
    reaching: list[_Touch] = []
    for touch in sorted(touches, key=lambda each: each.start):
        reaching = [each for each in reaching[-_MOST_NEIGHBOURS:] if each.end > touch.start]
        for earlier in reaching:
            yield earlier, touch
        reaching.append(touch)


def _conflict(first: _Touch, second: _Touch, target: Context, across_locks: bool) -> Fault | None:
    effects = {first.effect, second.effect}
    if (
        effects.issubset(_READS)
        or effects.isdisjoint(_PLAIN)
        or (first.is_local and second.is_local)
    ):
        return None
    a, b = sorted((first.access, second.access), key=lambda each: each.call.position)
    if a is b or (across_locks and not _are_concurrent(a, b)):
        return None
    if a.call.process is b.call.process and _has_fetched(a, b):
        return None
    # The outcome is undefined even so, but no library makes other bytes of two equal writes.
    is_repeated = effects == {"put"} and first[:2] == second[:2] and a.checksum == b.checksum != 0
    is_certain = not (across_locks or is_repeated) and _is_exact(a) and _is_exact(b)
    message = (
        f"{b.call}@0 of {b.call.process} and {a.call}@1 of {a.call.process} touch the same bytes"
        f" of the window of {target.process} at once, and at least one of them writes"
    )
    has_threads = len(a.call.process.threads) > 1
    return fault("rma-conflict", message, b.call, a.call, is_certain=is_certain and not has_threads)


def _has_fetched(earlier: Access, later: Access) -> bool:
    """An access that has brought its result back is over at the target too."""
    end = earlier.earliest_end
    return earlier.written != [] and end is not None and end.position < later.call.position


def _are_concurrent(a: Access, b: Access) -> bool:
    if a.call.process is b.call.process:
        return False
    for earlier, later in ((a, b), (b, a)):
        end = earlier.earliest_end if earlier.effect == "get" else earlier.closed_by
        if not end or not later.call.clock:
            return False
        if later.call.clock[earlier.call.process.rank or 0] >= end.position:
            return False
    return True
