"""Nodes that are guests inside this container, with a network file system between them.

Each has a kernel of its own, which User-Mode Linux or qemu runs as a process of ours.
"""

import contextlib
import heapq
import itertools
import os
import random
import re
import select
import shlex
import socket
import subprocess
import threading
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from matrix.core.protocol.cluster import (
    MIB,
    SHARE_BYTES,
    SHARE_FILES,
    BackendName,
    ClusterSpec,
    GuestSetup,
    Impairment,
)
from matrix.core.protocol.diagnosis import Limit
from matrix.core.text import with_last_line
from matrix.runner.errors import HostRefusesError, SetupError
from matrix.runner.nodes.clock import CLOCK, LONGEST_FREEZE_SECONDS
from matrix.runner.nodes.cluster import Cluster
from matrix.runner.nodes.console import Relayed
from matrix.runner.nodes.limits import DiskMarks, make_disk
from matrix.runner.nodes.link import Link, exchange
from matrix.runner.nodes.node import Node, RemoteNode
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

STORAGE = Path("/storage")
_SERVER = "server"
_SERVER_MEMORY = 256 * 2**20
_NODES = ("node0", "node1")
# GlusterFS keeps a hundredth of the disk free, and ext4 promises blocks before it takes them.
_SPARE_BYTES = 2**30
# No packet leaves the container: a cable between two guests is a socket pair.
_ADDRESSES = {"node0": "192.168.77.1", "node1": "192.168.77.2", _SERVER: "192.168.77.3"}
# This also makes the client forget the names that it has cached for the top of the share.
_WRITES = f"echo > {STORAGE}/.alive && rm {STORAGE}/.alive"
_REMOVES = f"find {STORAGE} -mindepth 1 -maxdepth 1 -exec rm -rf {{}} +"
_MOUNT_SECONDS = 60
_BUFFER = 4 * 2**20
_LARGEST_FRAME = 65536
_LATE_SECONDS = 0.015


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

    def open_console(
        self, command: list[str], variables: dict[str, str], folder: str, is_terminal: bool
    ) -> None:
        self._call("open_console", command, variables, folder, is_terminal)

    def relay(self, typed: str | None, size: list[int] | None) -> Relayed:
        relayed: Relayed = self._call("relay", typed, size)
        return relayed

    def check_as_root(self, script: str) -> str:
        """Run a script as root, and return its output. Raise SetupError if it fails."""
        status, output = self.run_as_root(script)
        if status:
            console = self._console.read_text(errors="replace")
            raise SetupError(
                with_last_line(f"on {self.name}, `{script}` failed", output), output + console
            )
        return output

    def _compare_clocks(self) -> tuple[float, float]:
        """Return how long it took to ask for the guest's time, and how far that is behind."""
        before = time.time()
        theirs = self._call("read_clock")
        after = time.time()
        return after - before, (before + after) / 2 - theirs


_BACKENDS: dict[BackendName, Backend] = {"uml": UserModeLinux(), "qemu": Qemu(os.uname().machine)}


