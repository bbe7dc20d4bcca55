"""The nodes and folders that one runner serves."""

import contextlib
import os
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from matrix.core.protocol.cluster import ClusterSpec
from matrix.core.protocol.container import WORK
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Limit, Movement
from matrix.core.removal import remove_tree
from matrix.runner.errors import SetupError
from matrix.runner.nodes import leftovers
from matrix.runner.nodes.clock import CLOCK, LONGEST_FREEZE_SECONDS
from matrix.runner.nodes.limits import KernelLimits, LowWater, SampledLimits
from matrix.runner.nodes.link import over_network
from matrix.runner.nodes.local import LocalNode
from matrix.runner.nodes.node import Node
from matrix.runner.nodes.remote import RemoteNode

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
