"""The node that this process is on: it starts commands and clears up after them."""

import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from typing import IO, Any

from matrix.core.protocol.diagnosis import Limit
from matrix.core.protocol.job import StackTools
from matrix.runner.errors import SetupError
from matrix.runner.nodes import leftovers, ports, processes, stacks, tracing
from matrix.runner.nodes.limits import KernelLimits, SampledLimits, is_full

_RUN_OUTPUT_BYTES = 65536
_SWEEP_SECONDS = 10


class LocalNode:
    """The local node does the work of `node.Node`, for the runner or for an agent."""

    slowdown = 1  # by which its time limits are multiplied

    signal = staticmethod(processes.send)
    is_alive = staticmethod(processes.is_alive)
    reap_orphans = staticmethod(processes.reap_orphans)
    end_tracer = staticmethod(tracing.end_tracer)
    release = staticmethod(tracing.release)
    lay_tripwire = staticmethod(tracing.lay_tripwire)
    thread_usage = staticmethod(tracing.thread_usage)
    bytes_moved = staticmethod(tracing.bytes_moved)
    reset_connections = staticmethod(ports.reset)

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
        script = 'mkdir -p "$0" && cd "$0" && exec "$@"'
        if isinstance(self._limits, SampledLimits):
            # Short of memory, the kernel kills the largest process, and that may be the driver.
            script = f"echo 1000 > /proc/self/oom_score_adj; {script}"
        words = ["/bin/sh", "-c", script, folder, *command]
        return self._spawn(words, environment, subprocess.DEVNULL, **self._as_user).pid

    def run(self, script: str, environment: dict[str, str]) -> tuple[int, str]:
        return self._run(script, environment, **self._as_user)

    def run_as_root(self, script: str) -> tuple[int, str]:
        return self._run(script, {"PATH": "/usr/sbin:/usr/bin"})

    def stack(self, pid: int, tools: StackTools, sources: list[str], thread: int) -> stacks.Sample:
        return stacks.sample(pid, tools, sources, thread, self.slowdown)

    def command_lines(self) -> list[list[str]]:
        found = processes.descendants(spare=self._spared)
        return list(filter(None, (processes.words_of(each.pid) for each in found)))

    def spare_running(self) -> None:
        self._spared = frozenset(process.pid for process in processes.descendants())

    def spare_scratch(self) -> None:
        """Leave /tmp and /dev/shm alone, which in somebody else's container may be their host's."""
        self._contained = False

    def limit_reached(self) -> Limit | None:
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
        find = functools.partial(processes.of_a_launch, root, mark)
        if not processes.end_all(find, _SWEEP_SECONDS * self.slowdown):
            raise SetupError("some of a launch's processes cannot be killed")

    def closed_connections(self) -> list[ports.Closed]:
        return ports.closed_connections() if self._contained else []

    def sweep(self) -> None:
        segments = set() if self._contained else leftovers.shared_memory_in_use(self._segments)
        if not processes.end_descendants(self._spared, _SWEEP_SECONDS * self.slowdown):
            raise SetupError("some of the cell's processes cannot be killed")
        for segment in segments:
            segment.unlink(missing_ok=True)
        if self._contained:
            leftovers.clear_own_node()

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
