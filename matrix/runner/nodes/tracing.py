"""What we do to a running rank on this node, apart from reading its stack."""

import contextlib
import ctypes
import os
import re
import signal
import time
from pathlib import Path
from typing import TypedDict

from matrix.runner.nodes import processes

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
        processes.send(tracer, signal.SIGKILL)
        time.sleep(0.002)


def release(pid: int, thread: int, resend: int) -> bool:
    """Let a rank that `tracer.h` holds go on. Say whether it was still there."""
    there = bool(_read(pid, "cmdline"))
    if resend:
        ctypes.CDLL(None).syscall(_TGKILL[os.uname().machine], pid, thread, resend)
    processes.send(pid, signal.SIGCONT)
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
