"""Reads and writes the files of the watcher, `watch.c`, and of the observer, `observe.c`."""

import bisect
import os
import signal
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from matrix.core.protocol.job import OnCrash
from matrix.core.protocol.messages import ProcessOutput

LAUNCHER = "launcher"
SPAWNED = "spawned"  # the one command file of all spawned processes, and how their names begin
# The runner makes these in a script's launch. With the first, the watcher lets go of a signal or an
# ending that it holds back. With the second, the launcher exits 124.
RELEASED, CUT = "released", "cut"
RENEWED = "renewed"  # grows as the ranks of `run-tests` begin a test, each with its own time limit
HOLDS_FAULTS, REPORTS, RESUMES = 1, 2, 4  # the duties of `tracer.h`
OUTPUT_BYTES = 2 * 1024 * 1024  # of all ranks together, at the start and again at the end
_OF_THE_WHOLE_RANK = ("end_requested", "emulates", "gone")
_OF_A_FAULT = ("thread", "sent", "fault")
_LEAST_OUTPUT_BYTES = 32 * 1024


@dataclass(frozen=True)
class Event:
    time: float
    number: int
    text: str = ""


@dataclass
class Output:
    """What a process printed, with the time at which each piece came."""

    text: str = ""
    cut: bool = False
    starts: list[int] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def time_of(self, position: int) -> float:
        return self.times[bisect.bisect_right(self.starts, position) - 1]

    def since(self, moment: float) -> "Output":
        first = bisect.bisect_left(self.times, moment)
        if first == len(self.starts):
            return Output()
        begin = self.starts[first]
        starts = [start - begin for start in self.starts[first:]]
        return Output(self.text[begin:], self.cut, starts, self.times[first:])


@dataclass(frozen=True)
class Calls:
    """What the observer saw of one process's use of MPI."""

    started_mpi: bool = False
    unfinalized: bool = False  # it called MPI_Init, and then not MPI_Finalize
    abort: Event | None = None  # with the code, and the caller
    missing: Event | None = None  # with a program that it tried to spawn
    unwatched: Event | None = None  # with such a program, which the MPI started all the same
    unmade_window: int = 0  # the bytes that it asked for and did not get
    no_space: Event | None = None  # with a file for which it could not reserve space
    machine: str = ""  # as its `uname -m` would print it
    executable: Event | None = None  # with its time of change in milliseconds, and its path
    leaving: Event | None = None  # with its status and, unless that is 0, who ended it
    running: Event | None = None  # when MPI_Init returned, with its private memory in KiB
    finalize: Event | None = None  # likewise
    library: str = ""  # as MPI_Get_library_version gives it, with spaces for newlines
    library_ends_a_line: bool = False
    standard: str = ""
    library_file: str = ""
    complaint: str = ""  # a `WRONG:` line in the file to which its output was sent

    @property
    def is_in_init(self) -> bool:
        return self.started_mpi and not self.running


