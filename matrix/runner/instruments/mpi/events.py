"""What the processes of a job did, as their logs tell it, and the faults that rules find."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

_MOST_RUNS = 2000
_INT_BYTES = 4
ANY = -1  # as a source or a tag
# The roots of an intercommunicator's collective that are no ranks.
THIS_IS_THE_ROOT, BESIDE_THE_ROOT = -1, -2
Blocks = list[tuple[int, int]]  # each a start and a length in bytes, in order
SUGGESTED_FIXES = {
    "buffer-changed": "Leave the buffer alone until the operation is complete, or use another.",
    "buffer-overlap": "Give each operation its own buffer, or use MPI_IN_PLACE in a collective.",
    "collective-mismatch": "Have every rank of the communicator call the same collectives, in the"
    " same order, with the same root, operation and amount of data.",
    "concurrent-collectives": "Give each thread a communicator of its own, duplicated before the"
    " threads start.",
    "deadlock": "Give each call a partner that can be reached: check the ranks, tags and"
    " communicators, and use MPI_Sendrecv or post MPI_Irecv before sending.",
    "invalid-argument": "Correct the argument.",
    "leak": "Free it before MPI_Finalize.",
    "message-never-received": "Receive every message before MPI_Finalize, with the sender's tag and"
    " communicator.",
    "message-race": "Name the source, or give the messages different tags.",
    "missing-finalize": "Call MPI_Finalize on every rank before it ends.",
    "missing-wait": "Complete every request with MPI_Wait or MPI_Test before MPI_Finalize.",
    "outside-mpi": "Call MPI_Init once, first, and MPI_Finalize once, last.",
    "request-misuse": "Complete each request once, before it is started again or freed.",
    "rma-conflict": "Put a fence or a flush between the accesses, or use MPI_Accumulate for both.",
    "rma-epoch": "Make each access between a call that opens an epoch and the one that closes it.",
    "rma-out-of-window": "Check the displacement, which counts in the target's `disp_unit`, and the"
    " window's size, which is in bytes.",
    "thread-level": "Ask MPI_Init_thread for the level that the threads need, and check what it"
    " provides.",
    "truncation": "Make the receive's count at least as large as the message.",
    "type-mismatch": "Use the same datatypes on both sides.",
}


class Basic(NamedTuple):
    name: str
    size: int


Run = tuple[Basic, int]
Signature = tuple[Run, ...]


class Data(NamedTuple):
    elements: int
    signature: Signature | None

    @property
    def size(self) -> int:
        return self.elements * sum(basic.size * count for basic, count in self.signature or ())

    def __str__(self) -> str:
        runs = self.signature or ()
        if not self.size:
            return "no data"
        if len(runs) == 1:
            return f"{self.elements * runs[0][1]} {runs[0][0].name}"
        shown = [f"{count} {basic.name}" for basic, count in runs[:4]]
        if len(runs) > len(shown):
            shown.append("...")
        return f"{self.elements} of {{{', '.join(shown)}}}"


class Misfit(Enum):
    TYPE = auto()
    LONGER = auto()
    SHORTER = auto()


def basic(name: str, size: int) -> Signature:
    if name.startswith("MPI_2"):
        return ((Basic(name.replace("2", "", 1), size // 2), 2),)
    if pair := re.fullmatch(r"(MPI_(FLOAT|DOUBLE|LONG|SHORT|LONG_DOUBLE))_INT", name):
        return (Basic(pair[1], size - _INT_BYTES), 1), (Basic("MPI_INT", _INT_BYTES), 1)
    return ((Basic(name, size), 1),)


def derived(parts: list[Data]) -> Signature | None:
    """Return the signature of the parts in a row, or None if it is unknown or too long."""
    runs: list[Run] = []
    for part in parts:
        if part.signature is None and part.elements:
            return None
        for steps, (each, count) in enumerate(_runs(part)):
            if steps + len(runs) > 2 * _MOST_RUNS:
                return None
            if runs and runs[-1][0] == each:
                runs[-1] = (each, runs[-1][1] + count)
            else:
                runs.append((each, count))
    return tuple(runs)


@lru_cache(maxsize=4096)
def misfit(sent: Data, received: Data) -> Misfit | None:
    if any(data.signature is None and data.elements for data in (sent, received)):
        return None
    names = {each.name for data in (sent, received) for each, _ in data.signature or ()}
    if "MPI_PACKED" in names and len(names) > 1:
        return None  # it matches anything, and a library may add a header to it
    as_bytes = "MPI_BYTE" in names
    if not as_bytes and _differ(sent, received, _representation):
        return Misfit.TYPE
    if sent.size > received.size:
        return Misfit.LONGER
    if sent.size < received.size:
        return Misfit.SHORTER
    return None


@lru_cache(maxsize=4096)
def differ_in_name(sent: Data, received: Data) -> bool:
    """Say whether the types differ at all, as MPI_LONG does from MPI_INT64_T or from MPI_BYTE."""
    names = {each.name for data in (sent, received) for each, _ in data.signature or ()}
    return "MPI_PACKED" not in names and _differ(sent, received, lambda each: each)


def _representation(each: Basic) -> Basic:
    if "COMPLEX" in each.name:
        return Basic("real", each.size // 2)
    if re.search("FLOAT|DOUBLE|REAL", each.name):
        return Basic("real", each.size)
    is_unsigned = each.name.startswith(("MPI_UNSIGNED", "MPI_UINT")) and each.size > 1
    return Basic("unsigned" if is_unsigned else "integer", each.size)


def _runs(data: Data) -> Iterator[Run]:
    runs = data.signature or ()
    if len(runs) == 1 and data.elements > 0:
        yield runs[0][0], runs[0][1] * data.elements
    elif runs:
        for _ in range(data.elements):
            yield from runs


def _differ(first: Data, second: Data, view: Callable[[Basic], Basic]) -> bool:
    """Compare the two as far as the shorter goes. Both repeat, so the start is enough."""
    ours, theirs = (
        ((view(each), each.size * count) for each, count in _runs(data)) for data in (first, second)
    )
    other, left = None, 0
    steps = itertools.count()
    for each, size in ours:
        while size > 0:
            if not left:
                other, left = next(theirs, (None, 0))
            if other is None or next(steps) > 4 * _MOST_RUNS:
                return False
            if each != other:
                return True
            taken = min(size, left)
            size, left = size - taken, left - taken
    return False


@dataclass(eq=False)
class MpiProcess:
    name: str = ""  # of its record in the launch
    rank: int | None = None  # None before MPI_Init has returned
    size: int = 0
    calls: list["Call"] = field(default_factory=list)
    contexts: list["Context"] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)
    observations: list["Observation"] = field(default_factory=list)
    unchecked: set[str] = field(default_factory=set)
    stacks: dict[int, list[tuple[str, int]]] = field(default_factory=dict)  # modules and addresses
    lines: dict[int, list[str]] = field(default_factory=dict)  # Python's stacks, as `file:line`
    threads: set[int] = field(default_factory=set)  # those that made a call
    exit_status: int | None = None

    def __str__(self) -> str:
        spawned = "spawned " if self.name.startswith("spawned") else ""
        return "a process" if self.shown_rank is None else f"{spawned}rank {self.shown_rank}"

    @property
    def shown_rank(self) -> int | None:
        """The launcher's number stands in for a rank that MPI has not given."""
        return int(self.name) if self.rank is None and self.name.isdigit() else self.rank

    @property
    def has_finished(self) -> bool:
        """Whether the log holds all that this process will ever send or receive."""
        if "Finalize" not in self.notes or "full" in self.notes:
            return False
        if "callbacks done" in self.notes and "late calls" not in self.notes:
            return True
        return any(call.name == "Finalize" and call.has_returned for call in self.calls)


