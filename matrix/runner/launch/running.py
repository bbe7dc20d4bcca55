"""Starts a launch, and gives access to its records and to its ranks as processes."""

import base64
import os
import shlex
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from matrix.core.protocol.job import (
    BINARY,
    PROGRAM_FOLDER,
    Job,
    Program,
    RankGroup,
    Workload,
    group_of_each_rank,
    programs_in,
)
from matrix.core.protocol.reason import describe_rank
from matrix.runner.errors import SetupError
from matrix.runner.launch import records
from matrix.runner.launch.instrument import FOLDER, CheckedLaunch, Instrument
from matrix.runner.launch.preloading import (
    libraries_of,
    skip_ids_before_a_power_of_ten,
    with_preloads,
)
from matrix.runner.launch.records import LAUNCHER, OUTPUT_BYTES, SPAWNED, Record
from matrix.runner.nodes import processes, stacks
from matrix.runner.nodes.cluster import Cluster, WorkingFolder
from matrix.runner.nodes.node import Node
from matrix.runner.nodes.stacks import Sample
from matrix.runner.tools import variables_with, with_tools

_CORE_SECONDS = 30
_LAUNCHER_EXIT_SECONDS = 1


class RankId(NamedTuple):
    spawn: int  # 0 for the job's own world, and then each group that was spawned, in turn
    rank: int

    def __str__(self) -> str:
        return describe_rank(self.rank, self.spawn)


@dataclass(frozen=True)
class Rank:
    id: RankId
    node: Node
    pid: int


