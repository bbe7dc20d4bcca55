"""A node elsewhere, reached through its agent. Imports little: every remote launch loads it."""

import functools
import json
import socket
import time
from collections.abc import Callable
from io import BufferedRWPair
from typing import Any

from .job import SetupError

AGENT_PORT = 7070


class RemoteNode:
    """Has the methods of `node.ThisNode`."""

    def __init__(self, name: str, connect: Callable[[], BufferedRWPair]) -> None:
        self._name = name
        self._connect = connect
        self._stream: BufferedRWPair | None = None

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self.call, method)

    def call(self, method: str, *arguments: object) -> Any:
        try:
            self._stream = self._stream or self._connect()
            self._stream.write(json.dumps([method, *arguments]).encode() + b"\n")
            self._stream.flush()
            answer = json.loads(self._stream.readline())
        except (OSError, ValueError) as error:
            raise SetupError(f"{self._name} does not answer") from error
        if "error" in answer:
            raise SetupError(f"on {self._name}: {answer['error']}")
        return answer["value"]


def over_network(host: str, timeout: float | None = 60) -> RemoteNode:
    def connect() -> BufferedRWPair:
        deadline = time.monotonic() + 20
        while True:
            try:
                link = socket.create_connection((host, AGENT_PORT), timeout)
            except OSError:
                # Its container starts beside ours.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
            else:
                return link.makefile("rwb")

    return RemoteNode(host, connect)
