"""Finds the line at which a user's script could not go on, and says what would help."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from matrix.core.protocol.batch import SUBMITTERS, builds_something, directives_in
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.launcher_line import SHELLS, names_a_launcher

# As bash, dash and ksh begin what they say.
_OF_THE_SHELL = re.compile(r"(\S+?)(?:\[\d+\])?: (?:line )?(\d{1,9}): (.*)")
_NO_SUCH_COMMAND = re.compile(r"([^\s:]+): (?:command )?not found$")
_NO_SUCH_PATH = re.compile(
    r"""(?:^|[ '`\u2018])(/[^\s:'\u2019]*)['\u2019]?: """
    r"(?:No such file|Not a directory|Permission denied|Read-only|Directory nonexistent)"
    r"|can't cd to (/\S*)"
)
_UNSET = re.compile(r"(\w+): (?:unbound variable|parameter not set)")
_AT_HOME = re.compile(r"\$\{?HOME\b|[ =]~/")
_A_CLUSTERS_FOLDER = re.compile(r"\$\{?(\w*(?:SCRATCH|WORK|PROJECT|STORE|DATA|CFS))\b")
_IS_TOLERATED = re.compile(r"\|\| *(?:true|:)(?:; \})?(?:; exit \S+)?\s*(?:#.*)?$")
_ADVICE = {
    r".*[$#%>\])]|.*@.*|\W+": "it looks like a prompt, so begin each command with `$ `",
    "|".join(SUBMITTERS): "give `run` the job's script itself",
    r"s(?:control|acct|queue|cancel|bcast)|q(?:stat|del)|pbs\w+|module|ml|spack|sudo|ssh|scp": (
        "it belongs to its author's cluster, so take the line out"
    ),
    r"conda|mamba|micromamba|activate": "take the line out, and name the packages with --conda",
    r"nvcc|hipcc|nv(?:c|c\+\+|fortran)": "a cell has no GPU, so build the program without one",
    r"i(?:cp?[cx]|fort|fx)": "a cell has no Intel compiler",
    r"t?csh|[kz]sh": "add --apt {}",
    r".*": "add its package with --apt, --pip or --conda, or take the line out",
}
_LONGEST_QUOTE, _LINES_READ = 70, 20


def lacks_its_program(said: Sequence[str]) -> bool:
    """A path that is not found may be a program that did not build."""
    return any("/" in found[1] for found in map(_NO_SUCH_COMMAND.search, said) if found)


def advice_for_a_launch(words: Sequence[str]) -> str:
    """`words` are a command that would have launched, had its program been there."""
    return "write mpiexec in its place" if names_a_launcher(words[0]) else _advice_for(words[0])


def _advice_for(command: str) -> str:
    if command.startswith(("/usr/bin/", "/bin/")):
        return f"add its package, as with --apt {os.path.basename(command)}"
    if "/" in command:
        return "put it in the script's folder, and name it by a path from there"
    return next(_ADVICE[each] for each in _ADVICE if re.fullmatch(each, command)).format(command)


