"""Nodes that are guests inside this container, with a network file system between them."""

import contextlib
import heapq
import itertools
import os
import random
import select
import shlex
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from matrix.core.protocol.cluster import (
    SHARE_BYTES,
    SHARE_FILES,
    BackendName,
    ClusterSpec,
    GuestSetup,
    Impairment,
)
from matrix.core.protocol.diagnosis import Limit
from matrix.runner.errors import SetupError
from matrix.runner.nodes.clock import CLOCK
from matrix.runner.nodes.cluster import Cluster
from matrix.runner.nodes.guest import Backend, Guest, Machine, Qemu, UserModeLinux
from matrix.runner.nodes.limits import make_disk
from matrix.runner.nodes.node import Node
from matrix.runner.tools import TOOLS_HERE

STORAGE = Path("/storage")
SERVER = "server"
SERVER_MEMORY = 256 * 2**20
_NODES = ("node0", "node1")
# GlusterFS keeps a hundredth of the disk free, and ext4 promises blocks before it takes them.
_SPARE_BYTES = 2**30
# No packet leaves the container: a cable between two guests is a socket pair.
_ADDRESSES = {"node0": "192.168.77.1", "node1": "192.168.77.2", SERVER: "192.168.77.3"}
# This also makes the client forget the names that it has cached for the top of the share.
_WRITES = f"echo > {STORAGE}/.alive && rm {STORAGE}/.alive"
_REMOVES = f"find {STORAGE} -mindepth 1 -maxdepth 1 -exec rm -rf {{}} +"
_MOUNT_SECONDS = 60
_BACKENDS: dict[BackendName, Backend] = {"uml": UserModeLinux(), "qemu": Qemu(os.uname().machine)}
_BUFFER = 4 * 2**20
_LARGEST_FRAME = 65536
_LATE_SECONDS = 0.015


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
            ends = self._impaired.ends if self._impaired and pair == _NODES else plain_cable()
            for name, end in zip(pair, ends, strict=True):
                cables[name].append(end)
        cores = sorted(os.sched_getaffinity(0))
        random.shuffle(cores)  # other containers' guests choose too
        for name, core in zip(names, itertools.cycle(cores)):
            memory = SERVER_MEMORY if name == SERVER else self._memory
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
            guest.check_as_root(self._script(self._setup["serve"]))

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


def plain_cable() -> tuple[socket.socket, socket.socket]:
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
        (first, near), (second, far) = plain_cable(), plain_cable()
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
