"""Turns a user's script or pasted session into a script that runs, and the files that it shows."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tree_sitter import Node

from matrix.core.model.reproducer import known_suffix
from matrix.core.protocol.archive import is_inside
from matrix.core.protocol.batch import SUBMITTERS
from matrix.core.protocol.launcher_line import HOST_FILES, is_a_launch, names_a_launcher
from matrix.inputs.describing import VIEWERS, as_a_job, only_describes, with_describing_harmless
from matrix.inputs.files import decode, read_head, stays_in
from matrix.inputs.gathering.mentions import BUILD_FILE, HEADER
from matrix.inputs.prompts import (
    Prompts,
    as_on_the_screen,
    as_root,
    has_two_lines,
    prompts_of,
    without_right_prompt,
)
from matrix.inputs.shell import is_shell_text, nodes_of, normalize_script, parse, text_of, words_of

_SECOND_PROMPT = re.compile(r"^[ \t]*(?:>>?|(?:for|while|if|then|heredoc|d?quote|pipe)>|\?)(?: |$)")
_BECOMES_ROOT = re.compile(
    r"(?:sudo )?su(?!.* -c )(?: .*)?|sudo (?:-[is]|bash)|(?:docker|podman) .* -(?:it|ti) .*"
)
_INTERACTIVE = re.compile(
    r"(?:(?:sudo )?(?:n?vim?|view|nano|pico|emacs|gedit|code|notepad)|man|h?top|watch|tmux|screen"
    r"|script|clear|reset|history|exit|logout|fg|bg|jobs|scancel|qdel|tail -[fF]"
    r"|(?:conda|mamba|micromamba) (?:de)?activate|deactivate)(?: [^;&|]*)?"
    r"|(?:exec )?(?:(?:ba|z|t?c|fi)?sh|i?python3?)(?: -[li])?|ssh(?: -[ilpJo] \S+| -\w+)* \S+"
    rf"|gdb(?! .*-(?:batch|ex|x)\b) .*|.*\^C|\^[DZ]|{_BECOMES_ROOT.pattern}"
)
_QUOTED = r"""('[^']*'|"(?:\\.|[^"\\])*")"""
# A job runs without the interactive command that it was given to.
_WITHOUT_A_TERMINAL = (
    (r" *(?:\^[CZ])+$", ""),
    (r"^gdb(?! .*-(?:batch|ex|x)\b)(?: \S+)*? --?args +", ""),
    (rf"^(watch(?: -\S+| [\d.]+)*) {_QUOTED}$", r"\1 bash -c \2"),
    (r"^watch(?: -\S+| [\d.]+)* +", ""),
)
_STARTS_OTHERS = re.compile(r"(?:sudo|su|script|gdb|tmux|screen|docker|podman) ")
_ONLY_ASKS = re.compile(r"[ef]?grep |(?:\[|test ).*&&")
# What other shells, and a shell on a compute node, come to in bash.
_TRANSLATIONS = (
    (r"^(?:setenv|set -[gU]?x[gU]?) +(\w+) +(\S.*)", r"export \1=\2"),
    (r"^\$env:(\w+) *= *", r"export \1="),
    (r"(?<!\S)\.\\(?=\w)", "./"),
    (r"^srun(.*) --pty(.*?) \S*sh(?: -[il]+)?$", r"salloc\1\2"),
    (
        rf"^(?:script|(?:sudo )?su)(?: \S+)*? (?:-\w*c|--command)[ =](?:{_QUOTED}|(\S+))[^;&|]*",
        r"bash -c \1\2",
    ),
    (r"^mkdir (?!-)", "mkdir -p "),  # a file that is shown there has made the folder
)
_UNPACKS = {"tar", "unzip", "git", "cmake", "meson", "make"}
_TYPED_IN = re.compile(r"cat *> *([\w./+-]+)")
_NAMES_A_FILE = re.compile(r"^(?::{14}\n(.+)\n:{14}|==> (.+) <==)\n", re.MULTILINE)
_NEXT_SOURCE = re.compile(
    r"(?:(?<=[};]\n)|(?<=#endif\n))\n*+(?=#include|#ifndef|#pragma once)"
    r"|(?<=\n)\n*+(?=program \w)"
)
_NOT_OF_THE_FILE = re.compile(r"```|\^D$|Script done on |(?:\S+ )?\(END\)$")
_ELISION = re.compile(r"^\s*[\[<(]?(?:\.\.\.|\u2026|snip)[\]>)]?\s*$", re.MULTILINE)
_MAY_BE_A_JOB = ("", ".job", ".sub", ".batch", ".run", ".qsub")
_MOST_CONTINUED = 200