@dataclass(eq=False)
class Context:
    """One process's view of a communicator, a window or a file."""

    process: MpiProcess
    made_by: "Call | None" = None
    parent: "Context | None" = None
    rank: int = 0
    group: tuple[int, ...] = ()  # ranks in the world
    remote: tuple[int, ...] = ()
    collectives: list["Collective"] = field(default_factory=list)
    is_disordered: bool = False  # threads have called collectives on it at once
    memory: "Memory | None" = None
    # Each member's view, by its rank in the world. It is None unless we are sure who they are.
    views: "dict[int, Context] | None" = None

    @property
    def peers(self) -> tuple[int, ...]:
        return self.remote or self.group


class Memory(NamedTuple):
    """One process's part of a window."""

    base: int
    size: int  # -1 in a dynamic window
    unit: int


@dataclass(eq=False, slots=True)
class Call:
    process: MpiProcess
    position: int  # among the process's calls
    thread: int
    name: str  # without `MPI_` and `_c`
    site: int
    has_returned: bool = False
    has_failed: bool = False
    is_interrupted: bool = False  # a callback or another thread called MPI before it returned
    started: "list[Operation]" = field(default_factory=list)
    waits: "list[list[Operation]]" = field(default_factory=list)  # each those of one request
    # `all` or `any` of them. Or it has `found` them complete, and could have gone on without.
    waits_for: str = "all"
    epoch: "EpochCall | None" = None
    clock: list[int] | None = None  # for each rank, its last call that is known to come before

    def __str__(self) -> str:
        return f"MPI_{self.name}"


