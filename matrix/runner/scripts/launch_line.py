"""Turns the line that a script gave to `mpiexec` into commands for the watchers."""

import os
import shlex
import shutil
from pathlib import Path

from matrix.protocol.diagnosis import Cause
from matrix.protocol.launcher_line import (
    ForeignFlagError,
    LauncherLine,
    LineError,
    Section,
    command_for,
    read_line,
)
from matrix.protocol.limits import MAX_RANKS
from matrix.runner.launch import records
from matrix.runner.launch.check_folder import with_check_folder
from matrix.runner.launch.preloading import with_preloads, without_preloads
from matrix.runner.launch.records import LAUNCHER, OUTPUT_BYTES, SPAWNED
from matrix.runner.scripts.mailbox import ScriptContext
from matrix.runner.tools import with_tools


class RefusalError(Exception):
    """The launch cannot begin. The cause and the message make its diagnosis."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def launcher_variables(context: ScriptContext) -> dict[str, str]:
    variables = without_preloads(os.environ, context["native_preloads"])
    # The caller may itself be a rank, whose number the watcher must not take for a new rank's.
    for name in context["rank_variables"]:
        variables.pop(name, None)
    return variables


def read_launch(words: list[str], context: ScriptContext) -> LauncherLine:
    try:
        line = _read(words, context)
    except ForeignFlagError as error:
        raise RefusalError(Cause.FOREIGN_FLAG, str(error)) from error
    except LineError as error:
        raise RefusalError(Cause.SETUP, f"cannot read the launcher's line: {error}") from error
    for section in line.sections:
        if not _find_program(section):
            failure = f"the launcher was given {section.program[0]}, and there is no such program"
            raise RefusalError(Cause.COMPILE_ERROR, failure)
    return line


def notes_on(line: LauncherLine) -> list[str]:
    """Return the warnings that the cell gets for this launch."""
    return [
        f"`{words}` was left out, since the environment places the ranks"
        for words in line.placement
    ]


def _read(words: list[str], context: ScriptContext) -> LauncherLine:
    script = context["script"]
    line = read_line([*script["launcher_args"], *words], script["form"], _is_a_program)
    for section in line.sections:
        section.count = section.count or context["ranks"]
        if not section.program:
            raise LineError("it names no program")
    if line.ranks > MAX_RANKS:
        raise LineError(f"it asks for {line.ranks} ranks, and the limit is {MAX_RANKS}")
    return line


def _is_a_program(word: str) -> bool:
    return bool(shutil.which(word) or shutil.which(f"./{word}"))


def _find_program(section: Section) -> bool:
    """Launchers look for a bare name on PATH, and then in the ranks' working folder."""
    name = section.program[0]
    if "/" not in name and shutil.which(name, path=section.variables.get("PATH")):
        return True
    for folder in (section.folder, ""):
        path = os.path.join(os.getcwd(), folder, name)
        if shutil.which(path):
            if section.folder or "/" not in name:
                section.program[0] = os.path.normpath(path)
            return True
    return False


def write_launch(
    line: LauncherLine, kept: Path, context: ScriptContext, inherited: dict[str, str]
) -> str:
    """Write the watcher's commands, and return the launcher's line without the watcher."""
    form, keep = context["script"]["form"], records.bytes_to_keep(line.ranks)
    prefix = context["rank_prefix"]

    def describe(name: str, section: Section, command: list[str]) -> None:
        libraries = context["native_preloads"], context["foreign_preloads"]
        variables = with_preloads(context["variables"], inherited | section.variables, *libraries)
        if context["checker"]:
            variables = with_check_folder(variables, context["checker"], kept, name)
        how = context["on_crash"]
        records.write_command(kept, name, command, variables, keep, how, "-", passes_on=True)

    ranks = (section for section in line.sections for _ in range(section.count))
    for rank, section in enumerate(ranks):
        describe(str(rank), section, [*prefix, *section.program])
    describe(SPAWNED, line.sections[0], prefix)
    watch = [context["watcher"], str(kept), "rank", ",".join(context["rank_variables"])]
    form["start"] = [with_tools(word) for word in form["start"]]
    command = command_for(line, form, [watch for _ in line.sections])
    records.write_command(kept, LAUNCHER, command, {}, OUTPUT_BYTES, stdin="-", passes_on=True)
    return shlex.join(command_for(line, form, [section.program for section in line.sections]))
