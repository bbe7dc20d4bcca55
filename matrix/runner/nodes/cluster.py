"""The nodes and folders that one runner serves."""

import contextlib
import os
import re
import shlex
import time
from collections.abc import Iterable
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Protocol

from matrix.core.files import remove_tree
from matrix.core.globs import matches
from matrix.core.protocol.cluster import WORK, ClusterSpec
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Limit, Movement
from matrix.runner.errors import SetupError
from matrix.runner.nodes import node as leftovers
from matrix.runner.nodes.clock import CLOCK, LONGEST_FREEZE_SECONDS
from matrix.runner.nodes.limits import KernelLimits, LowWater, SampledLimits
from matrix.runner.nodes.link import over_network
from matrix.runner.nodes.node import LocalNode, Node, RemoteNode

if TYPE_CHECKING:
    from matrix.runner.launch.running import Running

PROJECTS = "projects"  # the entry of a root that holds what the driver sent
_HARMLESS_FREEZE_SECONDS = 5
_PORT_TRIES = 4


class Intervention(Protocol):
    """An intervention is something that a cluster does to a job while it runs."""

    def on_tick(self, seconds: float) -> None:
        """Act if it is time. `seconds` have passed since all ranks started."""

    def amend(self, diagnosis: Diagnosis) -> Diagnosis:
        """Return the job's diagnosis in the light of what was, or was not, done to it."""


class Cluster:
    """A cluster is a set of nodes, with a folder, `root`, that all see under the same path."""

    kept = ""  # the entry of `root` that is the environment's own
    slowdown = 1  # by which our own time limits are multiplied, where the nodes are emulated

    def __init__(self, spec: ClusterSpec, root: Path) -> None:
        self.root = root
        self._scratch = root / "job"
        contained = os.getpid() == 1
        # What is stored in these counts as the node's memory.
        self.memory_folders = ("/dev/shm/", "/tmp/", "/var/tmp/") if contained else ("/dev/shm/",)
        limits = KernelLimits() if contained else SampledLimits(spec["memory"])
        self.here = LocalNode(limits, segments=spec["segment_prefixes"])
        peers = [RemoteNode(over_network(host)) for host in spec["peers"]]
        self.nodes: list[Node] = [self.here, *peers]
        self._peers = list(spec["peers"])
        self._serial = 0
        self._low_water = LowWater(root)
        CLOCK.follow("here")
        for host in spec["peers"]:
            link = over_network(host, LONGEST_FREEZE_SECONDS, time.monotonic)
            CLOCK.follow(host, partial(link.call, "is_alive", 1))

    @property
    def head(self) -> Node:
        """The node on which the launcher runs."""
        return self.nodes[0]

    def node_named(self, host: str) -> Node:
        """Return the node that has this host name. Only the first may have any name."""
        return self.nodes[self._peers.index(host) + 1] if host in self._peers else self.head

    def clock(self) -> float:
        """Return the seconds by which a job's time limits are kept. Frozen time is left out."""
        return CLOCK.now()

    def boot(self) -> None:
        """Bring the nodes up, if they are not."""

    def check(self) -> None:
        """Raise SetupError if the environment itself has failed."""

    def before_a_run(self) -> None:
        """Make the run's conditions the same, whatever ran before it."""
        self._low_water = LowWater(self.root)
        CLOCK.take_longest_stop()

    def excuse(self, diagnosis: Diagnosis) -> Diagnosis | None:
        """Return what our nodes did to a failed run, if that may be why it failed."""
        if limit := self.full_storage():
            return Diagnosis(Cause.LIMIT, limit=limit)
        # The program, the MPI and the file system have time limits too, by clocks that ran on.
        frozen = CLOCK.take_longest_stop()
        if frozen > _HARMLESS_FREEZE_SECONDS and diagnosis.progress is not Movement.STUCK:
            return Diagnosis(
                Cause.SETUP, f"the run failed after a node was frozen for {frozen:.0f} s"
            )
        return None

    def ready_for_a_probe(self) -> contextlib.AbstractContextManager[None]:
        """Lift, for a while, a fault that is meant for the reproducer alone."""
        return contextlib.nullcontext()

    def intervention(self, running: "Running") -> Intervention | None:
        return None

    def new_folder(self, purpose: str) -> Path:
        self._serial += 1
        folder = self._scratch / f"{purpose}-{self._serial}"
        folder.mkdir(parents=True)
        return folder

    def new_working_folder(self) -> Path:
        return self.new_folder("cell")

    def home_of(self, working_folder: Path) -> tuple[Node, Path]:
        """Return the node whose disk holds a working folder, and the folder's path there."""
        return self.head, working_folder

    def limit_reached(self, thorough: bool = True) -> Limit | None:
        """A look that is not thorough leaves out nodes that asking would slow down."""
        self._low_water.look()
        return next(filter(None, [node.limit_reached() for node in self.nodes]), None)

    def full_storage(self) -> Limit | None:
        """Say what is full, or has been during this run."""
        if self._low_water.was_reached:
            return Limit.STORAGE
        return next(filter(None, (node.full_storage(str(self.root)) for node in self.nodes)), None)

    def sweep(self) -> None:
        for node in self.nodes:
            node.sweep()

    def reset(self) -> None:
        """Remove what a run has left. Raise SetupError if the next one needs new nodes."""
        for entry in self.root.iterdir():
            if entry.name not in (self.kept, PROJECTS):
                remove_tree(entry)
        if str(self.root) == WORK:  # under Apptainer too, where no sweep takes /tmp for ours
            leftovers.empty(Path("/tmp"))
        if not self._free_ports():
            raise SetupError("a closed connection still holds its port")

    def _free_ports(self) -> bool:
        """Return whether all ports are free, apart from some that the kernel may have chosen."""
        for _ in range(_PORT_TRIES):
            closed = [each for node in self.nodes for each in node.closed_connections()]
            if not closed:
                return True
            for node in self.nodes:
                node.reset_connections(closed)
            if all(each["is_ephemeral"] for each in closed):
                return True
        return False


