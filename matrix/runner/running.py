"""A job that has been launched: its records, and its ranks as processes."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from . import records, stacks
from .cluster import Nodes
from .job import Job
from .node import Node
from .records import Record
from .stacks import Sample

_CORE_SECONDS = 30


@dataclass(frozen=True)
class Rank:
    number: int
    node: Node
    pid: int


@dataclass(frozen=True)
class Running:
    job: Job
    nodes: Nodes
    root: int  # the process that all the others descend from
    watch: list[str]  # the watcher's command
    kept: Path  # its records
    folder: Path  # where the ranks work
    emulated: dict[int, str]  # rank -> the executable that qemu runs

    def events(self) -> list[Record]:
        """Each rank's record, without its output."""
        names = map(str, range(self.job["ranks"]))
        return [Record(records.read_events(self.kept, name), records.Output()) for name in names]

    def rank(self, number: int, record: Record) -> Rank:
        node = self.nodes.all[self.job["nodes"][number]]
        return Rank(number, node, record.events["started"].number)

    def living(self) -> list[Rank]:
        return [self.rank(n, record) for n, record in enumerate(self.events()) if record.running]

    def sample(self, rank: Rank, thread: int = 0) -> Sample:
        """Of a rank that is stopped. An emulated one does not survive it."""
        if rank.number in self.emulated:
            self._dump_core(rank)
            return self.sample_core(rank) or stacks.parse("no stack: qemu wrote no core", [])
        return rank.node.stack(rank.pid, self.job["stack_tools"], self._sources, thread)

    def sample_core(self, rank: Rank) -> Sample | None:
        for core in self.folder.glob(f"qemu_*_{rank.pid}.core"):
            executable, tools = self.emulated[rank.number], self.job["stack_tools"]
            found = stacks.sample_core(str(core), executable, tools, self._sources)
            core.unlink()
            return found
        return None

    def _dump_core(self, rank: Rank) -> None:
        # Of the signals on which qemu writes a core, the one that no MPI has a use for.
        send([rank], signal.SIGTRAP)
        send([rank], signal.SIGCONT)
        deadline = time.monotonic() + _CORE_SECONDS
        while not self.events()[rank.number].ending and time.monotonic() < deadline:
            time.sleep(0.02)

    @property
    def _sources(self) -> list[str]:
        return [os.path.basename(name) for name in self.job["programs"][0]["files"]]


def send(ranks: list[Rank], number: int) -> None:
    for rank in ranks:
        rank.node.signal(rank.pid, number)
