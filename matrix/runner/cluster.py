"""The nodes and folders that one runner serves."""

from pathlib import Path

from . import leftovers
from .job import Cluster
from .node import Node, ThisNode, over_network


class Nodes:
    """`root` is a folder that every node sees under the same path."""

    def __init__(self, description: Cluster, root: Path) -> None:
        self.root = root
        self.here = ThisNode(description["memory"])
        self.all: list[Node] = [self.here, *map(over_network, description["peers"])]
        self._serial = 0

    @property
    def head(self) -> Node:
        """Where the launcher runs."""
        return self.all[0]

    def new_folder(self, purpose: str) -> Path:
        self._serial += 1
        folder = self.root / f"{purpose}-{self._serial}"
        folder.mkdir()
        return folder

    def new_working_folder(self) -> Path:
        return self.new_folder("cell")

    def limit_reached(self) -> str:
        return next(filter(None, [node.limit_reached() for node in self.all]), "")

    def sweep(self) -> None:
        for node in self.all:
            node.sweep()

    def reset(self) -> None:
        leftovers.empty(self.root)
