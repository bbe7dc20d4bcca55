"""The nodes and folders that one runner serves."""

import contextlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from matrix.protocol.cluster import ClusterSpec
from matrix.protocol.diagnosis import Diagnosis, Limit
from matrix.removal import remove_tree
from matrix.runner.nodes.limits import KernelLimits, SampledLimits
from matrix.runner.nodes.link import over_network
from matrix.runner.nodes.local import LocalNode
from matrix.runner.nodes.node import Node
from matrix.runner.nodes.remote import RemoteNode

if TYPE_CHECKING:
    from matrix.runner.launch.running import Running

PROJECTS = "projects"  # the entry of a root that holds what the driver sent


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
        self.memory_folders = ("/dev/shm/", "/tmp/") if contained else ("/dev/shm/",)
        limits = KernelLimits() if contained else SampledLimits(spec["memory"])
        self.here = LocalNode(limits, segments=spec["segment_prefixes"])
        peers = [RemoteNode(over_network(host)) for host in spec["peers"]]
        self.nodes: list[Node] = [self.here, *peers]
        self._peers = list(spec["peers"])
        self._serial = 0

    @property
    def head(self) -> Node:
        """The node on which the launcher runs."""
        return self.nodes[0]

    def node_named(self, host: str) -> Node:
        """Return the node that has this host name. Only the first may have any name."""
        return self.nodes[self._peers.index(host) + 1] if host in self._peers else self.head

    def clock(self) -> float:
        """Return the seconds by which a job's time limits are kept."""
        return time.monotonic()

    def boot(self) -> None:
        """Bring the nodes up, if they are not."""

    def check(self) -> None:
        """Raise SetupError if the environment itself has failed."""

    def before_a_run(self) -> None:
        """Make the run's conditions the same, whatever ran before it."""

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
        return next(filter(None, [node.limit_reached() for node in self.nodes]), None)

    def full_storage(self) -> Limit | None:
        return next(filter(None, (node.full_storage(str(self.root)) for node in self.nodes)), None)

    def sweep(self) -> None:
        for node in self.nodes:
            node.sweep()

    def reset(self) -> None:
        for entry in self.root.iterdir():
            if entry.name not in (self.kept, PROJECTS):
                remove_tree(entry)
