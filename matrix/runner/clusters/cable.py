"""Cables between guests. Each datagram on one is an Ethernet frame."""

import contextlib
import heapq
import itertools
import random
import select
import socket
import threading
import time

from matrix.core.protocol.cluster import Impairment

_BUFFER = 4 * 2**20
_LARGEST_FRAME = 65536
_LATE_SECONDS = 0.015


def plain_cable() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(type=socket.SOCK_DGRAM)
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
    return ends


class ImpairedCable:
    """An impaired cable relays each frame itself, since netem takes no seed before Linux 6.6."""

    def __init__(self, impairment: Impairment) -> None:
        self._impairment = impairment
        self._dice = (random.Random(), random.Random())
        self.reseed()
        (first, near), (second, far) = plain_cable(), plain_cable()
        self.ends = (first, second)
        for way in zip((near, far), (far, near), self._dice, strict=True):
            threading.Thread(target=self._relay, args=way, daemon=True).start()

    def reseed(self) -> None:
        """Start again, so that the n-th frame of each run meets the same fate."""
        for seed, dice in enumerate(self._dice):
            dice.seed(seed)

    def _relay(self, source: socket.socket, target: socket.socket, dice: random.Random) -> None:
        held: list[tuple[float, int, bytes]] = []  # by the time at which each is due
        serials = itertools.count()
        with contextlib.suppress(OSError):  # a guest has stopped, which the cluster reports
            while True:
                wait = max(held[0][0] - time.monotonic(), 0) if held else None
                if select.select([source], [], [], wait)[0]:
                    frame = source.recv(_LARGEST_FRAME)
                    for delay in delays_for_a_frame(self._impairment, dice):
                        heapq.heappush(held, (time.monotonic() + delay, next(serials), frame))
                while held and held[0][0] <= time.monotonic():
                    target.send(heapq.heappop(held)[2])


def delays_for_a_frame(impairment: Impairment, dice: random.Random) -> list[float]:
    """Return the delay of each copy of the frame that arrives."""
    delay = impairment["delay"]
    if dice.random() < impairment["lost"]:
        return []
    if dice.random() < impairment["duplicated"]:
        return [delay, delay]
    if dice.random() < impairment["late"]:
        return [delay + _LATE_SECONDS]
    return [delay]
