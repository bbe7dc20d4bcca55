"""Launches the ranks and follows them to their end or to the time limit."""

import os
import shlex
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

from . import records
from .checkpoint import Restart
from .cluster import Nodes
from .crash import Crash, Faults
from .hang import Hang, examine
from .job import BINARY, PROGRAM_FOLDER, TOOLS, TOOLS_FOLDER, Checkpoint, Job, Program, SetupError
from .records import LAUNCHER, Record
from .running import Running

START_SECONDS = 90
# How long a launcher may take to end a job after a rank has failed.
GRACE_SECONDS = 5
OUTPUT_BYTES = 2 * 1024 * 1024
_LEAST_OUTPUT_BYTES = 32 * 1024
_REMOTE_END_SECONDS = 60
_LOOK_EVERY = 0.1
_LONGEST_NAP = 0.05


@dataclass(frozen=True)
class Launch:
    ranks: list[Record]
    launcher: Record
    seconds: float
    timed_out: bool = False
    limit: str = ""
    hang: Hang | None = None
    crashes: dict[int, Crash] = field(default_factory=dict)
    restored: bool | None = None  # None where no checkpoint was asked for


def environment_of(job: Job) -> dict[str, str]:
    variables = {name: _fill(value) for name, value in job["environment"].items()}
    return {**os.environ, **variables, "PATH": ":".join([*job["path"], os.environ["PATH"]])}


def launch(
    job: Job,
    built: list[tuple[Program, Path]],
    watcher: Path,
    nodes: Nodes,
    timeout: float,
    checkpoint: Checkpoint | None,
) -> Launch:
    nodes.limit_reached()  # forget what happened before this launch
    running = _start(job, built, watcher, nodes)
    faults, restart = Faults(running), Restart(running, checkpoint) if checkpoint else None
    seconds, timed_out, limit = _follow(running, timeout, faults, restart)
    # What our own signals cause in a job that is still running is no part of its story.
    cut_short = _read(running) if timed_out or limit else None
    limit = limit or nodes.limit_reached()
    failed = cut_short and any(record.ending and not record.succeeded for record in cut_short)
    hang = examine(running) if timed_out and not (failed or limit or job["roaming"]) else None
    if cut_short and job["roaming"]:
        _let_the_launcher_end_it(running)
    nodes.sweep()
    launcher, *ranks = cut_short or _read(running)
    if not limit and not all(record.succeeded for record in [launcher, *ranks]):
        nodes.check()
    restored = restart.done if restart else None
    return Launch(ranks, launcher, seconds, timed_out, limit, hang, faults.crashes(ranks), restored)


def _start(job: Job, built: list[tuple[Program, Path]], watcher: Path, nodes: Nodes) -> Running:
    kept = nodes.new_folder("records")
    watch = [str(watcher / BINARY), str(kept)]
    keep = max(OUTPUT_BYTES // job["ranks"], _LEAST_OUTPUT_BYTES)
    emulated = {}
    for rank, side in enumerate(job["sides"]):
        program, folder = built[side]
        start = [word.replace(PROGRAM_FOLDER, str(folder)) for word in program["start"]]
        on_crash = "nothing" if job["roaming"] else program["on_crash"]
        records.write_command(kept, str(rank), start, program["variables"], keep, on_crash)
        if on_crash == "core":
            emulated[rank] = start[1]
    records.write_command(kept, LAUNCHER, [*map(_fill, job["launcher"]), *watch], {}, OUTPUT_BYTES)
    working = nodes.new_working_folder()
    _copy_data(*built[0], working, nodes)
    root = nodes.head.start([*watch, LAUNCHER], environment_of(job), str(working))
    return Running(job, nodes, root, watch, kept, working, emulated)


def _copy_data(program: Program, folder: Path, working: Path, nodes: Nodes) -> None:
    """On the first node, since the working folder may be a mount that only nodes see."""
    if program["data"]:
        copy = shlex.join(["cp", "--parents", "-t", str(working), "--", *program["data"]])
        script = f'mkdir -p "$TO" && cd "$FROM" && {copy}'
        places = {"TO": str(working), "FROM": str(folder), "PATH": os.environ["PATH"]}
        status, said = nodes.head.run(script, places)
        if status:
            raise SetupError(f"cannot copy the data files: {said.strip()}")


def _let_the_launcher_end_it(running: Running) -> None:
    """It alone can reach ranks on other machines."""
    running.nodes.head.signal(running.root, signal.SIGTERM)
    deadline = time.monotonic() + _REMOTE_END_SECONDS
    while not _launcher_has_ended(running) and time.monotonic() < deadline:
        time.sleep(_LONGEST_NAP)


def _launcher_has_ended(running: Running) -> bool:
    return bool(
        records.read_events(running.kept, LAUNCHER).keys() & {"exit", "signal", "unstarted"}
    )


def _read(running: Running) -> list[Record]:
    names = [LAUNCHER, *map(str, range(running.job["ranks"]))]
    return [records.read_record(running.kept, name) for name in names]


def _follow(
    running: Running, timeout: float, faults: Faults, restart: Restart | None
) -> tuple[float, bool, str]:
    """Gives the ranks' time, whether it ran out, and the limit of ours that was reached."""
    began = next_look = time.monotonic()
    deadline = began + START_SECONDS
    started = failed = False
    while not _launcher_has_ended(running):
        now = time.monotonic()
        if now >= min(next_look, deadline):
            ranks = running.events()
            if not started and all("started" in rank.events for rank in ranks):
                started, began, deadline = True, now, now + timeout
            if not failed and any(rank.ending and not rank.succeeded for rank in ranks):
                failed, deadline = True, min(deadline, now + GRACE_SECONDS)
            before = time.monotonic()
            faults.attend(ranks)
            if restart and started:
                restart.take_if_due(now - began)
            # The time that we hold ranks is not theirs.
            held = time.monotonic() - before
            began, deadline, now = began + held, deadline + held, now + held
            next_look = now + _LOOK_EVERY
            if (limit := running.nodes.limit_reached(thorough=False)) or now >= deadline:
                return now - began, not limit, limit
        time.sleep(min(0.004 + (now - began) / 100, _LONGEST_NAP))
    return time.monotonic() - began, False, ""


def _fill(word: str) -> str:
    return word.replace(TOOLS_FOLDER, str(TOOLS))