@dataclass(frozen=True)
class Running:
    job: Job
    workload: Workload
    cluster: Cluster
    root: int  # the process that all the others descend from
    watch: list[str]  # the watcher's command
    record_folder: Path  # its records
    folder: Path  # where the ranks work
    instrument: Instrument | None
    # In a script, other things run beside the job, and only its own processes have this variable.
    mark: str = ""
    list_sources: Callable[[], list[str]] | None = None  # if the workload does not hold them
    is_singleton: bool = False  # there is no launcher, and `root` is the one rank
    _told: list[int] = field(default_factory=list)  # the size, once the launcher has said it
    _spawned: dict[RankId, str] = field(default_factory=dict)  # with their records' names
    _spawns: dict[str, int] = field(default_factory=dict)
    _ended: dict[RankId, Record] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of ranks in the job's own world. A script's launcher has the last word."""
        if self.mark and not self._told:
            world = records.read_events(self.record_folder, "0").events.get("world")
            self._told.extend([world.number] if world else [])
        return self._told[0] if self._told else len(self._groups)

    @property
    def shows_stacks(self) -> bool:
        return self._groups[0]["on_crash"] != "nothing"

    def names(self) -> dict[RankId, str]:
        """Return the name of the record of each rank, and of each process spawned so far."""
        for file in sorted(self.record_folder.glob(f"{SPAWNED}-*.events")):
            _, group, rank = file.stem.split("-")
            spawn = self._spawns.setdefault(group, len(self._spawns) + 1)
            self._spawned[RankId(spawn, int(rank))] = file.stem
        world = {RankId(0, rank): str(rank) for rank in range(self.size)}
        return world | dict(sorted(self._spawned.items()))

    def events(self) -> dict[RankId, Record]:
        """Return each process's record, without its output."""
        found = {}
        for rank, name in self.names().items():
            found[rank] = self._ended.get(rank) or records.read_events(self.record_folder, name)
            if found[rank].ending:
                self._ended[rank] = found[rank]
        return found

    @property
    def launcher_line(self) -> str:
        """The launcher's words and variables, as one text."""
        return records.read_command(self.record_folder, LAUNCHER)

    def group_of(self, rank: RankId) -> RankGroup:
        """A spawned process is started like the ranks of the first group."""
        return self._groups[0 if rank.spawn or self.mark else rank.rank]

    def rank(self, rank: RankId, record: Record) -> Rank:
        started = record.events["started"]
        return Rank(rank, self.cluster.node_named(started.text), started.number)

    def trace_again(self, rank: Rank, duties: int = records.HOLDS_FAULTS) -> None:
        """Give a rank whose tracer has ended a new one, which reports if the old one did."""
        record, name = self.events()[rank.id], self._name_of(rank.id)
        if self.group_of(rank.id)["on_crash"] != "trace":
            duties = 0
        if "reporter" in record.events:
            duties |= records.REPORTS
        if duties:
            name = records.member_name(name, rank.pid) if record.is_wrapped else name
            rank.node.run(shlex.join([*self.watch, "trace", name, str(rank.pid), str(duties)]), {})

    def freeze(self) -> None:
        """Stop the job's processes on this node, apart from the keepers of their output."""
        own = processes.of_a_launch(self.root, self.mark) if self.mark else processes.descendants()
        for process in own:
            if process.name != processes.KEEPER:
                processes.send(process.pid, signal.SIGSTOP)

    def end(self) -> None:
        if not self.mark:
            self.cluster.sweep()
            return
        # Once the root has ended, its number may be another's.
        lives = self._cut_the_launcher()
        for node in self.cluster.nodes:
            node.end_launch(self.root if lives and node is self.cluster.head else 0, self.mark)

    def _cut_the_launcher(self) -> bool:
        """Have its watcher make it exit 124, and say whether it still lives."""
        deadline = self.cluster.clock() + _LAUNCHER_EXIT_SECONDS * self.cluster.slowdown
        is_told = False
        while records.read_events(self.record_folder, LAUNCHER).running:
            if self.cluster.clock() > deadline or self.is_singleton:
                return True
            if not is_told:
                records.mark(self.record_folder, records.CUT)
                records.mark(self.record_folder, records.RELEASED)
                self.cluster.head.signal(self.root, signal.SIGTERM)
                self.cluster.head.signal(self.root, signal.SIGCONT)
                is_told = True
            time.sleep(0.005)
        return False

    def living(self) -> list[Rank]:
        return [self.rank(rank, record) for rank, record in self.events().items() if record.running]

    def sample(self, rank: Rank, thread: int = 0) -> Sample:
        """Read the stack of a stopped rank. That ends the rank if it is emulated."""
        if self.group_of(rank.id)["on_crash"] == "core":
            self._dump_core(rank)
            return self.sample_core(rank) or stacks.parse("no stack: qemu wrote no core", [])
        return rank.node.stack(rank.pid, self.job["stack_tools"], self.sources, thread)

    def sample_core(self, rank: Rank) -> Sample | None:
        for core in self.folder.glob(f"qemu_*_{rank.pid}.core"):
            seen = records.read_calls(
                self.record_folder, self._name_of(rank.id), rank.pid
            ).executable
            started = self.events()[rank.id].events["emulates"].text
            executable = self.folder / (seen.text if seen else started)
            tools = self.job["stack_tools"]
            found = stacks.sample_core(str(core), str(executable), tools, self.sources)
            core.unlink()
            return found
        return None

    def for_the_instrument(self) -> CheckedLaunch:
        folder, tools = self.record_folder / FOLDER, self.job["stack_tools"]
        return CheckedLaunch(folder, self.size, bool(self._spawned), self.sources, tools)

    def _name_of(self, rank: RankId) -> str:
        return self._spawned[rank] if rank.spawn else str(rank.rank)

    def _dump_core(self, rank: Rank) -> None:
        # Of the signals on which qemu writes a core, the one that no MPI has a use for.
        send([rank], signal.SIGTRAP)
        send([rank], signal.SIGCONT)
        deadline = self.cluster.clock() + _CORE_SECONDS
        while self.events()[rank.id].running and self.cluster.clock() < deadline:
            time.sleep(0.02)

    @cached_property
    def _groups(self) -> list[RankGroup]:
        return group_of_each_rank(self.workload)

    @cached_property
    def sources(self) -> list[str]:
        """The names of the program's own files, without their folders."""
        if self.list_sources:
            return self.list_sources()
        return [os.path.basename(n) for each in programs_in(self.workload) for n in each["names"]]


