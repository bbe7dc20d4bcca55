"""What the runner can do on a node: here, or elsewhere through that node's agent."""

import contextlib
import functools
import os
import re
import shutil
import socket
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, TypedDict

from matrix.core.files import remove_tree
from matrix.core.protocol.diagnosis import Limit
from matrix.core.protocol.job import StackTools
from matrix.runner.errors import SetupError
from matrix.runner.nodes import processes, stacks
from matrix.runner.nodes import processes as tracing
from matrix.runner.nodes.limits import KernelLimits, SampledLimits, is_full
from matrix.runner.nodes.link import Link

_SCRATCH = (Path("/dev/shm"), Path("/dev/mqueue"), Path("/tmp"), Path("/var/tmp"))


_LISTEN = "0A"
_FIRST_UNPRIVILEGED_PORT = 1024
_RUN_OUTPUT_BYTES = 65536
_SWEEP_SECONDS = 10


class Closed(TypedDict):
    """A connection that no process has open any more."""

    host: str
    port: int
    peer_host: str
    peer_port: int
    is_ephemeral: bool  # whether the kernel may have chosen `port`


class Node:
    """The machine that this process is on. Arguments and results are plain JSON."""

    slowdown = 1  # by which its time limits are multiplied

    signal = staticmethod(processes.send)
    is_alive = staticmethod(processes.is_alive)
    reap_orphans = staticmethod(processes.reap_orphans)
    end_tracer = staticmethod(tracing.end_tracer)
    release = staticmethod(tracing.release)
    lay_tripwire = staticmethod(tracing.lay_tripwire)
    thread_usage = staticmethod(tracing.thread_usage)
    bytes_moved = staticmethod(tracing.bytes_moved)
    handles = staticmethod(processes.handles)

    def __init__(
        self,
        limits: KernelLimits | SampledLimits,
        user: str | None = None,
        segments: Sequence[str] = (),
    ) -> None:
        """`user` is who cells run as, where we are root: in a guest.

        `segments` says how the names of the MPI's files in /dev/shm begin.
        """
        processes.adopt_orphans()
        self._limits, self._segments = limits, tuple(segments)
        # As process 1 we have the node to ourselves, and all that is on it is the cell's.
        self._contained = os.getpid() == 1
        self._as_user = {"user": user, "group": user} if user else {}
        self._spared: frozenset[int] = frozenset()

    def start(self, command: list[str], environment: dict[str, str], folder: str) -> int:
        """Start a command in a folder, which is made if need be, and return its process id."""
        script = 'mkdir -p "$0" && cd "$0" && exec "$@"'
        if isinstance(self._limits, SampledLimits):
            # Short of memory, the kernel kills the largest process, and that may be the driver.
            script = f"echo 1000 > /proc/self/oom_score_adj; {script}"
        words = ["/bin/sh", "-c", script, folder, *command]
        return self._spawn(words, environment, subprocess.DEVNULL, **self._as_user).pid

    def run(self, script: str, environment: dict[str, str]) -> tuple[int, str]:
        """Run a script as the cells' user, as rsh would, and return its status and output."""
        return self._run(script, environment, **self._as_user)

    def run_as_root(self, script: str) -> tuple[int, str]:
        return self._run(script, {"PATH": "/usr/sbin:/usr/bin"})

    def stack(self, pid: int, tools: StackTools, sources: list[str], thread: int) -> stacks.Sample:
        return stacks.sample(pid, tools, sources, thread, self.slowdown)

    def command_lines(self) -> list[list[str]]:
        found = processes.descendants(spare=self._spared)
        return list(filter(None, (processes.words_of(each.pid) for each in found)))

    def spare_running(self) -> None:
        """Take what runs now as part of the environment, so that it outlives every sweep."""
        self._spared = frozenset(process.pid for process in processes.descendants())

    def spare_scratch(self) -> None:
        """Leave /tmp and /dev/shm alone, which in somebody else's container may be their host's."""
        self._contained = False

    def limit_reached(self) -> Limit | None:
        """Return the limit that was reached since the last call, if any was."""
        return self._limits.reached()

    def shared_memory_size(self) -> int:
        return shutil.disk_usage("/dev/shm").total

    def full_storage(self, folder: str) -> Limit | None:
        if is_full(folder):
            return Limit.STORAGE
        if is_full("/dev/shm") or (self._contained and any(map(is_full, ("/tmp", "/var/tmp")))):
            return Limit.SHARED_MEMORY
        return None

    def end_launch(self, root: int, mark: str) -> None:
        """End one launch of a script: `root` if it is on this node, and all that has the mark."""
        find = functools.partial(processes.of_a_launch, root, mark)
        if not processes.end_all(find, _SWEEP_SECONDS * self.slowdown):
            raise SetupError("some of a launch's processes cannot be killed")

    def closed_connections(self) -> list[Closed]:
        """Return those that still hold a port, if the node's network is the cell's own."""
        return closed_connections() if self._contained else []

    def reset_connections(self, connections: list[Closed]) -> None:
        reset_connections(connections)

    def sweep(self) -> None:
        """End the cell's processes, and remove the shared memory that they leave."""
        segments = set() if self._contained else _shared_memory_in_use(self._segments)
        find = functools.partial(processes.descendants, spare=self._spared)
        if not processes.end_all(find, _SWEEP_SECONDS * self.slowdown):
            raise SetupError("some of the cell's processes cannot be killed")
        for segment in segments:
            segment.unlink(missing_ok=True)
        if self._contained:
            _clear_own_node()

    def _run(self, script: str, environment: dict[str, str], **who: str) -> tuple[int, str]:
        # Into a file: a daemon that the script starts would keep a pipe open for ever.
        with tempfile.TemporaryFile() as output:
            status = self._spawn(["/bin/sh", "-c", script], environment, output, **who).wait()
            output.seek(0)
            return status, output.read(_RUN_OUTPUT_BYTES).decode(errors="replace")

    @staticmethod
    def _spawn(
        command: list[str], environment: dict[str, str], output: int | IO[bytes], **who: Any
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **who,
        )


