"""Tells a program that was built from one that is left over from before a compile that failed.

Only a launch asks, so a compile that a build system merely tries decides nothing.
"""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

_A_BUILD_SYSTEMS_TRIAL = re.compile(r"/conftest|/CMakeFiles/|/meson-private/")
_LINKED = (".o", ".a", ".so")
_WRITES_NO_FILE = ("-E", "-S", "-M", "-MM", "-fsyntax-only")


@dataclass(frozen=True)
class Compile:
    ended: float
    has_failed: bool
    inputs: tuple[str, ...]  # the objects and libraries that it linked


class Compiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._of_target: dict[str, list[Compile]] = {}

    def note(self, status: str) -> str:
        """Return the shell command that notes a compile with the arguments "$@"."""
        fields = f'{status} "$(/bin/date +%s.%N)" "$(pwd -P)" $# "$@"'
        return f"printf '%s\\0' {fields} >> {shlex.quote(str(self._folder))}/$$"

    def failed_part(self, program: str, changed: float, started: float) -> str:
        """Return the program, or a file that it is linked from, if its latest compile failed."""
        self._read()
        if program not in self._of_target:  # it may be a copy
            name = os.path.basename(program)
            namesakes = (each for each in self._of_target if os.path.basename(each) == name)
            ended = {
                each: last.ended for each in namesakes if (last := self._latest(each, started))
            }
            program, changed = max(ended, key=ended.__getitem__, default=program), 0
        latest = self._latest(program, started)
        if latest and latest.has_failed and changed > latest.ended:  # it was made in another way
            return ""
        waiting, seen = [program], {program}
        while waiting:
            target = waiting.pop()
            if latest := self._latest(target, started):
                if latest.has_failed:
                    return target
                waiting += [each for each in latest.inputs if each not in seen]
                seen.update(latest.inputs)
        return ""

    def failed_target(self, glob: str) -> str:
        """Return a file whose last name matches, and whose latest compile failed."""
        self._read()
        failed = (target for target, each in self._of_target.items() if each[-1].has_failed)
        own = (target for target in failed if not _A_BUILD_SYSTEMS_TRIAL.search(target))
        return next((target for target in own if fnmatchcase(os.path.basename(target), glob)), "")

    def last_has_failed(self) -> bool:
        self._read()
        latest = (compiles[-1] for compiles in self._of_target.values())
        return max(latest, key=lambda each: each.ended, default=Compile(0, False, ())).has_failed

    def _latest(self, target: str, before: float) -> Compile | None:
        earlier = (
            each for each in reversed(self._of_target.get(target, [])) if each.ended < before
        )
        return next(earlier, None)

    def _read(self) -> None:
        for file in self._folder.iterdir():
            words = os.fsdecode(file.read_bytes()).split("\0")[:-1]
            if len(words) < 4 or len(words) < 4 + int(words[3]):  # it is still being written
                continue
            file.unlink()
            while words:
                status, ended, folder, count = words[:4]
                arguments, words = words[4 : 4 + int(count)], words[4 + int(count) :]
                inputs = tuple(_within(folder, each) for each in _inputs_of(arguments))
                for target in _targets_of(arguments):
                    compiles = self._of_target.setdefault(_within(folder, target), [])
                    compiles.append(Compile(float(ended or 0), status != "0", inputs))
                    compiles.sort(key=lambda each: each.ended)


def _targets_of(arguments: list[str]) -> list[str]:
    if named := list(_values_of("-o", arguments)):
        return named[-1:]
    files = [Path(word) for word in arguments if not word.startswith("-") and Path(word).suffix]
    if not files or not set(arguments).isdisjoint(_WRITES_NO_FILE):
        return []
    return [f"{file.stem}.o" for file in files] if "-c" in arguments else ["a.out"]


def _inputs_of(arguments: list[str]) -> Iterator[str]:
    yield from (word for word in arguments if word.endswith(_LINKED))
    for folder in _values_of("-L", arguments):
        yield from (f"{folder}/lib{name}.so" for name in _values_of("-l", arguments))


def _values_of(flag: str, arguments: list[str]) -> Iterator[str]:
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word.startswith(flag) and word != "-openmp":
            yield word.removeprefix(flag) or following


def _within(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, name))
