"""Reads the logs that containers/checker writes. A method is named after the record it reads."""

import json
from pathlib import Path
from typing import Any

from matrix.runner.instruments.mpi import events
from matrix.runner.instruments.mpi.events import (
    Access,
    Call,
    Collective,
    Context,
    Data,
    EpochCall,
    Memory,
    MpiProcess,
    Observation,
    Operation,
    Side,
    Signature,
    Transfer,
)


def logs_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.calls"))


def read_log(text: str) -> MpiProcess:
    """Read as far as the log makes sense. A kill or a stray write may have damaged its end."""
    reader = _LogReader()
    for line in text.split("\n")[:-1]:
        try:
            kind, *fields = json.loads(line)
            getattr(reader, f"on_{kind}")(*fields)
        except (ValueError, TypeError, LookupError, AttributeError):
            reader.process.notes |= {"full", "damaged"}
            break
    return reader.process


class _LogReader:
    def __init__(self) -> None:
        self.process = MpiProcess()
        self._calls: dict[int, Call] = {}
        self._operations: dict[int, Operation] = {}
        self._contexts: dict[int, Context] = {}
        self._types: dict[int, Signature | None] = {}
        self._messages: dict[int, Transfer] = {}

    def on_process(self, name: str) -> None:
        self.process.name = name

    def on_world(self, rank: int, size: int, number: int) -> None:
        self.process.rank, self.process.size = rank, size
        self._add_context(number, Context(self.process, rank=rank, group=tuple(range(size))))
        self._add_context(number + 1, Context(self.process, group=(rank,)))

    def on_note(self, fact: str) -> None:
        self.process.notes.add(fact)

    def on_unchecked(self, name: str) -> None:
        self.process.unchecked.add(f"MPI_{name}")

    def on_exit(self, status: int) -> None:
        self.process.exit_status = status

    def on_stack(self, site: int, frames: list[list[Any]]) -> None:
        self.process.stacks[site] = [(module, address) for module, address in frames]

    def on_lines(self, site: int, lines: str) -> None:
        self.process.lines[site] = lines.splitlines()

    def on_basic(self, number: int, name: str, size: int) -> None:
        self._types[number] = events.basic(name, size)

    def on_derived(self, number: int, parts: list[list[int]]) -> None:
        self._types[number] = events.derived([self._data(n, old) for old, n in parts])

    def on_call(self, number: int, thread: int, name: str, site: int) -> None:
        calls = self.process.calls
        if calls and not calls[-1].has_returned and name != "Abort":
            calls[-1].is_interrupted = True
        if "callbacks done" in self.process.notes:  # MPICH runs those of MPI_COMM_WORLD too
            self.process.notes.add("late calls")
        calls.append(Call(self.process, len(calls), thread, name, site))
        self._calls[number] = calls[-1]
        self.process.threads.add(thread)

    def on_return(self, number: int, has_failed: int) -> None:
        call = self._calls[number]
        call.has_returned, call.has_failed = True, bool(has_failed)

    def on_finding(self, number: int, *fields: Any) -> None:
        self.process.observations.append(Observation(self._calls[number], *fields))

    def on_comm(
        self, call: int, number: int, parent: int, rank: int, group: list[int], remote: list[int]
    ) -> None:
        made_by, older = self._calls[call], self._contexts.get(parent)
        context = Context(self.process, made_by, older, rank, tuple(group), tuple(remote))
        self._add_context(number, context)

    def on_copy(self, call: int, number: int, parent: int) -> None:
        if old := self._contexts.get(parent):
            self.on_comm(call, number, parent, old.rank, list(old.group), list(old.remote))

    def on_window(self, number: int, base: int, size: int, unit: int) -> None:
        if number in self._contexts:
            self._contexts[number].memory = Memory(base, size, unit)

    def on_disorder(self, number: int) -> None:
        if number in self._contexts:
            self._contexts[number].is_disordered = True

    def on_transfer(
        self, number: int, comm: int, blocks: int, mode: str, peer: int, tag: int, *data: int
    ) -> None:
        transfer = Transfer(self._last, self._contexts.get(comm), mode=mode, peer=peer, tag=tag)
        if mode not in ("probe", "take"):
            transfer.data = self._data(*data)
        if self._last.name in ("Iprobe", "Improbe"):
            self._last.waits_for = "found"
        self._start(number, transfer, blocks)

    def on_status(self, number: int, source: int, tag: int, is_cancelled: int) -> None:
        transfer = self._operations[number]
        if isinstance(transfer, Transfer):
            transfer.status, transfer.is_cancelled = (source, tag), bool(is_cancelled)

    def on_cancel(self, number: int) -> None:
        transfer = self._operations[number]
        if isinstance(transfer, Transfer):
            transfer.is_cancelled = None
        transfer.is_unsure = True

    def on_message(self, number: int, handle: int) -> None:
        transfer = self._operations[number]
        if isinstance(transfer, Transfer):
            self._messages[handle] = transfer

    def on_fill(self, handle: int, count: int, datatype: int) -> None:
        if transfer := self._messages.pop(handle, None):
            transfer.data = self._data(count, datatype)

    def on_collective(
        self, number: int, comm: int, blocks: int, root: int | None, op: str | None, *sides: Any
    ) -> None:
        send, receive = (self._side(*side) if side else None for side in sides)
        context = self._contexts.get(comm)
        collective = Collective(self._last, context, root=root, op=op, send=send, receive=receive)
        if context:
            context.collectives.append(collective)
        self._start(number, collective, blocks)

    def on_start(self, number: int, persistent: int) -> None:
        made = self._operations[persistent]
        start = Collective(self._last, made.context)
        if isinstance(made, Collective):
            made.starts.append(start)
            start.receive = made.receive
        self._start(number, start, blocks=False)

    def on_wait(self, call: int, how: str, numbers: list[int]) -> None:
        waiting = self._calls[call]
        operations = [self._operations[number] for number in numbers]
        if waiting.waits_for != "any":  # for which we also hear what it found
            waiting.waits_for = how
        if waiting.waits_for == how:
            waiting.waits.append(operations)
        if how != "any":
            for operation in operations:
                operation.completed_by = waiting

    def on_perhaps_done(self, call: int, numbers: list[int]) -> None:
        for number in numbers:
            if isinstance(access := self._operations[number], Access):
                access.perhaps_completed_by = self._calls[call]

    def on_access(
        self, number: int, window: int, target: int, displacement: int, effect: str, *more: Any
    ) -> None:
        access = Access(self._last, self._contexts.get(window))
        access.target, access.displacement, access.effect = target, displacement, effect
        origin_data, target_data, access.checksum, access.blocks, access.read, access.written = more
        access.origin_data, access.target_data = self._data(*origin_data), self._data(*target_data)
        self._start(number, access, blocks=False)

    def on_epoch(self, window: int, *fields: Any) -> None:
        if window in self._contexts:
            self._last.epoch = EpochCall(self._contexts[window], *fields)

    @property
    def _last(self) -> Call:
        return self.process.calls[-1]

    def _add_context(self, number: int, context: Context) -> None:
        self._contexts[number] = context
        self.process.contexts.append(context)

    def _start(self, number: int, operation: Operation, blocks: int) -> None:
        self._operations[number] = operation
        self._last.started.append(operation)
        if blocks:
            operation.completed_by = self._last
            self._last.waits.append([operation])

    def _data(self, count: int, datatype: int) -> Data:
        return Data(count, self._types.get(datatype))

    def _side(self, pieces: list[list[int]], neighbours: list[int] | None) -> Side:
        return Side([self._data(*piece) for piece in pieces], neighbours)
