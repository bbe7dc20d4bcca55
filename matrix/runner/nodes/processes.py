"""Finds, inspects, holds and ends the processes that a cell started on this node."""

import contextlib
import ctypes
import os
import re
import select
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypedDict

from matrix.runner.nodes.clock import CLOCK

KEEPER = "watch-keeper"
_PR_SET_CHILD_SUBREAPER = 36
_TRAPS = {"x86_64": b"\xcc", "aarch64": b"\x00\x00\x20\xd4"}
_TGKILL = {"x86_64": 234, "aarch64": 131}
_RESTART_SYSCALL = {"x86_64": "219", "aarch64": "128", "i686": "0"}
_ELF_32 = b"\x7fELF\x01"
_TRACER = "watch-tracer"
_WAIT_SECONDS = 5


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    state: str
    memory: int
    cpu_seconds: float
    birth: int  # in ticks since boot, which tell it from an earlier process of its number


def adopt_orphans() -> None:
    """Keep daemons that a cell leaves among our descendants, where `descendants` finds them."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(ancestor: int | None = None, spare: frozenset[int] = frozenset()) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for entry in os.listdir("/proc"):
        process = stat_of(entry) if entry.isdigit() else None
        if process and process.pid not in spare:
            children.setdefault(process.parent, []).append(process)
    found = children.pop(ancestor or os.getpid(), [])
    for process in found:
        found.extend(children.pop(process.pid, []))
    return found


def of_a_launch(root: int, mark: str) -> list[Process]:
    """Return the root, all below it, and each process whose environment holds the mark."""
    below = {root, *(process.pid for process in descendants(root))} if root else set()
    found = [
        each for each in descendants() if each.pid in below or mark in words_of(each.pid, "environ")
    ]
    return [each for each in found if each.state != "Z"]


def is_alive(pid: int) -> bool:
    process = stat_of(pid)
    return process is not None and process.state != "Z"


def await_exit(pid: int, seconds: float) -> bool:
    """Sleep until the process ends, for so long at most. Return False if that cannot be done."""
    try:
        with open(os.pidfd_open(pid), "rb") as process:  # which Linux has had since 5.3
            ending = select.poll()
            ending.register(process, select.POLLIN)
            if ending.poll(0):
                return False
            ending.poll(seconds * 1000)
    except (OSError, AttributeError):
        return False
    return True


def words_of(pid: int, file: str = "cmdline") -> list[str]:
    """Return a process's command line or its `environ`, or nothing if it has ended."""
    return _read(pid, file).split("\0")[:-1]


def reap_orphans() -> None:
    """A long script leaves many, and each would count against the limit on processes."""
    for process in descendants():
        # An agent waits for the shells that it has started, and needs their status.
        if process.state == "Z" and process.name != "sh":
            with contextlib.suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)


def end_all(find: Callable[[], list[Process]], timeout: float = 10) -> bool:
    """Kill them all, the keepers of their output last. Say whether none is left."""
    start = CLOCK.now()
    while living := find():
        waited = CLOCK.now() - start
        if waited > timeout:
            return False
        doomed = [p for p in living if p.name != KEEPER or waited > timeout / 2]
        # Stopped first, so that a program that forks cannot refill the places we free.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in doomed:
                send(process.pid, number)
        time.sleep(0.002)
        for process in living:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)
    return True


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def stat_of(pid: int | str) -> Process | None:
    """`pid` may also name a thread, as `PID/task/ID`."""
    head, _, tail = _read(pid, "stat").rpartition(") ")
    number, _, name = head.partition(" (")
    fields = tail.split()
    if len(fields) < 22:
        return None
    memory = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return Process(int(number), int(fields[1]), name, fields[0], memory, seconds, int(fields[19]))


class ThreadUsage(TypedDict):
    id: int
    runnable: bool
    cpu_seconds: float
    switches: int
    timed: bool  # it was stopped in a wait that has a time limit, and has gone on with it


def thread_usage(pid: int) -> list[ThreadUsage]:
    found = []
    restart = _RESTART_SYSCALL.get(_machine_of(pid))
    for folder in Path(f"/proc/{pid}/task").glob("*"):
        task = f"{pid}/task/{folder.name}"
        switches = re.findall(r"ctxt_switches:\s*(\d+)", _read(task, "status"))
        if thread := stat_of(task):
            usage = ThreadUsage(
                id=thread.pid,
                runnable=thread.state == "R",
                cpu_seconds=thread.cpu_seconds,
                switches=sum(map(int, switches)),
                timed=_read(task, "syscall").partition(" ")[0] == restart,
            )
            found.append(usage)
    return found


def end_tracer(pid: int) -> None:
    """End the tracer of `tracer.h`, since a process can have only one."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while (tracer := _tracer_of(pid)) and time.monotonic() < deadline:
        send(tracer, signal.SIGKILL)
        time.sleep(0.002)


def release(pid: int, thread: int, resend: int) -> bool:
    """Let a rank that `tracer.h` holds go on. Say whether it was still there."""
    there = bool(_read(pid, "cmdline"))
    if resend:
        ctypes.CDLL(None).syscall(_TGKILL[os.uname().machine], pid, thread, resend)
    send(pid, signal.SIGCONT)
    return there


def lay_tripwire(pid: int, address: int) -> bool:
    """Make the rank die if it gets to the address. This is for a job that is about to be killed."""
    with (
        contextlib.suppress(OSError, KeyError),
        open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory,
    ):
        memory.seek(address)
        return bool(memory.write(_TRAPS[os.uname().machine]))
    return False


def bytes_moved(pid: int) -> int:
    """Return the bytes that the process has read and written so far."""
    return sum(map(int, re.findall(r"^[rw]char: (\d+)", _read(pid, "io"), re.MULTILINE)))


def await_stop(pid: int) -> bool:
    """Wait for a process that has been sent SIGSTOP to stop, and say whether it lives."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while not is_stopped(pid) and time.monotonic() < deadline:
        time.sleep(0.002)
    return bool(_read(pid, "cmdline"))


def is_stopped(pid: int) -> bool:
    return "State:\tT" in _read(pid, "status")


def handles(pid: int, number: int) -> bool:
    caught = re.search(r"^SigCgt:\s*(\w+)", _read(pid, "status"), re.MULTILINE)
    return bool(caught and int(caught[1], 16) & 1 << (number - 1))


def _machine_of(pid: int) -> str:
    """A 32-bit process has its own numbers for system calls."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/exe", "rb") as program:
        if program.read(len(_ELF_32)) == _ELF_32:
            return "i686"
    return os.uname().machine


def _tracer_of(pid: int) -> int:
    found = re.search(r"^TracerPid:\s*(\d+)", _read(pid, "status"), re.MULTILINE)
    return int(found[1]) if found and _read(int(found[1]), "comm").strip() == _TRACER else 0


def _read(pid: int | str, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
