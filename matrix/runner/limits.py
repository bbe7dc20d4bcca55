"""Tells whether one of our limits, and not the MPI, ended a cell."""

import re
from pathlib import Path

from . import processes

MAX_PROCESSES = 4096
OUT_OF_MEMORY = "out of memory"
TOO_MANY_PROCESSES = f"the limit of {MAX_PROCESSES} processes and threads was reached"

_CGROUP = Path("/sys/fs/cgroup")
# Each counter has one place under cgroup v2 and another under v1.
_COUNTERS = {
    OUT_OF_MEMORY: ("oom_kill", ["memory.events", "memory/memory.oom_control"]),
    TOO_MANY_PROCESSES: ("max", ["pids.events", "pids/pids.events"]),
}
_GUEST_COUNTERS = {OUT_OF_MEMORY: ("oom_kill", ["/proc/vmstat"])}


class KernelLimits:
    """In a container or a guest the kernel enforces the limits, and counts when it does."""

    def __init__(self, own_kernel: bool = False) -> None:
        self._counters = _GUEST_COUNTERS if own_kernel else _COUNTERS
        self._seen = self._counts()

    def reached(self) -> str:
        before, self._seen = self._seen, self._counts()
        return next((limit for limit, count in self._seen.items() if count > before[limit]), "")

    def _counts(self) -> dict[str, int]:
        return {
            limit: sum(_counter(_CGROUP / file, key) for file in files)
            for limit, (key, files) in self._counters.items()
        }


class SampledLimits:
    """Outside a container nothing enforces them, so we look for ourselves."""

    def __init__(self, memory: int) -> None:
        self._memory = memory

    def reached(self) -> str:
        living = processes.descendants()
        if len(living) > MAX_PROCESSES:
            return TOO_MANY_PROCESSES
        # Resident sizes count shared pages once for each rank: a cheap first look, no more.
        if sum(p.memory for p in living) <= self._memory:
            return ""
        shares = sum(_counter(Path(f"/proc/{p.pid}/smaps_rollup"), "Pss:") for p in living)
        return OUT_OF_MEMORY if shares * 1024 > self._memory else ""


def _counter(file: Path, key: str) -> int:
    try:
        found = re.search(rf"^{key} +(\d+)", file.read_text(), re.MULTILINE)
    except OSError:
        return 0
    return int(found[1]) if found else 0
