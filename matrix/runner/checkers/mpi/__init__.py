"""The `mpi` checker's judgement of the logs that containers/checker leaves.

docs/mpi-checker.md has its rules.
"""

import time
from functools import lru_cache
from pathlib import Path

from matrix.core.protocol.finding import Checked
from matrix.runner.checkers.checked_launch import CheckedLaunch
from matrix.runner.checkers.mpi import coverage, rules
from matrix.runner.checkers.mpi.events import MpiProcess
from matrix.runner.checkers.mpi.findings import LineFinder, findings_of
from matrix.runner.checkers.mpi.log import logs_in, read_log

# A library that is going to buffer a send, or to end a collective early, has done so by then.
_QUIET_SECONDS = 0.5
_ENDLESS = ("collective-mismatch", "concurrent-collectives")


def check(launch: CheckedLaunch) -> Checked:
    return check_logs(launch.folder, launch.size, launch)


def check_logs(folder: Path, size: int, finder: LineFinder) -> Checked:
    processes = _processes_in(folder)
    if not processes:
        return Checked("mpi", inactive="it saw no MPI call, as happens if the MPI is linked in")
    extensions = coverage.extensions_used(processes)
    findings = findings_of(rules.faults_of(processes, sees_all_calls=not extensions), finder)
    if not findings and all(p.rank is None and "sessions" not in p.notes for p in processes):
        return Checked("mpi", inactive="no rank came back from MPI_Init")
    return Checked("mpi", findings, tuple(coverage.not_checked(processes, size, extensions)))


def is_deadlocked(folder: Path, size: int) -> bool:
    """Return whether a job that still runs can never end. It is asked about once a second."""
    logs = [log.stat() for log in logs_in(folder)]
    if len(logs) < size or time.time() - max(log.st_mtime for log in logs) < _QUIET_SECONDS:
        return False
    return _is_endless(folder, sum(log.st_size for log in logs))


@lru_cache(maxsize=16)
def _is_endless(folder: Path, logged_bytes: int) -> bool:
    """The answer holds until the logs grow."""
    processes = _processes_in(folder)
    inside = [any(not call.has_returned for call in process.calls) for process in processes]
    if not any(inside) or not all(
        i or p.has_finished for i, p in zip(inside, processes, strict=True)
    ):
        return False
    faults = rules.faults_of(processes, sees_all_calls=not coverage.extensions_used(processes))
    return any(each.is_certain and (each.is_a_hang or each.kind in _ENDLESS) for each in faults)


def _processes_in(folder: Path) -> list[MpiProcess]:
    processes = [read_log(log.read_text(errors="replace")) for log in logs_in(folder)]
    return sorted(processes, key=lambda process: (not process.name.isdigit(), process.rank or 0))
