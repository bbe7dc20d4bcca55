"""A node elsewhere, reached through its agent."""

from matrix.core.protocol.diagnosis import Limit
from matrix.core.protocol.job import StackTools
from matrix.runner.nodes.link import Link
from matrix.runner.nodes.ports import Closed
from matrix.runner.nodes.stacks import Sample
from matrix.runner.nodes.tracing import ThreadUsage


class RemoteNode:
    """A remote node passes each call of `node.Node` to the `LocalNode` at the link's other end."""

    def __init__(self, link: Link) -> None:
        self._call = link.call

    def start(self, command: list[str], environment: dict[str, str], folder: str) -> int:
        return int(self._call("start", command, environment, folder))

    def run(self, script: str, environment: dict[str, str]) -> tuple[int, str]:
        status, output = self._call("run", script, environment)
        return status, output

    def run_as_root(self, script: str) -> tuple[int, str]:
        status, output = self._call("run_as_root", script)
        return status, output

    def signal(self, pid: int, number: int) -> None:
        self._call("signal", pid, number)

    def stack(self, pid: int, tools: StackTools, sources: list[str], thread: int) -> Sample:
        sample: Sample = self._call("stack", pid, tools, sources, thread)
        return sample

    def end_tracer(self, pid: int) -> None:
        self._call("end_tracer", pid)

    def release(self, pid: int, thread: int, resend: int) -> bool:
        return bool(self._call("release", pid, thread, resend))

    def lay_tripwire(self, pid: int, address: int) -> bool:
        return bool(self._call("lay_tripwire", pid, address))

    def bytes_moved(self, pid: int) -> int:
        return int(self._call("bytes_moved", pid))

    def thread_usage(self, pid: int) -> list[ThreadUsage]:
        return list(self._call("thread_usage", pid))

    def shared_memory_size(self) -> int:
        return int(self._call("shared_memory_size"))

    def full_storage(self, folder: str) -> Limit | None:
        limit = self._call("full_storage", folder)
        return Limit(limit) if limit else None

    def limit_reached(self) -> Limit | None:
        limit = self._call("limit_reached")
        return Limit(limit) if limit else None

    def spare_running(self) -> None:
        self._call("spare_running")

    def is_alive(self, pid: int) -> bool:
        return bool(self._call("is_alive", pid))

    def command_lines(self) -> list[list[str]]:
        return list(self._call("command_lines"))

    def reap_orphans(self) -> None:
        self._call("reap_orphans")

    def end_launch(self, root: int, mark: str) -> None:
        self._call("end_launch", root, mark)

    def closed_connections(self) -> list[Closed]:
        return list(self._call("closed_connections"))

    def reset_connections(self, connections: list[Closed]) -> None:
        self._call("reset_connections", connections)

    def sweep(self) -> None:
        self._call("sweep")