def send(ranks: list[Rank], number: int) -> None:
    for rank in ranks:
        rank.node.signal(rank.pid, number)


def stacks_as_text(samples: dict[RankId, Sample]) -> str:
    return "".join(f"--- {rank}\n{sample['text'].strip()}\n" for rank, sample in samples.items())


def start(
    job: Job,
    workload: Workload,
    folders: dict[str, Path],
    cluster: Cluster,
    instrument: Instrument | None,
) -> Running:
    """Start the launcher. `folders` has the folder of each compiled program, by its key."""
    cluster.limit_reached()  # forget what happened before this launch
    record_folder, launcher = cluster.new_folder("records"), job["launcher"]
    watch = [str(folders[job["watcher"]["key"]] / BINARY), str(record_folder)]
    groups = group_of_each_rank(workload)
    keep = records.bytes_to_keep(len(groups))

    def describe(name: str, group: RankGroup, command: list[str]) -> None:
        folder = folders[group["program"]["key"]]
        command = [word.replace(PROGRAM_FOLDER, str(folder)) for word in command]
        on_crash = "nothing" if launcher["remote_ranks"] else group["on_crash"]
        stdin = write_input(workload, cluster) if name == "0" else os.devnull
        variables = _variables(group, folders)
        if instrument:
            variables = instrument.prepare(variables, record_folder, name)
        records.write_command(record_folder, name, command, variables, keep, on_crash, stdin)

    for group in workload["groups"]:
        if group["starter"]:
            _check_foreign(folders[group["program"]["key"]] / BINARY, Path(watch[0]))
    for rank, group in enumerate(groups):
        describe(str(rank), group, group["start"])
    first = groups[0]
    describe(SPAWNED, first, [first["starter"]] if first["starter"] else [])
    command = [with_tools(word) for word in workload.get("launcher", launcher["command"])]
    command += [*watch, "rank", ",".join(launcher["rank_variables"])]
    records.write_command(record_folder, LAUNCHER, command, {}, OUTPUT_BYTES)

    working, built = WorkingFolder(cluster), folders[first["program"]["key"]]
    working.copy_in([*workload["data"], *made_by_the_build(first["program"], built)], built)
    variables = variables_with(job["environment"], job["path"])
    skip_ids_before_a_power_of_ten(len(groups))
    root = cluster.head.start([*watch, LAUNCHER], variables, str(working.path))
    return Running(job, workload, cluster, root, watch, record_folder, working.path, instrument)


def write_input(workload: Workload, cluster: Cluster) -> str:
    """Return the path of what the workload reads as its standard input."""
    if "input" not in workload:
        return os.devnull
    path = cluster.new_folder("input") / "stdin"
    path.write_bytes(base64.b64decode(workload["input"]))
    return str(path)


def _check_foreign(program: Path, native: Path) -> None:
    """A build command may have used the host's compilers, and then no rank could start."""
    if program.is_file() and _elf_machine(program) == _elf_machine(native):
        raise SetupError(
            "the build made a program for the host's architecture; it must use $MPICC, $MPICXX"
            " or $MPIFC"
        )


def _elf_machine(program: Path) -> bytes:
    with program.open("rb") as file:
        return file.read(20)[18:]


def _variables(group: RankGroup, folders: dict[str, Path]) -> dict[str, str]:
    libraries = libraries_of(group["preloads"], folders)
    if group["starter"]:
        return with_preloads(group["variables"], os.environ, native=[], foreign=libraries)
    return with_preloads(group["variables"], os.environ, libraries)


def made_by_the_build(program: Program, folder: Path) -> list[str]:
    """Return what a build command of the user's made, apart from the compiler's own files."""
    if program["reusable"]:
        return []
    sources = set(program["names"])
    made = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    names = (str(path.relative_to(folder)) for path in made if path.suffix not in (".o", ".mod"))
    return sorted(name for name in names if name not in sources)