# Lists and fetches the files of a working folder, which may be a mount that only the nodes see.
_SECONDS = 120  # the job may have left its mount dead


class WorkingFiles:
    """Lists and copies go to `scratch`, which every node sees."""

    def __init__(self, cluster: Cluster, folder: Path, scratch: Path) -> None:
        self._cluster, self._folder, self._scratch = cluster, folder, scratch
        self.copies = scratch / "copies"

    def sizes(self) -> dict[str, int | None]:
        """Return the size of all but folders, or None for what is no plain file, such as a link."""
        entries = self._find(["."], "%y")
        return {name: int(size) if kind == "f" else None for kind, size, name in entries}

    def matching(self, glob: str) -> list[str]:
        """Return the plain files that match. Links are followed, but not into a `**`."""
        parts = PurePosixPath(glob).parts
        fixed = list(takewhile(lambda part: not re.search(r"[*?[]", part), parts))
        top = "/".join([".", *fixed])
        depth = str(len(parts) - len(fixed))
        entries = self._find(
            ["-H", top] if "**" in parts else ["-L", top, "-maxdepth", depth], "%Y"
        )
        return sorted(name for kind, _, name in entries if kind == "f" and matches(glob, name))

    def fetch(self, names: Iterable[str], follow_links: bool = False) -> str:
        """Copy files into `copies`. Return what went wrong, if anything did."""
        self.copies.mkdir()
        copy = ["cp", "--parents", "-L" if follow_links else "-P", "--no-preserve=mode"]
        return self._with_each(names, [*copy, "-t", str(self.copies)])

    def remove(self, names: Iterable[str]) -> str:
        """Return what went wrong, if anything did."""
        return self._with_each(names, ["rm", "-f"])

    def _find(self, where: list[str], kind: str) -> list[list[str]]:
        listing = self._scratch / "listing"
        find = ["find", *where, "!", "-type", "d", "-fprintf", str(listing), rf"{kind} %s %p\0"]
        status, said = self._run(find)
        # With status 1, it has listed all but the folders that it may not read.
        if status > 1 or not listing.exists():
            raise SetupError(said.strip() or "the working folder cannot be read")
        lines = os.fsdecode(listing.read_bytes()).split("\0")[:-1]
        return [line.replace(" ./", " ", 1).split(" ", 2) for line in lines]

    def _with_each(self, names: Iterable[str], command: list[str]) -> str:
        wanted = self._scratch / "wanted"
        if not wanted.write_bytes(b"".join(os.fsencode(name) + b"\0" for name in names)):
            return ""
        status, said = self._run(["xargs", "-0a", str(wanted), *command, "--"])
        return (said.strip() or "out of time") if status else ""

    def _run(self, command: list[str]) -> tuple[int, str]:
        script = f'[ ! -L "$FROM" ] && cd "$FROM" && exec {shlex.join(command)}'
        seconds = _SECONDS * self._cluster.slowdown
        limited = ["timeout", "-s", "KILL", str(seconds), "sh", "-c", script]
        variables = {"FROM": str(self._folder), "PATH": os.environ["PATH"]}
        return self._cluster.head.run(shlex.join(limited), variables)


# MERGED: Picks the class for a cluster's kind of set-up.
def open_cluster(spec: ClusterSpec, root: Path) -> Cluster:
    setup = spec["setup"]
    match setup["kind"]:
        case "plain":
            return Cluster(spec, root)
        case "guests":
            from matrix.runner.nodes.guest_cluster import GuestCluster

            return GuestCluster(spec, setup, root)
        case "checkpoint":
            from matrix.runner.nodes.checkpoint import CheckpointCluster

            return CheckpointCluster(spec, root)
