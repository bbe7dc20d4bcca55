"""One guest: a kernel of its own, running as a process without privilege."""

import socket
import subprocess
import time

from matrix.core.text import with_last_line
from matrix.runner.errors import HostRefusesError, SetupError
from matrix.runner.nodes.backend import Backend, Machine
from matrix.runner.nodes.clock import LONGEST_FREEZE_SECONDS
from matrix.runner.nodes.disk import DiskMarks
from matrix.runner.nodes.link import Link, exchange
from matrix.runner.nodes.remote import RemoteNode
from matrix.runner.nodes.tracing import is_stopped
from matrix.runner.tools import TOOLS_HERE

_BOOT_SECONDS = 180
_ANSWER_SECONDS = 120
# A serial line of User-mode Linux goes deaf once its terminal's buffer of 4 KiB has been full.
_PIECE_BYTES = 2048
_CLOCK_READINGS = 8


class Guest(RemoteNode):
    """A guest is a remote node whose kernel is our child, and whose link is a serial line."""

    def __init__(self, backend: Backend, machine: Machine, slowdown: int) -> None:
        self.name = machine.name
        self._backend, self._slowdown = backend, slowdown
        self._console = machine.folder / f"{self.name}.console"
        self._line, theirs = socket.socketpair()
        patience = _ANSWER_SECONDS * slowdown
        super().__init__(Link(self.name, lambda: self._line, patience, piece_bytes=_PIECE_BYTES))
        parameters = ["quiet", f"backend={backend.name}", f"slowdown={slowdown}"]
        parameters += [f"tools={TOOLS_HERE}", f"shared={machine.shared}", f"name={self.name}"]
        with self._console.open("wb") as console, theirs:
            self.process = subprocess.Popen(
                backend.command(machine, theirs.fileno(), parameters),
                env={"PATH": "/usr/bin", "HOME": "/tmp"},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[each.fileno() for each in [theirs, *machine.cables]],
                start_new_session=True,
            )

    def await_boot(self) -> None:
        try:
            ready = exchange(self._line, b"", _BOOT_SECONDS * self._slowdown)
        except OSError:
            ready = b""
        if ready == b"ready\n":
            return
        console = self._console.read_text(errors="replace")
        if refusal := self._backend.refusal(console):
            raise HostRefusesError(refusal, console)
        raise SetupError(f"the guest {self.name} did not boot", console)

    def set_clock(self) -> None:
        """Make the guest's clock agree with ours, since the rank that fails first gets the blame.

        A kernel that boots under qemu learns the time only to the second.
        """
        round_trip, lag = min(self._compare_clocks() for _ in range(_CLOCK_READINGS))
        if abs(lag) > round_trip / 2:
            self._call("advance_clock", lag)

    def wait_while_stopped(self) -> None:
        deadline = time.monotonic() + LONGEST_FREEZE_SECONDS
        while is_stopped(self.process.pid):
            if time.monotonic() > deadline:
                raise SetupError(f"the guest {self.name} stays stopped")
            time.sleep(0.1)

    def disk_marks(self) -> DiskMarks:
        marks: DiskMarks = self._call("disk_marks", self._backend.disk)
        return marks

    def administer(self, script: str) -> None:
        """Run a script as root, and raise SetupError if it fails."""
        status, output = self.run_as_root(script)
        if status:
            console = self._console.read_text(errors="replace")
            raise SetupError(
                with_last_line(f"on {self.name}, `{script}` failed", output), output + console
            )

    def _compare_clocks(self) -> tuple[float, float]:
        """Return how long it took to ask for the guest's time, and how far that is behind."""
        before = time.time()
        theirs = self._call("read_clock")
        after = time.time()
        return after - before, (before + after) / 2 - theirs
