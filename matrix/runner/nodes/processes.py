"""Finds and ends everything that a cell started on this node."""

import contextlib
import ctypes
import os
import re
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from matrix.runner.nodes.clock import CLOCK

KEEPER = "watch-keeper"
_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Process:
    """A process is one line of /proc/PID/stat."""

    pid: int
    parent: int
    name: str
    state: str
    memory: int


def adopt_orphans() -> None:
    """Keep daemons that a cell leaves among our descendants, where `descendants` finds them."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(ancestor: int | None = None, spare: frozenset[int] = frozenset()) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for entry in os.listdir("/proc"):
        process = _stat(int(entry)) if entry.isdigit() else None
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
    process = _stat(pid)
    return process is not None and process.state != "Z"


def words_of(pid: int, file: str = "cmdline") -> list[str]:
    """Return a process's command line or its `environ`, or nothing if it has ended."""
    try:
        with open(f"/proc/{pid}/{file}", "rb") as words:
            return os.fsdecode(words.read()).split("\0")[:-1]
    except OSError:
        return []


def reap_orphans() -> None:
    """A long script leaves many, and each would count against the limit on processes."""
    for process in descendants():
        # An agent waits for the shells that it has started, and needs their status.
        if process.state == "Z" and process.name != "sh":
            with contextlib.suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)


def end_descendants(spare: frozenset[int] = frozenset(), timeout: float = 10) -> bool:
    return end_all(lambda: descendants(spare=spare), timeout)


def end_all(find: Callable[[], list[Process]], timeout: float) -> bool:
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


def _stat(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", errors="replace") as file:
            head, _, tail = file.read().rpartition(") ")
    except OSError:
        return None
    fields = tail.split()
    if len(fields) < 22:
        return None
    memory = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    return Process(pid, int(fields[1]), head.partition("(")[2], fields[0], memory)


# MERGED: What we do to a running rank on this node, apart from reading its stack.
_TRAPS = {"x86_64": b"\xcc", "aarch64": b"\x00\x00\x20\xd4"}
_TGKILL = {"x86_64": 234, "aarch64": 131}
_RESTART_SYSCALL = {"x86_64": "219", "aarch64": "128", "i686": "0"}
_ELF_32 = b"\x7fELF\x01"
_TRACER = "watch-tracer"
_WAIT_SECONDS = 5


class ThreadUsage(TypedDict):
    """Thread usage is what the kernel has counted for one thread so far."""

    id: int
    runnable: bool
    cpu_seconds: float
    switches: int
    timed: bool  # it was stopped in a wait that has a time limit, and has gone on with it


def thread_usage(pid: int) -> list[ThreadUsage]:
    found = []
    restart = _RESTART_SYSCALL.get(_machine_of(pid))
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        fields = _read(pid, f"task/{thread.name}/stat").rpartition(") ")[2].split()
        switches = re.findall(r"ctxt_switches:\s*(\d+)", _read(pid, f"task/{thread.name}/status"))
        call = _read(pid, f"task/{thread.name}/syscall").partition(" ")[0]
        if fields:
            usage = ThreadUsage(
                id=int(thread.name),
                runnable=fields[0] == "R",
                cpu_seconds=(int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"),
                switches=sum(map(int, switches)),
                timed=call == restart,
            )
            found.append(usage)
    return found


def end_tracer(pid: int) -> None:
    """End the tracer of `tracer.h`, since a process can have only one."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        tracer = _tracer_of(pid)
        if not tracer:
            return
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


def birth(pid: int) -> str:
    """Return when the process started, which tells it from an earlier one of its number."""
    return "".join(_read(pid, "stat").rpartition(") ")[2].split()[19:20])


def _machine_of(pid: int) -> str:
    """A 32-bit process has its own numbers for system calls."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/exe", "rb") as program:
        if program.read(len(_ELF_32)) == _ELF_32:
            return "i686"
    return os.uname().machine


def _tracer_of(pid: int) -> int:
    found = re.search(r"^TracerPid:\s*(\d+)", _read(pid, "status"), re.MULTILINE)
    return int(found[1]) if found and _read(int(found[1]), "comm").strip() == _TRACER else 0


def _read(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""