class GuestCluster(Cluster):
    """Two guests for the ranks, and a third if the server needs its own."""

    own_entry = "guests"

    def __init__(self, spec: ClusterSpec, setup: GuestSetup, root: Path) -> None:
        super().__init__(spec, root)
        self._setup = setup
        self._backend = _BACKENDS[setup["backend"]]
        self.slowdown = setup["slowdown"]
        self._memory = spec["memory"]
        self._folder = root / self.own_entry
        self._guests: dict[str, Guest] = {}
        self._booted = False
        self._card = setup["network"].get("card") or f"{self._backend.card}0"
        impairment = setup["network"].get("impairment")
        self._impaired = ImpairedCable(impairment) if impairment else None

    @property
    def first(self) -> Guest:
        return self._guests[_NODES[0]]

    def boot(self) -> None:
        if not self._booted:
            self._bring_up()
        for guest in self._guests.values():
            guest.set_clock()

    def before_a_run(self) -> None:
        super().before_a_run()
        if self._impaired:
            self._impaired.reseed()

    @contextlib.contextmanager
    def ready_for_a_probe(self) -> Iterator[None]:
        self._set_decoy("down")
        try:
            yield
        finally:
            self._set_decoy("up")

    def new_working_folder(self) -> Path:
        return STORAGE / self.new_folder("cell").name

    def home_of(self, working_folder: Path) -> tuple[Node, Path]:
        """A client's cache could hide what reached the server, or show what never did."""
        folder = self._setup["export"] / working_folder.relative_to(STORAGE)
        return self._guests[self._setup["server"]], folder

    def limit_reached(self, thorough: bool = True) -> Limit | None:
        if limit := self.here.limit_reached():
            return limit
        self._low_water.look()
        for guest in self._guests.values():
            if guest.process.poll() is not None:
                raise SetupError(f"the guest {guest.name} stopped under the cell")
        return super().limit_reached() if thorough else None

    def full_storage(self) -> Limit | None:
        marks = self._guests[self._setup["server"]].disk_marks()
        if marks["has_failed"]:
            return Limit.STORAGE
        if not marks["inodes_never_used"]:  # first, since a used inode marks its group's blocks
            return Limit.SHARE_FILES
        if marks["bytes_never_used"] <= _SPARE_BYTES:
            return Limit.SHARE_BYTES
        return super().full_storage()

    def check(self) -> None:
        for name in _NODES:
            try:
                self._guests[name].check_as_root(self._as_user(_WRITES))
            except SetupError as error:
                raise SetupError(f"the mount on {name} no longer answers", error.log) from error

    def reset(self) -> None:
        if not self._booted:
            raise SetupError("the guests did not come up")
        # The marks must be the next run's own. New guests also give the host its space back.
        marks = self._guests[self._setup["server"]].disk_marks()
        is_worn = marks["bytes_never_used"] < SHARE_BYTES / 2
        if is_worn or marks["inodes_never_used"] < SHARE_FILES / 2 or marks["has_failed"]:
            raise SetupError("the share has been used too much to serve another run")
        self._guests["node0"].check_as_root(self._as_user(_REMOVES))
        self._guests["node1"].check_as_root(self._as_user(_WRITES))
        super().reset()

    def _bring_up(self) -> None:
        server = self._setup["server"]
        names = list(dict.fromkeys([*_NODES, server]))
        self._folder.mkdir()
        make_disk(self._folder / "disk")
        self._start(names, self._folder / "disk")
        self.here.spare_running()
        for guest in self._guests.values():
            guest.await_boot()
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._prepare, names))
            list(pool.map(self._mount, [name for name in names if name != server]))
        for guest in self._guests.values():
            guest.spare_running()
        self.nodes = [self._guests[name] for name in _NODES]
        self._peers = ["node1"]
        self._booted = True

    def _start(self, names: list[str], disk: Path) -> None:
        cables: dict[str, list[socket.socket]] = {name: [] for name in names}
        for pair in itertools.combinations(names, 2):
            ends = self._impaired.ends if self._impaired and pair == _NODES else _plain_cable()
            for name, end in zip(pair, ends, strict=True):
                cables[name].append(end)
        cores = sorted(os.sched_getaffinity(0))
        random.shuffle(cores)  # other containers' guests choose too
        for name, core in zip(names, itertools.cycle(cores)):
            memory = _SERVER_MEMORY if name == _SERVER else self._memory
            own_disk = disk if name == self._setup["server"] else None
            machine = Machine(name, memory, cables[name], self._folder, own_disk, core)
            self._guests[name] = Guest(self._backend, machine, self.slowdown)
            CLOCK.follow(name, self._guests[name].wait_while_stopped)
            for end in cables[name]:
                end.close()

    def _prepare(self, name: str) -> None:
        others = [other for other in self._guests if other != name]
        cards = [self._card, *(f"{self._backend.card}{n}" for n in range(1, len(others)))]
        commands = ["link set lo up", f"link set {self._backend.card}0 name {self._card}"]
        # Only the first card has an address, so an MPI finds one network: the one to its peer.
        commands.append(f"address add {_ADDRESSES[name]}/24 dev {self._card}")
        for other, card in zip(others, cards, strict=True):
            commands += [f"link set {card} up", f"route add {_ADDRESSES[other]} dev {card}"]
        hosts = [
            "127.0.0.1 localhost",
            *(f"{address} {host}" for host, address in _ADDRESSES.items()),
        ]
        guest = self._guests[name]
        guest.check_as_root(
            f"{_printf_command(hosts)} > /etc/hosts; {_printf_command(commands)} | ip -batch -"
        )
        if name in _NODES and "prepare" in self._setup["network"]:
            guest.check_as_root(self._script(self._setup["network"]["prepare"]))
        if name == self._setup["server"]:
            mount = f"mount -t ext4 -o noinit_itable {self._backend.disk} {STORAGE}"
            guest.check_as_root(f"{mount} && rmdir {STORAGE}/lost+found")
            serve = self._script(self._setup["serve"])
            self.about = guest.check_as_root(f'{serve} && echo "fact server_kernel=$(uname -r)"')

    def _mount(self, name: str) -> None:
        self._guests[name].check_as_root(self._script(self._setup["mount"]))

    def _script(self, words: list[str]) -> str:
        address = _ADDRESSES[self._setup["server"]]
        return f"{TOOLS_HERE}/guests/" + shlex.join(word.format(server=address) for word in words)

    def _set_decoy(self, state: str) -> None:
        if decoy := self._setup["network"].get("decoy"):
            for name in _NODES:
                self._guests[name].check_as_root(f"ip link set {decoy} {state}")

    def _as_user(self, script: str) -> str:
        """Add a time limit too, since a mount whose server has gone waits for ever."""
        seconds = _MOUNT_SECONDS * self.slowdown
        return f"timeout -s KILL {seconds} setpriv --reuid mpi sh -c {shlex.quote(script)}"


def _printf_command(lines: list[str]) -> str:
    return shlex.join(["printf", r"%s\n", *lines])


def _plain_cable() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(type=socket.SOCK_DGRAM)
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
    return ends


class ImpairedCable:
    """Relays each Ethernet frame itself, since netem takes no seed before Linux 6.6."""

    def __init__(self, impairment: Impairment) -> None:
        self._impairment = impairment
        self._dice = (random.Random(), random.Random())
        self.reseed()
        (first, near), (second, far) = _plain_cable(), _plain_cable()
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