@dataclass(frozen=True)
class ScriptLines:
    command: str = ""
    folder: str = os.devnull  # the working folder
    read: Callable[[str], str] = lambda name: ""  # the project's file of this bare name

    def without_tolerated(self, said: Sequence[str]) -> list[str]:
        """Drop what the shell said of lines that may fail, such as a description."""
        found = (_OF_THE_SHELL.fullmatch(line) for line in said[-_LINES_READ:])
        spared = {m[0] for m in found if m and _IS_TOLERATED.search(self._text(m[1], int(m[2])))}
        return [line for line in said if line not in spared]

    def lack(self, said: Sequence[str]) -> str:
        """Return what the cell lacked, by the last of these lines that tells of any such thing."""
        for line in reversed(said[-_LINES_READ:]):
            path = _NO_SUCH_PATH.search(line)
            if missing := _NO_SUCH_COMMAND.search(line):
                failure = f"there is no command {missing[1]}; {_advice_for(missing[1])}"
            elif path and (cause := self._why_not(path[1] or path[2], line)):
                failure = cause
            elif unset := _UNSET.search(line):
                failure = f"{unset[1]} is not set; give it a value with --var {unset[1]}=VALUE"
            else:
                continue
            return self.with_place(line, failure)
        return ""

    def _why_not(self, path: str, said: str) -> str:
        """Say why a path is not there, unless it is the script's own affair."""
        if path.startswith(self.folder):
            return ""
        found, speaker = _OF_THE_SHELL.fullmatch(said), said.partition(": ")[0]
        places = self._places(lambda words: words[:1] == [speaker])
        typed = self._text(found[1], int(found[2])) if found else " ".join(places)
        instead = "use a path inside the script's folder"
        if path.startswith("/tmp/"):  # which is a cell's home
            return f"your home folder is not in a cell; {instead}" if _AT_HOME.search(typed) else ""
        if variable := _A_CLUSTERS_FOLDER.search(typed):
            return f"a cell has no ${variable[1]}; give it one with --var {variable[1]}=/tmp"
        return f"a cell cannot use {path}; {instead}"

    def with_place(self, said: str, failure: str) -> str:
        """Begin a message with the line that a shell, or a command, has `said` this of."""
        if found := _OF_THE_SHELL.fullmatch(said):
            place = self.place(found[1], int(found[2]))
            failure = found[3] if place and failure == said else failure
        else:
            speaker = said.partition(": ")[0] if ": " in said else None
            places = list(self._places(lambda words: words[:1] == [speaker]))
            place = places[0] if len(places) == 1 else ""
        return f"{place}: {failure}" if place else failure

    def with_place_of(self, word: str, said: str, failure: str) -> str:
        """Begin a message with the line at which the shell complained of a word."""
        complaint = re.search(rf"(?m)^.*: {re.escape(word)}: .*", said)
        return self.with_place(complaint[0], failure) if complaint else failure

    def with_missing_program(self, launch: Diagnosis, said: Sequence[str] = ()) -> Diagnosis:
        """Say why a launch's program is not there. What the script `said` may tell."""
        if launch.kind is not Cause.COMPILE_ERROR or not launch.missing or not launch.launch:
            return launch
        if not lacks_its_program(said) and (lack := self.lack(self.without_tolerated(said))):
            return replace(launch, kind=Cause.SETUP, message=f"{lack}. Then {launch.message}")
        program = os.path.basename(launch.missing[0])
        places = self._places(
            lambda words: (
                any(map(names_a_launcher, words))
                and any(os.path.basename(word) == program or word.startswith("$") for word in words)
            )
        )
        message = ": ".join(filter(None, [next(places, ""), launch.message]))
        texts = {path: self.read(os.path.basename(path)) for path in self._scripts()}
        script = next(filter(texts.get, texts), "")
        if script and not any(map(builds_something, [self.command, *texts.values()])):
            start = "sbatch" if directives_in(texts[script]) else "bash"
            first = shlex.quote(f"make && {start} {os.path.normpath(script)}")
            message += f"; build it first, as in `run . --command {first}`"
        return replace(launch, message=message)

    def place(self, script: str, row: int) -> str:
        text = self._text(script, row)
        if len(text) > _LONGEST_QUOTE:
            text = f"{text[: _LONGEST_QUOTE - 3]}..."
        return f"{os.path.basename(script)}:{row} (`{text}`)" if text else ""

    def _text(self, script: str, row: int) -> str:
        is_the_command = re.fullmatch(SHELLS, script)
        text = self.command if is_the_command else self.read(os.path.basename(script))
        return "".join(text.split("\n")[row - 1 : row]).strip()

    def _scripts(self) -> list[str]:
        words = re.findall(r"'([^']+)'|([\w./+-]+)", self.command)[:_LINES_READ]
        return [path for each in words if "." in (path := "".join(each)).strip(".")]

    def _places(self, fits: Callable[[list[str]], bool]) -> Iterator[str]:
        for script in self._scripts():
            for row, line in enumerate(self.read(os.path.basename(script)).split("\n"), 1):
                if fits(line.partition("#")[0].replace('"', "").split()):
                    yield self.place(script, row)
