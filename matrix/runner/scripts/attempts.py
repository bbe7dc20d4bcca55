"""Finds what a script attempted that never reaches us: launches, and compiles that failed."""

import functools
import glob
import itertools
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from matrix.core.protocol.batch import SUBMITTERS
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.job import Script
from matrix.core.protocol.launcher_line import SHELLS, WRAPPERS, is_a_launch, names_a_launcher
from matrix.core.text import with_detail
from matrix.runner.judge.messages import first_error_in
from matrix.runner.judge.script_lines import ScriptLines, advice_for_a_launch
from matrix.runner.launch import records

_A_BUILD_SYSTEMS_TRIAL = re.compile(r"/conftest|/CMakeFiles/|/meson-private/")
_LINKED = (".o", ".a", ".so")
_WRITES_NO_FILE = ("-E", "-S", "-M", "-MM", "-fsyntax-only")
_NOT_FOUND_HANDLER = """() {
    printf '0 unstarted 2 %%s\\n' "${*//$'\\n'/ }" >> "$MPI_MATRIX_UNSTARTED"
    printf '%%s: line %%s: %%s: command not found\\n' "$0" "$BASH_LINENO" "$1" >&2
    case $1 in mpi*|*cc|*CC|*++|*fort*|ftn|i[cf]x|clang) shift; %s;; esac
    return 127
}"""
_COMPLAINT = re.compile(
    r"^(?P<speaker>\S{1,300}?)(?:\[\d+\])?: (?:(?:line )?(?P<line>\d{1,9}): )?(?P<said>"
    r"(?:cannot (?:open|create) )?(?P<word>(?:cd: )?[^:\n]{1,300}): (?:(?:command )?not found"
    r"|No such file.*|Permission denied|Directory nonexistent|ambiguous redirect))$",
    re.MULTILINE,
)
# What is left of `$MPIRUN -np 2` if the variable is empty. make takes the dash for its own.
_RANK_FLAGS = ("-n", "-np", "n", "np")
_WRAPPER = re.compile(f"{WRAPPERS}|ssh")
_INTERPRETER = re.compile(rf"{SHELLS}|python[\d.]*|perl")
_STARTS_COMMANDS = ("make", "gmake", "ninja", "ctest", "xargs")


@dataclass(frozen=True)
class Compile:
    ended: float
    has_failed: bool
    inputs: tuple[str, ...]  # the objects and libraries that it linked


class Compiles:
    """Tells a program that was built from one that is left over from before a failed compile.

    Only a launch asks, so a compile that a build system merely tries decides nothing.
    """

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