@dataclass
class Runnable:
    script: bytes
    files: dict[str, bytes] = field(default_factory=dict)  # by their names from the script's folder
    warnings: list[str] = field(default_factory=list)


@dataclass
class _Step:
    """A command of a session, and what it printed."""

    row: int
    prompt: str
    typed: list[str]
    printed: list[str] = field(default_factory=list)

    @property
    def command(self) -> str:
        return "\n".join(self.typed).strip()


def is_transcript(content: bytes) -> bool:
    return b"\0" not in content and prompts_of(_lines_of(content)) is not None


def runnable(path: Path, content: bytes) -> Runnable:
    """Each command keeps its line's number, and a session's output becomes comments."""
    content = normalize_script(content)
    if b"\0" in content:
        return Runnable(content)
    lines = _lines_of(content)
    if prompts := prompts_of(lines):
        return _Session(path, lines).runnable(list(_steps(lines, prompts)))
    return Runnable(as_a_job(content))


def _lines_of(content: bytes) -> list[str]:
    return as_on_the_screen(content.decode(errors="surrogateescape"))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _steps(lines: list[str], prompts: Prompts) -> Iterator[_Step]:
    step, end_of_document, goes_on, shows = _Step(0, "", []), "", False, False
    before = ""  # the last prompt, unless its command may have started another shell
    for row, line in enumerate(lines):
        if end_of_document:
            step.typed.append(_SECOND_PROMPT.sub("", line))
            if step.typed[-1].strip() == end_of_document:
                step.typed[-1], end_of_document, goes_on = end_of_document, "", False
            continue
        end, prompt = (prompts.after_a_file if shows else prompts.after_output)(line, before)
        if prompt and not (goes_on and _SECOND_PROMPT.match(line)):
            step.printed += [end] if end else []
            yield step
            step = _Step(row, prompt, [without_right_prompt(line[len(end + prompt) :])])
            if _BECOMES_ROOT.fullmatch(step.command):
                prompts = as_root(prompts)
        elif goes_on:
            step.typed.append(_SECOND_PROMPT.sub("", line))
        else:
            step.printed.append(line)
            continue
        for start in nodes_of(parse(f"{step.typed[-1]}\n"), "heredoc_start"):
            end_of_document = text_of(start).strip("'\"\\")
        goes_on, shows = _goes_on(step), bool(_files_shown_by(step.command))
        before = step.prompt if shows or not _INTERACTIVE.fullmatch(step.command) else ""
    yield step


def _goes_on(step: _Step) -> bool:
    """Return whether a shell would ask for another line."""
    if len(step.typed) > _MOST_CONTINUED or step.command.endswith("^C"):
        return False
    return step.command.endswith("\\") or parse(f"{step.command}\n").has_error


def _files_shown_by(command: str) -> list[str]:
    if typed_in := _TYPED_IN.fullmatch(command):
        return [typed_in[1]]
    viewer, *words = _words(command) or [""]
    is_whole = viewer not in ("head", "tail") or "+1" in "".join(words)
    if viewer not in VIEWERS or not is_whole or re.search(r"[|;&<>$`]", command):
        return []
    return [word.replace(".\\", "") for word in words if word[:1] not in "-+"]


