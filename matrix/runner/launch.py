"""Launches the ranks and follows them to their end or to the time limit."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from . import records
from .cluster import Nodes
from .hang import Hang, examine
from .job import BINARY, PROGRAM_FOLDER, TOOLS, TOOLS_FOLDER, Job, Program
from .records import LAUNCHER, Record

START_SECONDS = 90
# How long a launcher may take to end a job after a rank has failed.
GRACE_SECONDS = 5
OUTPUT_BYTES = 2 * 1024 * 1024
_LEAST_OUTPUT_BYTES = 32 * 1024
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


def environment_of(job: Job) -> dict[str, str]:
    variables = {name: _fill(value) for name, value in job["environment"].items()}
    return {**os.environ, **variables, "PATH": ":".join([*job["path"], os.environ["PATH"]])}


def launch(
    job: Job, built: list[tuple[Program, Path]], watcher: Path, nodes: Nodes, timeout: float
) -> Launch:
    kept = nodes.new_folder("records")
    watch = [str(watcher / BINARY), str(kept)]
    names = [str(rank) for rank in range(job["ranks"])]
    keep = max(OUTPUT_BYTES // len(names), _LEAST_OUTPUT_BYTES)
    for name, side in zip(names, job["sides"], strict=True):
        program, folder = built[side]
        start = [word.replace(PROGRAM_FOLDER, str(folder)) for word in program["start"]]
        records.write_command(kept, name, start, program["variables"], keep)
    records.write_command(kept, LAUNCHER, [*map(_fill, job["launcher"]), *watch], {}, OUTPUT_BYTES)

    nodes.limit_reached()  # forget what happened before this launch
    nodes.head.start([*watch, LAUNCHER], environment_of(job), str(nodes.new_working_folder()))
    seconds, timed_out, limit = _follow(kept, names, nodes, timeout)
    # What our own signals cause in a job that is still running is no part of its story.
    cut_short = _read(kept, names) if timed_out or limit else None
    limit = limit or nodes.limit_reached()
    failed = cut_short and any(record.ending and not record.succeeded for record in cut_short)
    hang = (
        examine(job, kept, nodes)
        if timed_out and job["stack_tool"] and not (failed or limit)
        else None
    )
    nodes.sweep()
    launcher, *ranks = cut_short or _read(kept, names)
    if not limit and not all(record.succeeded for record in [launcher, *ranks]):
        nodes.check()
    return Launch(ranks, launcher, seconds, timed_out, limit, hang)


def _read(kept: Path, names: list[str]) -> list[Record]:
    return [records.read_record(kept, name) for name in [LAUNCHER, *names]]


def _follow(kept: Path, names: list[str], nodes: Nodes, timeout: float) -> tuple[float, bool, str]:
    """Gives the ranks' time, whether it ran out, and the limit of ours that was reached."""
    began = next_look = time.monotonic()
    deadline = began + START_SECONDS
    started = failed = False
    while not records.read_events(kept, LAUNCHER).keys() & {"exit", "signal", "unstarted"}:
        now = time.monotonic()
        if now >= min(next_look, deadline):
            next_look = now + _LOOK_EVERY
            ranks = [Record(records.read_events(kept, name), records.Output()) for name in names]
            if not started and all("started" in rank.events for rank in ranks):
                started, began, deadline = True, now, now + timeout
            if not failed and any(rank.ending and not rank.succeeded for rank in ranks):
                failed, deadline = True, min(deadline, now + GRACE_SECONDS)
            if (limit := nodes.limit_reached(thorough=False)) or now >= deadline:
                return now - began, not limit, limit
        time.sleep(min(0.004 + (now - began) / 100, _LONGEST_NAP))
    return time.monotonic() - began, False, ""


def _fill(word: str) -> str:
    return word.replace(TOOLS_FOLDER, str(TOOLS))
