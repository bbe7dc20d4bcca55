"""One node of a cluster: starts commands and clears up after them."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable
from typing import IO, Any, Protocol

from . import leftovers, processes
from .job import SetupError
from .limits import KernelLimits, SampledLimits

AGENT_PORT = 7070


class Node(Protocol):
    def start(self, command: list[str], environment: dict[str, str], folder: str) -> None: ...

    def limit_reached(self) -> str: ...

    def sweep(self) -> None: ...


class ThisNode:
    def __init__(self, memory: int) -> None:
        processes.adopt_orphans()
        # As process 1 we have a container to ourselves, and all that is in it is the cell's.
        self._contained = os.getpid() == 1
        self._limits = KernelLimits() if self._contained else SampledLimits(memory)

    def start(self, command: list[str], environment: dict[str, str], folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        quiet = subprocess.DEVNULL
        subprocess.Popen(
            command,
            env=environment,
            cwd=folder,
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
            start_new_session=True,
        )

    def run(self, script: str, environment: dict[str, str]) -> tuple[int, str]:
        """What rsh would do."""
        done = subprocess.run(
            ["/bin/sh", "-c", script],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            check=False,
        )
        return done.returncode, done.stdout[-65536:].decode(errors="replace")

    def limit_reached(self) -> str:
        return self._limits.reached()

    def sweep(self) -> None:
        segments = set() if self._contained else leftovers.shared_memory_in_use()
        if not processes.end_descendants():
            raise SetupError("some of the cell's processes cannot be killed")
        for segment in segments:
            segment.unlink(missing_ok=True)
        if self._contained:
            leftovers.clear_own_node()


class RemoteNode:
    """A `ThisNode` elsewhere, reached through its agent."""

    def __init__(self, name: str, connect: Callable[[], IO[bytes]]) -> None:
        self._name = name
        self._connect = connect
        self._stream: IO[bytes] | None = None

    def start(self, command: list[str], environment: dict[str, str], folder: str) -> None:
        self.call("start", command, environment, folder)

    def limit_reached(self) -> str:
        return str(self.call("limit_reached"))

    def sweep(self) -> None:
        self.call("sweep")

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
    def connect() -> IO[bytes]:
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
                return link.makefile("rwb")  # type: ignore[return-value]

    return RemoteNode(host, connect)
