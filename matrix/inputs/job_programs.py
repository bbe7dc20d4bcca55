"""Builds the program of a job script, whose author had compiled it before submitting the job."""

import itertools
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from matrix.core.model.reproducer import SUFFIXES, Language
from matrix.core.protocol.batch import SUBMIT_FOLDERS, builds_something, directives_in
from matrix.inputs.compilers import WRAPPER_NAMES
from matrix.inputs.files import decode, read_head
from matrix.inputs.launches import DryRun, path_in
from matrix.inputs.shell import UNKNOWN
from matrix.platforms.families import LAUNCHER_FLAGS

_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_NAME_A_FILE = ("o", "e", "i", "D", "output", "error", "input", "chdir")  # among srun's flags
_STARTS_A_PROGRAM = re.compile(r"[^-./][^/]*")  # such as `time` or `valgrind`
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe")  # on Linux, and on a Mac


def build_before(script: str, home: Path, start: str) -> str:
    """Return the commands that make what a job launches, or nothing if it sees to that itself.

    They run in `home`, and the job in its subfolder `start`.
    """
    if not directives_in(script):
        return ""
    programs, texts = launched_by(script, home, start)
    if any(builds_something(text) for text in texts if "\0" not in text):
        return ""
    commands = (_command_for(program, home, start) for program in programs)
    return " && ".join(dict.fromkeys(filter(None, commands)))


def launched_by(script: str, home: Path, start: str) -> tuple[list[str], list[str]]:
    """Return a job's compiled programs, by their paths from `home`, and the texts that it runs."""
    texts = [script]

    def read(name: str) -> str:
        path = home / start / name
        is_near = os.path.isfile(path) and path.resolve().is_relative_to(home)
        texts.append(decode(read_head(path)) if is_near and os.access(path, os.R_OK) else "")
        return texts[-1]

    run = DryRun(read, dict.fromkeys(SUBMIT_FOLDERS, "."))
    run.follow(script)
    launches = dict.fromkeys((each.words, each.folder) for each in run.launches)
    programs = dict.fromkeys(
        each
        for words, folder in launches
        for each in _programs(words, path_in(start, folder), home)
    )
    return list(programs), texts


def is_compiled(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK) and read_head(path, 4) in _COMPILED


def _programs(words: tuple[str, ...], folder: str, home: Path) -> Iterator[str]:
    """Yield the compiled program of each of a launch's sections."""
    is_found = False
    for before, word in itertools.pairwise(words):
        is_found = is_found and word != ":"
        flag = before.lstrip("-") if before.startswith("-") else ""
        if is_found or word[:1] in "-:/" or LAUNCHER_FLAGS.get(flag) or flag in _NAME_A_FILE:
            continue
        name = path_in(folder, word)
        if UNKNOWN in word or name.startswith(os.pardir) or word.startswith("python"):
            is_found = True
        elif os.path.isfile(home / name):
            is_found = True
            if is_compiled(home / name):
                yield name
        elif not _STARTS_A_PROGRAM.fullmatch(word) or _source_of(name, home):
            is_found = True
            yield name


def _command_for(program: str, home: Path, start: str) -> str:
    for folder in (os.path.dirname(program) or os.curdir, start, os.curdir):
        if any(os.path.isfile(home / folder / name) for name in _MAKEFILES):
            return "make" if folder == os.curdir else shlex.join(["make", "-C", f"./{folder}"])
    if not (source := _source_of(program, home)):
        return ""
    wrapper = WRAPPER_NAMES[SUFFIXES[Path(source).suffix]][0]
    return shlex.join([wrapper, f"./{source}", "-o", f"./{program}", "-lm"])


def _source_of(program: str, home: Path) -> str:
    stem = re.sub(r"\.(?:exe|x|out|bin)$", "", program)
    names = (stem + suffix for suffix, each in SUFFIXES.items() if each is not Language.PYTHON)
    return next((name for name in names if os.path.isfile(home / name)), "")