def _bring_sources_home(steps: list[_Step]) -> None:
    """Give its bare name to a source that is shown by a path of its author's machine."""
    shown = (name for step in steps if step.printed for name in _files_shown_by(step.command))
    away = [n for n in shown if known_suffix(n) and (n.startswith("~") or not is_inside(n))]
    if away:
        paths = re.compile(rf"(?<!\S)(?:{'|'.join(map(re.escape, away))})(?!\S)")
        for step in steps:
            step.typed = [paths.sub(lambda m: os.path.basename(m[0]), each) for each in step.typed]


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command.replace(".\\", "./"), comments=True)
    except ValueError:
        return []


def _is_a_job(words: tuple[str, ...]) -> bool:
    is_own = re.match(r"\./(?!configure)", words[0])
    return is_a_launch(words) or words[0] in SUBMITTERS or bool(is_own)


def _jobs_in(command: str) -> Iterator[tuple[str, ...]]:
    """Those in quotes count too, as behind `bash -c`."""
    for words in filter(None, map(words_of, nodes_of(parse(command), "command"))):
        if _is_a_job(words):
            yield words
        for word in words[1:] if words[0] not in ("echo", "printf") else ():
            yield from _jobs_in(word) if " " in word else ()


def _stores(root: Node) -> bool:
    """Say whether a command leaves a variable or a file for later ones."""
    targets = (each.children[-1] for each in nodes_of(root, "file_redirect"))
    return (
        any(nodes_of(root, "variable_assignment", "declaration_command"))
        or any(each.type != "number" and text_of(each) != os.devnull for each in targets)
        or any(words_of(each)[:1] == ("tee",) for each in nodes_of(root, "command"))
    )


def _ends_with_a_look(steps: list[_Step]) -> bool:
    """Say whether its author searched for something, and went on without asking for the status."""
    typed, following = [step.command for step in steps if step.command], ""
    while typed and only_describes(parse(typed[-1]), VIEWERS):
        following = typed.pop()
    return bool(typed and following and "$?" not in following and _ONLY_ASKS.match(typed[-1]))


