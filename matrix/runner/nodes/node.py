"""What the runner can do on a node, wherever that node is."""

from typing import Protocol

from matrix.core.protocol.diagnosis import Limit
from matrix.core.protocol.job import StackTools
from matrix.runner.nodes.ports import Closed
from matrix.runner.nodes.stacks import Sample
from matrix.runner.nodes.tracing import ThreadUsage


class Node(Protocol):
    """A node is a machine that runs ranks. Arguments and results are plain JSON."""

    def start(self, command: list[str], environment: dict[str, str], folder: str) -> int:
        """Start a command in a folder, which is made if need be, and return its process id."""

    def run(self, script: str, environment: dict[str, str]) -> tuple[int, str]:
        """Run a script as the cells' user, as rsh would, and return its status and output."""

    def run_as_root(self, script: str) -> tuple[int, str]:
        """Run a script with the agent's own rights, which in a guest are root's."""

    def signal(self, pid: int, number: int) -> None: ...

    def stack(self, pid: int, tools: StackTools, sources: list[str], thread: int) -> Sample: ...

    def end_tracer(self, pid: int) -> None: ...

    def release(self, pid: int, thread: int, resend: int) -> bool: ...

    def lay_tripwire(self, pid: int, address: int) -> bool: ...

    def bytes_moved(self, pid: int) -> int: ...

    def thread_usage(self, pid: int) -> list[ThreadUsage]: ...

    def shared_memory_size(self) -> int: ...

    def full_storage(self, folder: str) -> Limit | None:
        """Try to write in the folder and in the node's scratch space, and say what is full."""

    def limit_reached(self) -> Limit | None:
        """Return the limit that was reached since the last call, if any was."""

    def spare_running(self) -> None:
        """Take what runs now as part of the environment, so that it outlives every sweep."""

    def is_alive(self, pid: int) -> bool: ...

    def command_lines(self) -> list[list[str]]:
        """Return the words of each of the cell's processes."""

    def reap_orphans(self) -> None: ...

    def end_launch(self, root: int, mark: str) -> None:
        """End one launch of a script: `root` if it is on this node, and all that has the mark."""

    def closed_connections(self) -> list[Closed]:
        """Return those that still hold a port, if the node's network is the cell's own."""

    def reset_connections(self, connections: list[Closed]) -> None: ...

    def sweep(self) -> None:
        """End the cell's processes, and remove the shared memory that they leave."""
