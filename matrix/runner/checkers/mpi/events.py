"""What the processes of a job did, as their logs tell it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from matrix.runner.checkers.mpi.signatures import Data

ANY = -1  # as a source or a tag
# The roots of an intercommunicator's collective that are no ranks.
THIS_IS_THE_ROOT, BESIDE_THE_ROOT = -1, -2

Blocks = list[tuple[int, int]]  # each a start and a length in bytes, in order


@dataclass(eq=False)
class MpiProcess:
    """A process is one rank of one MPI_COMM_WORLD."""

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
    """A context is one process's view of a communicator, a window or a file."""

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
    """This is one process's part of a window."""

    base: int
    size: int  # -1 in a dynamic window
    unit: int


@dataclass(eq=False, slots=True)
class Call:
    """A call is one that a process has entered."""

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
    """An operation is a piece of communication that a call starts."""

    call: Call
    context: Context | None
    completed_by: Call | None = None
    is_unsure: bool = False  # so nothing is concluded from it


@dataclass(eq=False, slots=True)
class Transfer(Operation):
    """A transfer is a send, a receive or a probe."""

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
    """A side is what a rank sends in a collective, or what it receives."""

    pieces: list[Data]  # one for each peer, or one for all
    neighbours: list[int] | None


@dataclass(eq=False, slots=True)
class Collective(Operation):
    """A collective is one rank's part in a collective call."""

    root: int | None = None
    op: str | None = None  # empty for an operation of the program's own
    send: Side | None = None
    receive: Side | None = None
    starts: "list[Collective]" = field(default_factory=list)  # if it is persistent
    meeting: "dict[int, Collective]" = field(default_factory=dict)  # by rank in the world


@dataclass(eq=False, slots=True)
class Access(Operation):
    """An access is a one-sided call's."""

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
    """These are the arguments of a call that synchronises a window."""

    window: Context
    target: int | None
    is_exclusive: bool
    none_precede: bool
    none_succeed: bool
    group: list[int] | None


class Observation(NamedTuple):
    """An observation is what the process itself found wrong with a call."""

    call: Call
    kind: str
    certainty: str
    message: str
    other_site: int
    other_name: str