class _Session:
    def __init__(self, path: Path, lines: list[str]) -> None:
        self._path, self._lines = path, lines
        self._result = Runnable(b"")
        self._latest: dict[str, bytes] = {}  # each file, as it was last shown
        self._folder = os.curdir
        self._said: set[str] = set()  # the words of the commands so far, and the parts of paths
        self._written: set[str] = set()
        self._inputs: set[str] = set()  # of any launch
        self._last_launched: dict[str, int] = {}  # the last row at which a launch has each word
        self._has_launched = False

    def runnable(self, steps: list[_Step]) -> Runnable:
        script = [f"# {line}".rstrip() for line in self._lines]
        two_lines = has_two_lines([self._lines[s.row - 1] if s.row else "" for s in steps[1:]])
        flags = "|".join([*HOST_FILES, "app", "configfile", "rankfile", "rf"])
        _bring_sources_home(steps)
        for step in steps:
            self._inputs.update(re.findall(rf"(?:-(?:{flags})[ =]|<) *([\w./+-]+)", step.command))
            for word in (word for words in _jobs_in(step.command) for word in words):
                self._last_launched[os.path.normpath(word.rpartition("=")[2])] = step.row
        for step in steps[1:]:
            if two_lines and step is not steps[-1]:
                del step.printed[-1:]
            if (command := self._run_as(step)) is not None:
                rows = command.split("\n")
                script[step.row : step.row + len(rows)] = rows
        script += ["true"] if _ends_with_a_look(steps) else []
        self._result.script = _encoded(with_describing_harmless("\n".join(script) + "\n", VIEWERS))
        return self._result

    def _run_as(self, step: _Step) -> str | None:
        """Return what stands for the command in the script, if anything does."""
        command = "\n".join(step.typed).lstrip(" ")
        if (names := _files_shown_by(step.command)) and (shown := self._shown(names, step)):
            copies = [self._take(name, text, step) for name, text in shown.items()]
            return "; ".join(filter(None, copies)) or None
        for pattern, replacement in _TRANSLATIONS:
            command = re.sub(pattern, replacement, command)
        plain = command.strip()
        for pattern, replacement in _WITHOUT_A_TERMINAL:
            plain = re.sub(pattern, replacement, plain)
        if plain != command.strip() and any(_jobs_in(plain)):
            command = plain
        if _INTERACTIVE.fullmatch(command.strip()) or _TYPED_IN.fullmatch(step.command):
            return self._refusal(step)
        if command.startswith("watch "):
            return None
        root = parse(command)
        statements = [each for each in root.named_children if each.type != "comment"]
        written = re.findall(r"(?:>|\s-o |\btee (?:-a )?) *[\"']?([\w./+-]+)", command)
        if all(map(only_describes, statements)) and not _stores(root):
            return None
        self._written.update(map(self._name_of, written))
        commands = [words for each in nodes_of(root, "command") if (words := words_of(each))]
        for at, words in enumerate(commands):
            if words[0] == "cd" and not self._enters("".join(words[1:2]) or "~") and not at:
                command = re.sub(r"^cd\b", ": cd", command)  # to a folder of its author's machine
            self._has_launched |= _is_a_job(words)
            if words[0] != "cd":
                self._said.update(part for word in words for part in re.split("[/=]", word))
        self._said.update(f"${name}" for name in re.findall(r"(\w+)=", command))
        return command

    def _refusal(self, step: _Step) -> str | None:
        """Return the command that tells the runner of a launch that we leave out, if it is one."""
        runs = re.findall(r"(?m)^\(gdb\) r(?:un)?\b(.*)", "\n".join(step.printed))
        jobs = _jobs_in(" ".join([step.command, *runs]))
        if not _STARTS_OTHERS.match(step.command) or not any(map(is_a_launch, jobs)):
            return None
        place = f"{self._path.name}:{step.row + 1} (`{' '.join(step.command.split())}`)"
        note = f"0 refused 0 {place} is interactive, so it did not run; write the launch by itself"
        return f"printf '%s\\n' {shlex.quote(note)} >> \"${{MPI_MATRIX_UNSTARTED:-/dev/stderr}}\""

    def _name_of(self, written: str) -> str:
        return os.path.normpath(os.path.join(self._folder, written))

    def _enters(self, written: str) -> bool:
        """Follow a `cd`, and say whether the run has such a folder."""
        name, parts = self._name_of(written), re.sub("[{}]", "", written).split("/")
        is_made = parts[-1] in self._said or parts[0] in self._said - {""} or written == "-"
        if written.startswith(("/", "~", "$", "-")):
            return is_made or written.startswith(("$(", "$SLURM_", "$PBS_", "$OLDPWD"))
        if name != os.curdir and not is_inside(name):
            return False
        if is_made or self._said & _UNPACKS or os.path.isdir(self._path.parent / name):
            self._folder = name
            return True
        return name == os.curdir

    def _shown(self, names: list[str], step: _Step) -> dict[str, str]:
        """Return the files that a viewer showed, unless the session's own commands made them."""
        text = _text_of_file(step)
        _, *parts = _NAMES_A_FILE.split(text)
        if parts:
            named = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
            shown = {more or tail: each.rstrip("\n") + "\n" for more, tail, each in named}
        elif 1 < len(names) == len(sources := _NEXT_SOURCE.split(text)):
            self._warn(step, "runs files together, so they were parted where a source seems to end")
            shown = {
                name: each.rstrip("\n") + "\n" for name, each in zip(names, sources, strict=True)
            }
        elif len(names) > 1 or re.search(r"[*?]", names[0]):
            patterns = map(self._name_of, filter(is_inside, names))
            if not all(glob.glob(each, root_dir=self._path.parent) for each in patterns):
                self._warn(step, "runs files together; show each with a `cat` of its own")
            return {}
        else:
            is_missing = re.match(r"\w+: .*: (?:No such file|Is a dir|Permission denied)", text)
            shown = {} if is_missing else {names[0]: text}
            if shown and text.strip() and names[0].startswith("~"):
                self._warn(step, "shows a file of its author's home folder, which the cell lacks")
        return {name: each for name, each in shown.items() if self._is_an_input(name, each, step)}

    def _is_an_input(self, written: str, text: str, step: _Step) -> bool:
        name, bare = self._name_of(written), os.path.basename(written)
        if not text.strip() or written.startswith("~") or not is_inside(name):
            return False
        if (
            name in self._written
            or name == self._path.name
            or os.path.isdir(self._path.parent / name)
        ):
            return False
        is_code = known_suffix(bare) or HEADER.fullmatch(bare) or BUILD_FILE.fullmatch(bare)
        is_read = written in self._inputs or name in self._latest or not self._has_launched
        if is_code or is_read or is_shell_text(bare, _encoded(text)):
            return True
        is_named_later = self._last_launched.get(os.path.normpath(written), 0) > step.row
        if is_new := is_named_later and bare not in self._said:
            self._warn(step, "is taken for a later launch's input, and not for a result")
        return is_new

    def _take(self, written: str, text: str, step: _Step) -> str:
        """Return the command that brings the file up to date, if its author has edited it."""
        name = self._name_of(written)
        if re.fullmatch(r"(GNU)?makefile.*|.*\.mk", os.path.basename(name), re.IGNORECASE):
            text = _with_tabs(text)
        content, earlier = _encoded(text), self._latest.get(name)
        self._latest[name] = content
        if earlier is not None:
            if earlier == content:
                return ""
            self._result.files[f"{name}.line{step.row + 1}"] = content
            return shlex.join(["cp", f"{written}.line{step.row + 1}", written])
        beside = self._path.parent / name
        if os.path.isfile(beside) and stays_in(self._path.parent, name):
            if decode(read_head(beside)).split() == decode(content).split():
                return shlex.join([":", written])
            if _ELISION.search(text):
                self._warn(step, f"shows a part of {name}, so the file beside it is used")
                return shlex.join([":", written])
            self._warn(step, f"shows another {name} than lies beside it, and what it shows is used")
        self._result.files[name] = as_a_job(content) if is_shell_text(name, content) else content
        return ""

    def _warn(self, step: _Step, text: str) -> None:
        self._result.warnings.append(f"{self._path.name}:{step.row + 1} (`{step.command}`) {text}")


