"""The files by which a script's launches and the runner tell each other of themselves.

A script may run on another kernel than the runner, and a folder is all that they share. Each launch
has a numbered folder, which also holds the watcher's records.
"""

import itertools
import json
import os
import time
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from matrix.core.protocol.job import OnCrash, Script

# Every process of a launch inherits this, which tells it from those of other launches.
MARK_VARIABLE = "MPI_MATRIX_LAUNCH"
_ANNOUNCEMENT, _VERDICT = "launch.json", "verdict"
_LOOK_EVERY = 0.01


class ScriptContext(TypedDict):
    """The script context is what a launch needs to know of its cell."""

    script: Script
    launches: str  # the folder
    watcher: str
    rank_variables: list[str]
    ranks: int  # if the line does not say
    rank_prefix: list[str]
    variables: dict[str, str]  # for each rank
    given: dict[str, str]  # the variables that we give the script
    on_crash: OnCrash
    native_preloads: list[str]
    foreign_preloads: list[str]
    checker: str


class Refusal(TypedDict):
    cause: str  # a Cause
    message: str
    missing: NotRequired[list[str]]  # as in Diagnosis
    layout: NotRequired[list[int]]  # as in Diagnosis


# What started a launch: the script itself, a program that may be running tests, a known runner of
# suites, or the code of a test.
Starter = Literal["script", "program", "suite", "test"]


class Circumstances(TypedDict):
    starter: Starter
    test: str  # the pytest test that runs, as JUnit names it
    processes: list[int]  # the launcher, and those above it
    runs_own_program: bool  # and not only the system's commands, such as `hostname`
    identity: int  # the same for the same line, folder, variables and programs
    likeness: int  # the same for lines that differ only in their numbers


class Announcement(TypedDict):
    """An announcement tells the runner that a launch has begun, or why it could not."""

    typed: str
    command: str
    folder: str  # in which the ranks work
    ranks: int
    caller: int  # the process that the script waits for
    circumstances: Circumstances
    timeout: NotRequired[int]
    hosts: NotRequired[list[str]]  # where each rank must be
    notes: NotRequired[list[str]]  # warnings for the cell
    is_alone: NotRequired[bool]  # there is no launcher
    refusal: NotRequired[Refusal]


def read_context(path: str) -> ScriptContext:
    context: ScriptContext = json.loads(Path(path).read_text())
    return context


def new_launch(context: ScriptContext) -> Path:
    launches = Path(context["launches"])
    numbers = itertools.count(len(os.listdir(launches)) + 1)
    while True:
        folder = launches / str(next(numbers))
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder


def announce(folder: Path, announcement: Announcement) -> None:
    write_whole(folder / _ANNOUNCEMENT, json.dumps(announcement))


def announcement_in(folder: Path) -> Announcement | None:
    try:
        announcement: Announcement = json.loads((folder / _ANNOUNCEMENT).read_text())
    except FileNotFoundError:
        return None
    return announcement


def post_verdict(folder: Path, text: str) -> None:
    write_whole(folder / _VERDICT, f"{text}\n")


def has_a_verdict(folder: Path) -> bool:
    return (folder / _VERDICT).exists()


def await_verdict(folder: Path) -> str:
    """Return the line that names the launch and its verdict. A suite keeps it with its test."""
    while not has_a_verdict(folder):
        time.sleep(_LOOK_EVERY)
    return (folder / _VERDICT).read_text().rstrip()


def write_whole(path: Path, text: str) -> None:
    part = path.with_suffix(f".{os.getpid()}.part")
    part.write_text(text)
    part.rename(path)
