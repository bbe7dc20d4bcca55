"""What every way of running a guest's kernel can do."""

import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from matrix.core.protocol.cluster import BackendName


@dataclass(frozen=True)
class Machine:
    """A machine is the hardware that one guest gets. Its root is the container's, read-only."""

    name: str
    memory: int  # bytes
    cables: list[socket.socket]  # it has a network card for each
    folder: Path  # for the back end's own files
    disk: Path | None
    core: int  # of the host, if the back end is quicker on one

    @property
    def shared(self) -> Path:
        """The folder that the guest can write to, under the same path as we do."""
        return self.folder.parent


class Backend(Protocol):
    """A back end runs a guest's kernel as a process of ours, with no privilege."""

    name: BackendName
    disk: str  # the device that a guest has for its machine's disk

    def card(self, number: int) -> str:
        """Return the name that a guest has for the card of that cable."""

    def command(self, machine: Machine, line: int, parameters: list[str]) -> list[str]:
        """Return a command that boots into `guests/init`, and prints the kernel's console.

        `line` is the descriptor of the agent's serial line, and `parameters` go to the kernel.
        """

    def refusal(self, console: str) -> str:
        """Say how the host kept the guest from booting, if the console shows that it did."""