@dataclass(frozen=True)
class Record:
    """The first event of each kind for one process, and what that printed."""

    events: dict[str, Event]
    output: Output = field(default_factory=Output)
    calls: Calls = Calls()
    memory: tuple[Event, ...] = ()  # samples in KiB, if they were asked for
    is_wrapped: bool = False  # the watcher started a wrapper, and this is the process within it

    @property
    def ending(self) -> Event | None:
        return self.events.get("exit") or self.events.get("signal")

    @property
    def status(self) -> int | None:
        return self.events["exit"].number if "exit" in self.events else None

    @property
    def signal(self) -> str:
        return signal_name(self.events["signal"].number) if "signal" in self.events else ""

    @property
    def succeeded(self) -> bool:
        """Whether it exited 0, and left MPI in order if it had entered it."""
        return self.status == 0 and not self.calls.unfinalized and not self.calls.abort

    @property
    def failed(self) -> bool:
        return self.ending is not None and not self.succeeded

    @property
    def running(self) -> bool:
        return "started" in self.events and not self.ending and "gone" not in self.events

    @property
    def used_mpi(self) -> bool:
        return self.calls.started_mpi or not self.events.keys().isdisjoint({"unseen", "helper"})

    @property
    def has_an_unsigned_death(self) -> bool:
        """Whether it died of a signal that the launcher may have sent, though we saw no sender."""
        return "signal" in self.events and self.events["signal"].text == "unsigned"

    @property
    def may_have_been_ended(self) -> bool:
        """Whether its ending may be the launcher's doing."""
        return "end_requested" in self.events or self.has_an_unsigned_death

    def as_output(self, name: str) -> ProcessOutput:
        started, output = "started" in self.events, self.output
        return ProcessOutput(name, started, self.status, self.signal, output.text, output.cut)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def bytes_to_keep(ranks: int) -> int:
    return max(OUTPUT_BYTES // ranks, _LEAST_OUTPUT_BYTES)


def note(folder: Path, name: str, kind: str, number: int, text: str = "") -> None:
    """Add an event, as the watcher would."""
    with (folder / f"{name}.events").open("a") as events:
        events.write(f"{time.time():.6f} {kind} {number} {text}\n")


def write_command(
    folder: Path,
    name: str,
    command: list[str],
    variables: dict[str, str],
    keep: int,
    on_crash: OnCrash = "nothing",
    stdin: str = "/dev/null",
    passes_on: bool = False,
) -> None:
    words = [str(keep), on_crash, stdin, "1" if passes_on else "0", str(len(variables))]
    words += [*(f"{k}={v}" for k, v in variables.items()), *command]
    (folder / f"{name}.command").write_bytes(b"".join(os.fsencode(w) + b"\0" for w in words))


def read_command(folder: Path, name: str) -> str:
    return os.fsdecode(_read(folder / f"{name}.command")).replace("\0", " ")


def read_events(folder: Path, name: str) -> Record:
    """Return the record without its output. Its calls are read once the process has ended.

    A rank is the process that called MPI_Init. If a wrapper starts several, the record is that of
    the first to fail, or else of one that still runs.
    """
    notes = read_notes(folder / f"{name}.events")
    wrapper = Record(_first_of_each(notes))
    if "started" not in wrapper.events:
        return wrapper
    pids = [event.number for kind, event in notes if kind == "member"]
    if not pids or read_calls(folder, name, wrapper.events["started"].number).started_mpi:
        return _with_calls(wrapper, folder, name)
    members = [_member(folder, name, pid, wrapper) for pid in pids]
    for member in members:
        if member.failed:
            return member
    unended = [member for member in members if not member.ending]
    if unended and wrapper.running:
        return unended[-1]
    return replace(wrapper, calls=(unended or members)[-1].calls, is_wrapped=True)


def _member(folder: Path, name: str, pid: int, wrapper: Record) -> Record:
    events = _first_of_each(read_notes(folder / f"{member_name(name, pid)}.events"))
    if "end_requested" in events:  # by the wrapper, as `timeout` does
        events["abandoned"] = events.pop("end_requested")
    events |= {kind: each for kind, each in wrapper.events.items() if kind in _OF_THE_WHOLE_RANK}
    events["started"] = replace(wrapper.events["started"], number=pid)
    return _with_calls(Record(events, is_wrapped=True), folder, name)


def member_name(name: str, pid: int) -> str:
    return f"in-{name}-{pid}"


def read_calls(folder: Path, name: str, pid: int) -> Calls:
    lines = read_notes(folder / f"{name}.{pid}.calls")
    first, windows = _first_of_each(lines), [each for each in lines if "window" in each[0]]

    def text(kind: str) -> str:
        return first[kind].text if kind in first else ""

    return Calls(
        started_mpi="init" in first or "session" in first,
        unfinalized="init" in first and "finalize" not in first,
        abort=first.get("abort"),
        missing=first.get("missing"),
        unwatched=first.get("unwatched"),
        unmade_window=windows[-1][1].number if windows and windows[-1][0] == "window" else 0,
        no_space=first.get("no-space"),
        machine=text("machine"),
        executable=first.get("executable"),
        leaving=first.get("leaving"),
        running=first.get("running"),
        finalize=first.get("finalize"),
        library=text("library"),
        library_ends_a_line="library" in first and bool(first["library"].number),
        standard=text("standard"),
        library_file=text("library-file"),
        complaint=text("complaint"),
    )


def read_record(folder: Path, name: str) -> Record:
    record = read_events(folder, name)
    if "started" in record.events and not record.calls.started_mpi:
        record = replace(record, calls=read_calls(folder, name, record.events["started"].number))
    memory = tuple(event for _, event in read_notes(folder / f"{name}.memory"))
    return replace(record, output=read_output(folder, name), memory=memory)


def renewals(folder: Path) -> int:
    return len(_read(folder / RENEWED))


def mark(folder: Path, name: str) -> None:
    (folder / name).touch()


def _with_calls(record: Record, folder: Path, name: str) -> Record:
    if record.running:
        return record
    calls, events = read_calls(folder, name, record.events["started"].number), record.events
    if not record.ending and calls.leaving:  # neither a tracer nor a parent of ours saw it end
        events = events | {"exit": replace(calls.leaving, text="")}
    return replace(record, events=events, calls=calls)


def _first_of_each(lines: list[tuple[str, Event]]) -> dict[str, Event]:
    """A fault is the last one, since a program may have handled those before."""
    return dict(reversed(lines)) | {kind: event for kind, event in lines if kind in _OF_A_FAULT}


def read_output(folder: Path, name: str) -> Output:
    chunks = sorted(c for turn in range(4) for c in _chunks(_read(folder / f"{name}.out{turn}")))
    output, pieces, expected, length = Output(), [], 0, 0
    for offset, moment, data in chunks:
        end = offset + len(data)
        if end <= expected:
            continue
        # Undecodable bytes are carried along, so a character split between chunks survives.
        piece = data[max(expected - offset, 0) :].decode("utf-8", "surrogateescape")
        if offset > expected:
            output.cut = True
            piece = f"\n[{offset - expected} bytes of output left out]\n{piece}"
        output.starts.append(length)
        output.times.append(moment)
        pieces.append(piece)
        length += len(piece)
        expected = end
    output.text = "".join(pieces).encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    return output


def read_notes(path: Path) -> list[tuple[str, Event]]:
    found = []
    # What follows the last newline is still being written.
    for line in _read(path).decode(errors="replace").split("\n")[:-1]:
        moment, kind, number, text = f"{line} ".split(" ", 3)
        found.append((kind, Event(float(moment), int(number), text.strip())))
    return found


def _chunks(data: bytes) -> list[tuple[int, float, bytes]]:
    chunks: list[tuple[int, float, bytes]] = []
    position = 0
    while True:
        newline = data.find(b"\n", position)
        if newline < 0:
            return chunks
        moment, offset, length = data[position:newline].split()
        position = newline + 1 + int(length)
        chunks.append((int(offset), float(moment), data[newline + 1 : position]))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
