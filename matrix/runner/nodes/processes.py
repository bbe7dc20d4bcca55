"""Finds and ends everything that a cell started on this node."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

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
        process = _read(int(entry)) if entry.isdigit() else None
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
    process = _read(pid)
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


def _read(pid: int) -> Process | None:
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
