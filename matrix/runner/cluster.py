"""The nodes and folders that one runner serves."""

import os
from pathlib import Path

from . import leftovers
from .job import Cluster
from .limits import KernelLimits, SampledLimits
from .node import Node, ThisNode
from .remote import over_network


class Nodes:
    """`root` is a folder that every node sees under the same path."""

    kept = ""  # the entry of `root` that is the environment's own

    def __init__(self, description: Cluster, root: Path) -> None:
        self.root = root
        self._scratch = root / "job"
        contained = os.getpid() == 1
        self.here = ThisNode(KernelLimits() if contained else SampledLimits(description["memory"]))
        self.all: list[Node] = [self.here, *map(over_network, description["peers"])]
        self._serial = 0

    @property
    def head(self) -> Node:
        """Where the launcher runs."""
        return self.all[0]

    def boot(self) -> None:
        """Bring the nodes up, if they are not."""

    def check(self) -> None:
        """Raise SetupError if the environment itself has failed."""

    def new_folder(self, purpose: str) -> Path:
        self._serial += 1
        folder = self._scratch / f"{purpose}-{self._serial}"
        folder.mkdir(parents=True)
        return folder

    def new_working_folder(self) -> Path:
        return self.new_folder("cell")

    def limit_reached(self, thorough: bool = True) -> str:
        """A look that is not thorough leaves out nodes that asking would slow down."""
        return next(filter(None, [node.limit_reached() for node in self.all]), "")

    def sweep(self) -> None:
        for node in self.all:
            node.sweep()

    def reset(self) -> None:
        for entry in self.root.iterdir():
            if entry.name != self.kept:
                leftovers.remove(entry)