class RemoteNode(Node):
    """Each public method of `Node` runs in the agent at the link's other end."""

    def __init__(self, link: Link) -> None:
        self._link = link
        for name, method in vars(Node).items():
            if callable(method) and not name.startswith("_"):
                setattr(self, name, functools.partial(self._call, name))

    def _call(self, method: str, *arguments: object) -> Any:
        value = self._link.call(method, *arguments)
        return Limit(value) if value and method in ("limit_reached", "full_storage") else value


def _clear_own_node() -> None:
    """Empty the scratch space of a container or guest, where all of it is ours."""
    for folder in filter(Path.is_dir, _SCRATCH):
        for entry in folder.iterdir():
            remove_tree(entry)
    if any(len(table.read_text().splitlines()) > 1 for table in Path("/proc/sysvipc").glob("*")):
        subprocess.run(["ipcrm", "--all"], check=False)


def _shared_memory_in_use(prefixes: tuple[str, ...]) -> set[Path]:
    """Return the MPI's files that the cell's processes map. No others can be ours."""
    found: set[Path] = set()
    for process in processes.descendants():
        with contextlib.suppress(OSError):
            maps = os.fsdecode(Path(f"/proc/{process.pid}/maps").read_bytes())
            names = re.findall(r" /dev/shm/(\S+)$", maps, re.MULTILINE)
            found.update(Path("/dev/shm", name) for name in names if name.startswith(prefixes))
    return found


def closed_connections() -> list[Closed]:
    """Leave out those of ports that a job could not have bound anyway."""
    tables = filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6")))
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    served = {_address(row[1])[1] for row in rows if row[3] == _LISTEN}
    lowest, highest = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    found = []
    for row in rows:
        (host, port), (peer_host, peer_port), inode = _address(row[1]), _address(row[2]), row[9]
        if inode == "0" and port >= _FIRST_UNPRIVILEGED_PORT and port not in served:
            found.append(
                Closed(
                    host=host,
                    port=port,
                    peer_host=peer_host,
                    peer_port=peer_port,
                    is_ephemeral=lowest <= port <= highest,
                )
            )
    return found


def reset_connections(connections: list[Closed]) -> None:
    """Free the ports of those whose other end was on this node. Binding fails for the rest.

    Without privilege, a socket in TIME_WAIT can be ended in one way only: its other end connects
    again from the same port, gets a stale acknowledgement, and answers with a reset (RFC 1337).
    """
    for each in connections:
        family = socket.AF_INET6 if ":" in each["host"] else socket.AF_INET
        with contextlib.suppress(OSError), socket.socket(family) as end:
            end.setblocking(False)
            end.bind((each["peer_host"], each["peer_port"]))
            end.connect((each["host"], each["port"]))


def _address(field: str) -> tuple[str, int]:
    digits, _, port = field.partition(":")
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    packed = struct.pack(f"={len(words)}I", *words)
    host = socket.inet_ntop(socket.AF_INET if len(words) == 1 else socket.AF_INET6, packed)
    return host.removeprefix("::ffff:"), int(port, 16)