class Attempts:
    def __init__(
        self,
        script: Script,
        log: Path,
        compiles: Compiles,
        mentions_a_launcher: Callable[[str], bool],
        lines: ScriptLines,
    ) -> None:
        """`log` is where the script's processes note what they could not start."""
        self._script, self._log, self._compiles = script, log, compiles
        self._lines = lines
        self._mentions_a_launcher = functools.cache(mentions_a_launcher)

    @property
    def variables(self) -> dict[str, str]:
        return {
            "MPI_MATRIX_UNSTARTED": str(self._log),
            "BASH_FUNC_command_not_found_handle%%": _NOT_FOUND_HANDLER % self._compiles.note("127"),
        }

    def never_started(self, said: str, launching: Collection[int]) -> Diagnosis | None:
        """`said` is the script's output, and `launching` the processes above its launches."""
        guarded = self._script["shell"]["guarded_programs"]
        if program := next(filter(None, map(self._compiles.failed_target, guarded)), ""):
            return _did_not_compile(program, said)
        for kind, note in records.read_notes(self._log):
            name, *_ = words = note.text.split() or [""]
            if kind == "refused":
                return Diagnosis(Cause.SETUP, note.text)
            if kind == "failed":
                if note.number not in launching and _would_have_launched(words[1:]):
                    return _never_started(f"`{' '.join(words[1:])[:120]}`", f"status {name}")
            elif self._compiles.failed_target(glob.escape(os.path.basename(name))):
                return _did_not_compile(name, said)
            elif name in _RANK_FLAGS:
                why = "its launcher's name is empty; set that variable with --var NAME=mpiexec"
                return self._at_its_line(name, said, _never_started(f"`{note.text[:120]}`", why))
            elif self._is_a_job(words):
                why = f"{name}: {os.strerror(note.number)}; {advice_for_a_launch(words)}"
                return self._at_its_line(name, said, _never_started(f"`{note.text[:120]}`", why))
        return next(filter(None, map(self._complained_of, _COMPLAINT.finditer(said))), None)

    def may_launch(self, words: list[str]) -> bool:
        """Say whether a process that was left in the background could still start a launch."""
        (name, *arguments), script = words, self._script
        own = _words_of(script)
        is_submitted = len(own) == 2 and own[0] in SUBMITTERS and own[1:] == arguments[-1:]
        is_the_script = words == own or is_submitted
        if arguments == ["-c", script["command"]] or is_the_script:  # a subshell
            return script["shell"]["launches_in_the_background"]
        if os.path.basename(name) in _STARTS_COMMANDS:
            return True
        if any(map(names_a_launcher, " ".join(words).replace(";", " ").split())):
            return True
        file = next((word for word in arguments if not word.startswith("-")), "")
        is_interpreted = _INTERPRETER.fullmatch(os.path.basename(name))
        return bool(is_interpreted) and self._mentions_a_launcher(file)

    def _at_its_line(self, word: str, said: str, diagnosis: Diagnosis) -> Diagnosis:
        return replace(diagnosis, message=self._lines.with_place_of(word, said, diagnosis.message))

    def _is_a_job(self, words: list[str]) -> bool:
        name, *arguments = words
        if name in SUBMITTERS:
            return any(not word.startswith("-") for word in arguments)
        return is_a_launch(words) or (name.startswith("./") and self._mentions_a_launcher(name))

    def _complained_of(self, found: re.Match[str]) -> Diagnosis | None:
        """Read what a shell or make says by itself, as of a redirection that failed."""
        speaker, word = os.path.basename(found["speaker"]), found["word"]
        needs = self._script["shell"]["needs"].get(f"{speaker}:{found['line']}", [])
        if any(fnmatchcase(word, each) for each in needs):
            place = self._lines.place(speaker, int(found["line"]))
            which = f"at {place}" if place else f"on line {found['line']} of {speaker}"
            return _never_started(which, found["said"])
        is_a_launcher = names_a_launcher(word) or word in _RANK_FLAGS
        # dash has no handler for a command that is not there.
        if is_a_launcher and (
            speaker in ("make", "gmake") or found["said"].endswith(": not found")
        ):
            return _never_started(f"in {speaker}", found["said"])
        return None


def _would_have_launched(words: list[str]) -> bool:
    """Say whether a process that failed was there only to start a launch."""
    name, *arguments = words or [""]
    if re.fullmatch(SHELLS, os.path.basename(name)) and arguments[:1] == ["-c"]:
        command = list(itertools.dropwhile(lambda word: "=" in word, arguments[1:]))
        return bool(command) and names_a_launcher(command[0]) and is_a_launch(command)
    return bool(_WRAPPER.fullmatch(os.path.basename(name))) and is_a_launch(words)


def _did_not_compile(program: str, said: str) -> Diagnosis:
    failure = f"`{os.path.basename(program)}` was to be launched, but did not compile"
    return Diagnosis(Cause.COMPILE_ERROR, with_detail(failure, first_error_in(said)))


def _never_started(which: str, why: str) -> Diagnosis:
    return Diagnosis(Cause.SETUP, f"the launch {which} never started ({why})")


def _words_of(script: Script) -> list[str]:
    try:
        return shlex.split(script["command"])
    except ValueError:
        return []
