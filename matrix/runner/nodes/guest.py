"""One guest: a kernel of its own, which User-Mode Linux or qemu runs as a process of ours."""

import re
import socket
import subprocess
import time
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from matrix.core.protocol.cluster import MIB, BackendName
from matrix.core.text import with_last_line
from matrix.runner.errors import HostRefusesError, SetupError
from matrix.runner.nodes.clock import LONGEST_FREEZE_SECONDS
from matrix.runner.nodes.limits import DiskMarks
from matrix.runner.nodes.link import Link, exchange
from matrix.runner.nodes.node import RemoteNode
from matrix.runner.nodes.processes import is_stopped
from matrix.runner.tools import TOOLS_HERE

_UML_PRELOAD = "/usr/lib/uml/xstate.so"  # see `containers/helpers/uml-xstate.c`
# What the kernel prints when it may not trace a process, or cannot steer one that it traces.
_CANNOT_TRACE = re.compile(
    r".*(?:ptrace.*(?:[Ff]ail|not permitted|errno)|check_(?:ptrace|sysemu) ?:|wait_stub_done :).*"
)
_QEMU_BOOT = "/opt/guest"  # see `containers/layers/qemu-kernel.sh`
_QEMU_KERNEL_MIB = 128  # what this kernel keeps for itself
_TRANSLATED_CODE_MIB = 128
# A panic ends qemu. The rest turns off work that is slow to emulate and protects nothing here.
_QEMU_PARAMETERS = (
    "panic=-1",
    "mitigations=off",
    "init_on_alloc=0",
    "nowatchdog",
    "cryptomgr.notests",
)
_BOARDS = {
    # On a busy host the kernel would fail its timer's check, and misjudge the rate of the TSC.
    "x86_64": ("pc", "max,la57=off", "console=ttyS0 no_timer_check clocksource=hpet"),
    "aarch64": ("virt", "neoverse-n1", "console=ttyAMA0"),
}
_BOOT_SECONDS = 180
_ANSWER_SECONDS = 120
# A serial line of User-mode Linux goes deaf once its terminal's buffer of 4 KiB has been full.
_PIECE_BYTES = 2048
_CLOCK_READINGS = 8


@dataclass(frozen=True)
class Machine:
    """A guest's hardware. Its root is the container's, read-only."""

    name: str
    memory: int  # bytes
    cables: list[socket.socket]  # it has a network card for each
    folder: Path  # for the back end's own files
    disk: Path | None
    core: int  # of the host, if the back end is quicker on one

    @property
    def shared(self) -> Path:
        """The folder that the guest can write to, under the same path as we do."""
        return self.folder.parent


class Backend(ABC):
    name: BackendName
    disk: str  # the device that a guest has for its machine's disk
    card: str  # how the names of its network cards begin, which count from 0

    @abstractmethod
    def command(self, machine: Machine, line: int, parameters: list[str]) -> list[str]:
        """Return a command that boots into `guests/init`, and prints the kernel's console.

        `line` is the descriptor of the agent's serial line, and `parameters` go to the kernel.
        """

    def refusal(self, console: str) -> str:
        """Say how the host kept the guest from booting, if the console shows that it did."""
        return ""


class UserModeLinux(Backend):
    """Runs programs at the host's speed, but their system calls slowly."""

    name = "uml"
    disk = "/dev/ubda"
    card = "vec"

    def command(self, machine: Machine, line: int, parameters: list[str]) -> list[str]:
        # Each system call is a round trip between two host processes: far quicker on one core.
        command = ["taskset", "--cpu-list", str(machine.core)]
        # TMPDIR holds its memory.
        command += ["env", "TMPDIR=/tmp", f"LD_PRELOAD={_UML_PRELOAD}", "linux.uml"]
        command += [f"mem={machine.memory // MIB}M"]
        command += [f"uml_dir={machine.folder}", f"umid={machine.name}"]
        command += ["root=/dev/root", "rootfstype=hostfs", "rootflags=/", "ro"]
        command += ["con=null", "con0=null,fd:1", "ssl=null", f"ssl0=fd:{line}"]
        for number, cable in enumerate(machine.cables):
            command.append(f"{self.card}{number}:transport=fd,fd={cable.fileno()},mtu=9000")
        if machine.disk:
            command.append(f"ubda={machine.disk}")
        return [*command, f"init={TOOLS_HERE}/guests/init", *parameters]

    def refusal(self, console: str) -> str:
        found = _CANNOT_TRACE.search(console)
        if not found:
            return ""
        return (
            f"User-Mode Linux cannot trace processes on this host ({found[0].strip()});"
            " --set guests=qemu or MPI_MATRIX_GUESTS=qemu needs no tracing"
        )


class Qemu(Backend):
    """Debian's kernel with no KVM. It asks nothing of the host, and is slow at everything."""

    name = "qemu"
    disk = "/dev/vda"
    card = "eth"

    def __init__(self, architecture: str) -> None:
        """`architecture` is the container's, as `uname -m` prints it."""
        self._architecture = architecture

    def command(self, machine: Machine, line: int, parameters: list[str]) -> list[str]:
        model, processor, of_the_board = _BOARDS[self._architecture]
        command = [f"qemu-system-{self._architecture}", "-nodefaults", "-no-user-config"]
        command += ["-machine", model, "-cpu", processor]
        command += ["-accel", f"tcg,tb-size={_TRANSLATED_CODE_MIB}"]
        command += ["-m", f"{machine.memory // MIB + _QEMU_KERNEL_MIB}M"]
        command += ["-display", "none", "-serial", "stdio", "-no-reboot"]
        command += ["-kernel", f"{_QEMU_BOOT}/kernel", "-initrd", f"{_QEMU_BOOT}/initramfs"]
        command += ["-append", " ".join([of_the_board, *_QEMU_PARAMETERS, *parameters])]
        command += _folder("root", "/", "readonly=on") + _folder("shared", str(machine.shared))
        command += ["-chardev", f"socket,id=line,fd={line}", "-device", "virtio-serial-pci"]
        command += ["-device", "virtserialport,chardev=line"]
        for number, cable in enumerate(machine.cables):
            card = f"netdev=cable{number},mac={_address(machine.name, number)},host_mtu=9000"
            command += ["-netdev", f"socket,id=cable{number},fd={cable.fileno()}"]
            command += ["-device", f"virtio-net-pci,{card},romfile="]
        if machine.disk:
            # By default, qemu pauses the guest for good when the host's disk is full.
            drive = f"file={machine.disk},format=raw,if=virtio,cache=unsafe,werror=report"
            command += ["-drive", drive]
        return command


def _folder(tag: str, path: str, *options: str) -> list[str]:
    # Volumes are other devices, whose inode numbers would collide in the guest.
    common = ["local", f"path={path}", f"mount_tag={tag}", "security_model=none", "multidevs=remap"]
    return ["-virtfs", ",".join([*common, *options])]


def _address(guest: str, card: int) -> str:
    """Return a MAC address of the card's own, since qemu gives all guests the same ones."""
    return (b"\x02" + zlib.crc32(guest.encode()).to_bytes(4) + bytes([card])).hex(":")


class Guest(RemoteNode):
    """Its kernel is our child, and its link is a serial line."""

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

    def check_as_root(self, script: str) -> None:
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