@dataclass(eq=False, slots=True)
class Operation:
    call: Call
    context: Context | None
    completed_by: Call | None = None
    is_unsure: bool = False  # so nothing is concluded from it


@dataclass(eq=False, slots=True)
class Transfer(Operation):
    mode: str = ""
    peer: int = 0
    tag: int = 0
    data: Data | None = None
    status: tuple[int, int] | None = None  # the source and the tag that a wildcard turned out to be
    is_cancelled: bool | None = False  # None if that was asked for, and we do not know the outcome
    match: "Transfer | None" = None
    rivals: "tuple[Transfer, ...]" = ()  # other ranks' sends that a wildcard would have taken too

    @property
    def is_send(self) -> bool:
        return self.mode in ("send", "buffered", "synchronous")


class Side(NamedTuple):
    """What a rank sends in a collective, or what it receives."""

    pieces: list[Data]  # one for each peer, or one for all
    neighbours: list[int] | None


@dataclass(eq=False, slots=True)
class Collective(Operation):
    root: int | None = None
    op: str | None = None  # empty for an operation of the program's own
    send: Side | None = None
    receive: Side | None = None
    starts: "list[Collective]" = field(default_factory=list)  # if it is persistent
    meeting: "dict[int, Collective]" = field(default_factory=dict)  # by rank in the world


@dataclass(eq=False, slots=True)
class Access(Operation):
    target: int = 0
    displacement: int = 0
    effect: str = ""  # `put`, `get`, `swap` or an operation's name
    origin_data: Data | None = None
    target_data: Data | None = None
    checksum: int = 0  # of what it sends
    blocks: Blocks | None = None  # from the displacement
    read: Blocks | None = None  # in the origin's memory
    written: Blocks | None = None
    opened_by: Call | None = None  # the call that opened its epoch
    closed_by: Call | None = None  # the one that completed it at the target
    perhaps_completed_by: Call | None = None  # the first wait for a handle that it shares

    @property
    def earliest_end(self) -> Call | None:
        """Return the first call that can have completed it at the origin."""
        ends = [each for each in (self.completed_by, self.perhaps_completed_by) if each]
        return min(ends, key=lambda each: each.position, default=None)


class EpochCall(NamedTuple):
    window: Context
    target: int | None
    is_exclusive: bool
    none_precede: bool
    none_succeed: bool
    group: list[int] | None


class Observation(NamedTuple):
    """What the process itself found wrong with a call."""

    call: Call
    kind: str
    certainty: str
    message: str
    other_site: int
    other_name: str


class CallSite(NamedTuple):
    process: MpiProcess
    site: int
    name: str

    @classmethod
    def of(cls, call: Call) -> "CallSite":
        return cls(call.process, call.site, call.name)


@dataclass(frozen=True)
class Fault:
    """The first place is the one to blame. In the message, `@1` stands for the line of the next."""

    kind: str
    is_certain: bool
    message: str
    places: tuple[CallSite, ...]
    suggested_fix: str = ""  # if there is a better one than the kind's
    is_a_hang: bool = False  # the real job is stuck in it


def fault(
    kind: str, message: str, *calls: Call, is_certain: bool = True, suggested_fix: str = ""
) -> Fault:
    return Fault(kind, is_certain, message, tuple(map(CallSite.of, calls)), suggested_fix)
