"""Process 1 of a guest: `guest-agent SERIAL_LINE SLOWDOWN`.

It serves the runner over the serial line, and launchers over the network.
"""

import os
import time
import tty

from matrix.core.protocol.cluster import USER
from matrix.runner.nodes.console import Console, Relayed
from matrix.runner.nodes.limits import KernelLimits, marks_of
from matrix.runner.nodes.node import Node
from matrix.runner.roles.agent import answer, listen


class OwnKernelNode(Node):
    disk_marks = staticmethod(marks_of)

    def __init__(self, slowdown: int) -> None:
        super().__init__(KernelLimits(own_kernel=True), user=USER)
        self.slowdown = slowdown

    def open_console(
        self, command: list[str], variables: dict[str, str], folder: str, is_terminal: bool
    ) -> None:
        self._console = Console(command, variables, folder, is_terminal)

    def relay(self, typed: str | None, size: list[int] | None) -> Relayed:
        return self._console.relay(typed, size)

    def read_clock(self) -> float:
        return time.time()

    def advance_clock(self, seconds: float) -> None:
        time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)


def main(arguments: list[str]) -> int:
    node = OwnKernelNode(int(arguments[1]))
    line = os.open(arguments[0], os.O_RDWR | os.O_NOCTTY)
    if os.isatty(line):
        tty.setraw(line)
    listen(node)
    with open(line, "rb") as requests, open(line, "wb", closefd=False) as replies:
        # What is sent before the line is raw would be echoed, so the runner waits for this.
        replies.write(b"ready\n")
        replies.flush()
        answer(node, requests, replies)
    return 0
