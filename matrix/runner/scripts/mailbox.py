"""The files by which a script's launches and the runner tell each other of themselves.

A script may run on another kernel than the runner, and a folder is all that they share. Each launch
has a numbered folder, which also holds the watcher's records.
"""

import itertools
import json
import os
import re
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from matrix.core.protocol.job import OnCrash, Script, Starter
from matrix.core.protocol.launcher_command import FlagTests
from matrix.core.protocol.launcher_line import SHELLS, WRAPPERS
from matrix.runner.nodes.processes import KEEPER, stat_of, words_of

# Every process of a launch inherits this, which tells it from those of other launches.
MARK_VARIABLE = "MPI_MATRIX_LAUNCH"
_ANNOUNCEMENT, _VERDICT = "launch.json", "verdict"
_LOOK_EVERY = 0.01
# These only do what the script says. Any other program above a launch may be running tests.
_OBEDIENT = re.compile(f"{SHELLS}|{WRAPPERS}|g?make|ninja|cmake|xargs|setsid|tox|uv|poetry|conda")
_SUITE_RUNNERS = re.compile(
    r"ctest|meson|test-driver|tap-driver\.sh|bats-exec-test|unittest|xmlrunner|nose2|run-?tests"
)
_RUNS_TESTS = re.compile(r"junit|\bpy\.?test\b|\bxmlrunner\b|gtest_output", re.IGNORECASE)
_WORD = re.compile(r"[^\s;&|<>()'\"]+")


class ScriptContext(TypedDict):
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


class Circumstances(TypedDict):
    starter: Starter
    test: str  # the pytest test that runs, as JUnit names it
    processes: list[int]  # the launcher, and those above it
    runs_own_program: bool  # and not only the system's commands, such as `hostname`
    identity: int  # the same for the same line, folder, variables and programs
    likeness: int  # the same for lines that differ only in their numbers


class Announcement(TypedDict):
    """Tells the runner that a launch has begun, or why it could not."""

    typed: str
    command: str
    folder: str  # in which the ranks work
    ranks: int
    caller: int  # the process that the script waits for
    circumstances: Circumstances
    timeout: NotRequired[int]
    hosts: NotRequired[list[str]]  # where each rank must be
    # The launcher got the user's own words for the layout, and may read them otherwise than we do.
    keeps_its_layout: NotRequired[bool]
    flag_tests: NotRequired[FlagTests]
    notes: NotRequired[list[str]]  # warnings for the cell
    is_singleton: NotRequired[bool]  # there is no launcher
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


def await_verdict(folder: Path) -> str:
    """Return the line that names the launch and its verdict. A suite keeps it with its test."""
    while not (folder / _VERDICT).exists():
        time.sleep(_LOOK_EVERY)
    return (folder / _VERDICT).read_text().rstrip()


def write_whole(path: Path, text: str) -> None:
    part = path.with_suffix(f".{os.getpid()}.part")
    part.write_text(text)
    part.rename(path)


def circumstances_of(pid: int, words: Sequence[str], variables: Mapping[str, str]) -> Circumstances:
    """Say what started a launcher, or a singleton, and what it runs. Call this on its node."""
    folder = Path(f"/proc/{pid}/cwd").readlink()
    programs = _users_programs(folder, words)
    line = [str(folder), *words]
    same = [line, sorted(variables.items()), [file.stat().st_mtime_ns for file in programs]]
    ancestors, test = dict(_ancestors_of(pid)), _test_in(variables)
    return Circumstances(
        starter="test" if test else _starter_among(list(ancestors.values()), " ".join(words)),
        test=test,
        processes=[pid, *ancestors],
        runs_own_program=bool(programs) or _runs_python(words),
        identity=_checksum(same),
        likeness=_checksum([word for word in line if not word.isdecimal()]),
    )


def runs_own_program(folder: Path, words: Sequence[str]) -> bool:
    return _runs_python(words) or bool(_users_programs(folder, words))


def _runs_python(words: Sequence[str]) -> bool:
    return any(re.fullmatch(r".*python[\d.]*", name) for name in _names_in(words))


def _users_programs(folder: Path, words: Sequence[str]) -> list[Path]:
    return [folder / name for name in _names_in(words) if _is_the_users_program(folder / name)]


def _names_in(words: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*words, *(name for word in words for name in _WORD.findall(word))]))


def _test_in(variables: Mapping[str, str]) -> str:
    return junit_name(variables.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0])


def junit_name(nodeid: str) -> str:
    """Return the name that a test has in pytest's own JUnit file."""
    file, _, test = nodeid.partition("::")
    name, bracket, parameters = test.partition("[")
    parts = [*file.removesuffix(".py").split("/"), *name.split("::")]
    return ".".join(parts) + bracket + parameters if test else ""


def _starter_among(ancestors: list[list[str]], line: str) -> Starter:
    if any(_SUITE_RUNNERS.fullmatch(name) for names in ancestors for name in names):
        return "suite"
    # A script with a #! line has its own name, and its shell's is the first word.
    if _RUNS_TESTS.search(line) or all(any(map(_OBEDIENT.fullmatch, n)) for n in ancestors):
        return "script"
    return "program"


def _ancestors_of(pid: int) -> Iterator[tuple[int, list[str]]]:
    """Yield each process above this one, with the names of its program and of its script."""
    process = stat_of(pid)
    while process and (process := stat_of(process.parent)):
        words = words_of(process.pid)
        if process.name == KEEPER or words[1:3] == ["-I", "-S"]:  # the runner adopts orphans
            return
        names = map(os.path.basename, words[: 3 if "-m" in words[:2] else 2])
        yield process.pid, [process.name, *names]


def _is_the_users_program(file: Path) -> bool:
    is_the_systems = str(file).startswith(("/bin/", "/sbin/", "/usr/", "/opt/"))
    return not is_the_systems and os.path.isfile(file) and os.access(file, os.X_OK)


def _checksum(parts: object) -> int:
    return zlib.crc32(ascii(parts).encode())