def _text_of_file(step: _Step) -> str:
    margin = step.prompt[: len(step.prompt) - len(step.prompt.lstrip())]
    lines = []
    for line in (each.removeprefix(margin) for each in step.printed):
        if _NOT_OF_THE_FILE.match(line):
            break
        lines.append(line)
    if re.match(r"nl |(?:cat|less) (?:.* )?-\w*[nbN]\b", step.command):
        lines = [re.sub(r"^ *\d+(?:\t| {0,2})", "", line) for line in lines]
    text = "\n".join(lines).rstrip()
    # zsh and fish mark a last line that has no end.
    return re.sub(r"(?<=[}\w;)])[%\u23ce]\Z", "", text) + "\n"


def _with_tabs(makefile: str) -> str:
    """A terminal hands a recipe's tabs to the clipboard as spaces."""
    lines, is_in_a_rule = [], False
    for line in makefile.split("\n"):
        if line.strip() and not re.match(r"\s|#|if|else|endif", line):
            is_in_a_rule = bool(re.match(r"[^=]*:(?!:?=)", line))
        lines.append(re.sub(r"^ +(?=\S)", "\t", line) if is_in_a_rule else line)
    return "\n".join(lines)


def is_shell_script(path: Path) -> bool:
    """Return whether a file that the user named is a script or a session, and no source."""
    if known_suffix(path.name) or not path.is_file():
        return False
    content = normalize_script(read_head(path))
    if is_shell_text(path.name, content) or is_transcript(content):
        return True
    # A job script needs neither a suffix nor a #! line.
    starts = re.findall(
        rb"(?m)^[ \t]*([\w./-]+) ", content if path.suffix.lower() in _MAY_BE_A_JOB else b""
    )
    is_a_job = any(names_a_launcher(word.decode()) for word in starts)
    return is_a_job and not BUILD_FILE.fullmatch(path.name) and b"\0" not in content
