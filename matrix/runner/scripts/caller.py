"""Finds out, on the node where a launch begins, what started it and what it runs."""

import contextlib
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from matrix.runner.nodes.processes import KEEPER, words_of
from matrix.runner.scripts.mailbox import Circumstances, Starter

# These only do what the script says. Any other program above a launch may be running tests.
_OBEDIENT = re.compile(
    r"(?:ba|da|k|z|t?c)?sh|g?make|ninja|cmake|env|time|timeout|nohup|nice|stdbuf|xargs|flock"
    r"|setsid|taskset|numactl|strace|perf|tox|uv|poetry|conda"
)
_SUITE_RUNNERS = re.compile(
    r"ctest|meson|test-driver|tap-driver\.sh|bats-exec-test|unittest|xmlrunner|nose2|run-?tests"
)
_RUNS_TESTS = re.compile(r"junit|\bpy\.?test\b|\bxmlrunner\b|gtest_output", re.IGNORECASE)
_WORD = re.compile(r"[^\s;&|<>()'\"]+")


def circumstances_of(pid: int, words: Sequence[str], variables: Mapping[str, str]) -> Circumstances:
    """The process is the launcher, or the one rank. It has these words and variables."""
    folder = Path(f"/proc/{pid}/cwd").readlink()
    names = [*words, *(name for word in words for name in _WORD.findall(word))]
    files = [folder / name for name in dict.fromkeys(names)]
    programs = [file for file in files if _is_the_users_program(file)]
    line = [str(folder), *words]
    same = [line, sorted(variables.items()), [file.stat().st_mtime_ns for file in programs]]
    ancestors, test = dict(_ancestors_of(pid)), _test_in(variables)
    return Circumstances(
        starter="test" if test else _starter_among(list(ancestors.values()), " ".join(words)),
        test=test,
        processes=[pid, *ancestors],
        runs_own_program=bool(programs) or any(re.fullmatch(r".*python[\d.]*", n) for n in names),
        identity=_checksum(same),
        likeness=_checksum([word for word in line if not word.isdecimal()]),
    )


def _test_in(variables: Mapping[str, str]) -> str:
    file, _, test = variables.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0].partition("::")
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
    with contextlib.suppress(OSError):
        while True:
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[1])
            name = os.fsdecode(Path(f"/proc/{pid}/comm").read_bytes()).strip()
            words = words_of(pid)
            if name == KEEPER or words[1:3] == ["-I", "-S"]:  # the runner adopts orphans
                return
            yield pid, [name, *map(os.path.basename, words[: 3 if "-m" in words[:2] else 2])]


def _is_the_users_program(file: Path) -> bool:
    is_the_systems = str(file).startswith(("/bin/", "/sbin/", "/usr/", "/opt/"))
    return not is_the_systems and os.path.isfile(file) and os.access(file, os.X_OK)


def _checksum(parts: object) -> int:
    return zlib.crc32(ascii(parts).encode())
