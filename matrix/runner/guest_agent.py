"""Process 1 of a guest: serves the runner over a serial line, and launchers over the network."""

import os
import tty

from .agent import answer, listen
from .job import USER
from .limits import KernelLimits
from .node import ThisNode


def main(arguments: list[str]) -> int:
    node = ThisNode(KernelLimits(own_kernel=True), user=USER)
    line = os.open("/dev/ttyS0", os.O_RDWR | os.O_NOCTTY)
    tty.setraw(line)
    listen(node)
    with open(line, "rb") as requests, open(line, "wb", closefd=False) as replies:
        # What is sent before the line is raw would be echoed, so the runner waits for this.
        replies.write(b"ready\n")
        replies.flush()
        answer(node, requests, replies)
    return 0
