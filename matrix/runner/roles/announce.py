"""Stands in for the watcher around an MPI process that a script started with no launcher.

`containers/preloads/watched.h` calls it from that process's MPI_Init, and waits for the answer.
"""

import contextlib
import os
import resource
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

from matrix.core.protocol.diagnosis import Cause
from matrix.runner.launch import records
from matrix.runner.launch.records import LAUNCHER, SPAWNED
from matrix.runner.nodes import processes, stacks
from matrix.runner.scripts import mailbox
from matrix.runner.scripts.launch_line import review_of_own
from matrix.runner.scripts.mailbox import Announcement, ScriptContext, circumstances_of

_RANK = "0"
_LOOK_EVERY = 0.01


def main(arguments: list[str]) -> int:
    context, pid = mailbox.read_context(arguments[0]), int(arguments[1])
    # The program must have no child that it did not start, and we must hold none of its files.
    if os.fork():
        return 0
    os.setsid()
    os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    record_folder = mailbox.new_launch(context)
    folder = Path(f"/proc/{pid}/cwd").readlink()
    _begin(record_folder, pid, folder, context, may_be_traced=arguments[2] == "traced")
    print(record_folder, end="", flush=True)
    os.close(1)
    while processes.is_alive(pid):
        time.sleep(_LOOK_EVERY)
    tracer = records.read_events(record_folder, _RANK).events.get("reporter")
    while tracer and processes.is_alive(tracer.number):
        time.sleep(_LOOK_EVERY)
    _note_ending(record_folder, pid, folder)
    if not records.read_events(record_folder, _RANK).succeeded:
        with contextlib.suppress(OSError):
            print(mailbox.await_verdict(record_folder), file=sys.stderr, flush=True)
    return 0


def _begin(
    record_folder: Path, pid: int, folder: Path, context: ScriptContext, may_be_traced: bool
) -> None:
    words = processes.words_of(pid)
    environment = processes.words_of(pid, "environ")
    typed, variables = shlex.join(words), dict(each.partition("=")[::2] for each in environment)
    review = review_of_own(variables, context)
    keep, how = records.bytes_to_keep(1), context["on_crash"]
    records.write_command(
        record_folder, SPAWNED, context["rank_prefix"], {}, keep, how, passes_on=True
    )
    if how == "core":
        most = resource.getrlimit(resource.RLIMIT_CORE)[1]
        resource.prlimit(pid, resource.RLIMIT_CORE, (most, most))
        records.note(record_folder, _RANK, "emulates", 0)
    if may_be_traced:
        duties = records.REPORTS | (records.HOLDS_FAULTS if how == "trace" else 0)
        trace = [context["watcher"], str(record_folder), "trace", _RANK, str(pid), str(duties)]
        subprocess.run(trace, check=False)
    for name in (LAUNCHER, _RANK):
        records.note(record_folder, name, "started", pid, socket.gethostname())
    announcement = Announcement(
        typed=typed,
        command=typed,
        folder=str(folder),
        ranks=1,
        caller=os.getpid(),
        circumstances=circumstances_of(pid, words, variables),
    )
    if review.lacking:  # it is too late to keep it from starting
        announcement["refusal"] = {"cause": Cause.UNAVAILABLE, "message": review.lacking}
    mailbox.announce(record_folder, announcement | {"is_singleton": True, "notes": review.warnings})


def _note_ending(record_folder: Path, pid: int, folder: Path) -> None:
    """Note what can still be told of a process that no tracer saw end."""
    records.note(record_folder, _RANK, "gone", 0)
    record, cores = (
        records.read_events(record_folder, _RANK),
        list(folder.glob(f"qemu_*_{pid}.core")),
    )
    if not record.ending:
        if "fault" in record.events:
            records.note(record_folder, _RANK, "signal", record.events["fault"].number)
        elif cores:
            records.note(record_folder, _RANK, "signal", stacks.signal_in_core(str(cores[0])))
        else:  # and it fails if it left MPI open
            records.note(record_folder, _RANK, "exit", 0)
    for kind in ("exit", "drained"):
        records.note(record_folder, LAUNCHER, kind, 0)
