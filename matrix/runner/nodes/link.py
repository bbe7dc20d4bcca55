"""The line to another node's agent. It imports little, since every remote launch loads it."""

import json
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

from matrix.runner.errors import SetupError
from matrix.runner.nodes.clock import CLOCK

AGENT_PORT = 7070
CONTINUED = b"+"  # begins a line that holds a piece of a call, and is answered with an empty one


class Link:
    """Sends an agent one JSON call a line, and reads one answer a line."""

    def __init__(
        self,
        name: str,
        connect: Callable[[], socket.socket],
        timeout: float,
        clock: Callable[[], float] = CLOCK.now,
        piece_bytes: int = sys.maxsize,
    ) -> None:
        self._name, self._connect, self._clock = name, connect, clock
        self._timeout, self._piece_bytes = timeout, piece_bytes
        self._socket: socket.socket | None = None

    def call(self, method: str, *arguments: object) -> Any:
        try:
            self._socket = self._socket or self._connect()
            call, size = json.dumps([method, *arguments]).encode(), self._piece_bytes
            for at in range(0, len(call), size):
                line = CONTINUED if at + size < len(call) else b" "
                line += call[at : at + size] + b"\n"
                said = exchange(self._socket, line, self._timeout, self._clock)
            answer = json.loads(said)
        except (OSError, ValueError) as error:
            raise SetupError(f"{self._name} does not answer") from error
        if "error" in answer:
            raise SetupError(f"on {self._name}: {answer['error']}")
        return answer["value"]


def exchange(
    line: socket.socket, request: bytes, timeout: float, clock: Callable[[], float] = CLOCK.now
) -> bytes:
    """Return the line that answers. A socket's own timeout would run on while a node is frozen."""
    deadline, answer = clock() + timeout, bytearray()
    line.settimeout(1)
    while not answer.endswith(b"\n"):
        try:
            if request:
                request = request[line.send(request) :]
            elif piece := line.recv(65536):
                answer += piece
            else:
                break
        except TimeoutError:
            if clock() > deadline:
                raise
    return bytes(answer)


def over_network(host: str, timeout: float = 60, clock: Callable[[], float] = CLOCK.now) -> Link:
    def connect() -> socket.socket:
        deadline = clock() + 20
        while True:
            try:
                return socket.create_connection((host, AGENT_PORT), 60)
            except OSError:
                # Its container starts beside ours.
                if clock() > deadline:
                    raise
                time.sleep(0.05)

    return Link(host, connect, timeout, clock)
