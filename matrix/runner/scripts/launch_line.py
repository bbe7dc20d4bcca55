"""Turns the line that a script gave to `mpiexec` into commands for the watchers."""

import itertools
import os
import shlex
import shutil
import socket
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from matrix.core.protocol.diagnosis import Cause
from matrix.core.protocol.launcher_line import (
    ForeignFlagError,
    LauncherLine,
    LineError,
    Section,
    command_for,
    is_ours_to_say,
    place,
    read_line,
    remote_shell_notes,
)
from matrix.core.protocol.placement import LayoutError
from matrix.core.protocol.tuning import Review, parameters_in_files, review
from matrix.runner.instruments import instrument_named
from matrix.runner.launch import records
from matrix.runner.launch.preloading import with_preloads, without_preloads
from matrix.runner.launch.records import LAUNCHER, OUTPUT_BYTES, SPAWNED
from matrix.runner.scripts import mailbox
from matrix.runner.scripts.mailbox import Refusal, ScriptContext
from matrix.runner.tools import inventory_from, with_tools

_FILE_BYTES = 2**20


class RefusalError(Exception):
    def __init__(
        self, cause: Cause, message: str, layout: Sequence[int] = (), missing: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.refusal = Refusal(
            cause=cause, message=message, layout=list(layout), missing=list(missing)
        )


def launcher_variables(context: ScriptContext) -> dict[str, str]:
    variables = without_preloads(os.environ, context["native_preloads"])
    # The caller may itself be a rank, whose number the watcher must not take for a new rank's.
    for name in context["rank_variables"]:
        variables.pop(name, None)
    if context["script"]["form"]["node_names"]:
        variables = {k: v for k, v in variables.items() if not is_ours_to_say(k)}
    return variables


def read_launch(words: list[str], context: ScriptContext) -> LauncherLine:
    try:
        line = _read(words, context)
    except ForeignFlagError as error:
        raise RefusalError(Cause.FOREIGN_FLAG, str(error)) from error
    except LineError as error:
        raise RefusalError(Cause.SETUP, f"cannot read the launcher's line: {error}") from error
    except LayoutError as error:
        raise RefusalError(Cause.LAYOUT, str(error), error.instead) from error
    _review_variables(line, context)
    for section in line.sections:
        if not _find_program(section):
            failure = f"the launcher was given {section.program[0]}, and there is no such program"
            raise RefusalError(Cause.COMPILE_ERROR, failure, missing=section.program[:1])
    return line


def hosts_of(line: LauncherLine, context: ScriptContext) -> list[str]:
    """Return the host on which each rank must turn up, if that is ours to say."""
    names = context["script"]["form"]["node_names"]
    if len(names) < 2 or line.has_own_mapping:
        return []
    return [names[node] for node in line.nodes[: line.ranks]]


def _read(words: list[str], context: ScriptContext) -> LauncherLine:
    script, form = context["script"], context["script"]["form"]
    line = read_line([*script["launcher_args"], *words], form, is_a_program, os.environ)
    if not all(section.program for section in line.sections):
        raise LineError("it names no program")
    place(line, form, context["ranks"], read_file, socket.gethostname().lower())
    hosts = hosts_of(line, context)
    if len(hosts) > 1 and len(set(hosts)) == 1:
        line.notes.append("a launch had all its ranks on one node, as its layout asks")
    return line


def read_file(name: str) -> bytes | None:
    try:
        with open(name, "rb") as file:
            return file.read(_FILE_BYTES)
    except OSError:
        return None


def review_of_own(
    variables: Mapping[str, str], context: ScriptContext, flags: Sequence[list[str]] = ()
) -> Review:
    """Check the tuning variables that the script has set. The driver has checked the cell's."""
    ours = context["given"] | context["variables"]
    own = {name: value for name, value in variables.items() if value != ours.get(name)}
    check = partial(
        review, tuning=context["script"]["tuning"], inventory=partial(_inventory, context)
    )
    found = check(own)
    found.lacking = found.lacking or check(parameters_in_files(flags, variables, read_file)).lacking
    if context["script"]["form"]["node_names"]:
        found.warnings += remote_shell_notes(own)
    return found


def _review_variables(line: LauncherLine, context: ScriptContext) -> None:
    starts = tuple(context["script"]["tuning"]["foreign"])
    for section in line.sections:
        given, of_the_ranks = line.given_to(section), _rank_variables(line, section, context)
        for name, value in of_the_ranks.items():
            if name.startswith(starts) and given.get(name, value) != value:
                line.notes.append(f"the cell's {name}={value} outranks the script's {given[name]}")
        variables = given | of_the_ranks | _set_by_env(section.program)
        found = review_of_own(variables, context, line.sections[0].flags)
        if found.lacking:
            raise RefusalError(Cause.UNAVAILABLE, found.lacking)
        line.notes += found.warnings


def _set_by_env(program: list[str]) -> dict[str, str]:
    words = program[1:] if os.path.basename(program[0]) == "env" else []
    return dict(word.split("=", 1) for word in itertools.takewhile(lambda w: "=" in w, words))


def _inventory(context: ScriptContext) -> str:
    """Ask the build once for all the launches of a run."""
    cached = Path(f"{context['launches']}.inventory")
    if not cached.exists():
        variables = {**os.environ, **context["given"], "LD_PRELOAD": ""}
        text = inventory_from(context["script"]["tuning"]["inventory"], variables)
        mailbox.write_whole(cached, text)
    return cached.read_text()


def _rank_variables(line: LauncherLine, section: Section, context: ScriptContext) -> dict[str, str]:
    given = line.given_to(section)
    changed = {name: given[name] for name in context["script"]["defaults"] if name in given}
    return context["variables"] | changed


def is_a_program(word: str) -> bool:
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
    line: LauncherLine, record_folder: Path, context: ScriptContext, inherited: dict[str, str]
) -> str:
    """Write the watcher's commands, and return the launcher's line without the watcher."""
    form, keep = context["script"]["form"], records.bytes_to_keep(line.ranks)
    prefix, instrument = context["rank_prefix"], instrument_named(context["checker"])

    def describe(name: str, section: Section, command: list[str]) -> None:
        libraries = context["native_preloads"], context["foreign_preloads"]
        own = _rank_variables(line, section, context)
        variables = with_preloads(own, inherited | section.variables, *libraries)
        if instrument:
            variables = instrument.prepare(variables, record_folder, name)
        how = context["on_crash"]
        records.write_command(
            record_folder, name, command, variables, keep, how, "-", passes_on=True
        )

    ranks = (section for section in line.sections for _ in range(section.count))
    for rank, section in enumerate(ranks):
        describe(str(rank), section, [*prefix, *section.program])
    describe(SPAWNED, line.sections[0], prefix)
    watch = [context["watcher"], str(record_folder), "rank", ",".join(context["rank_variables"])]
    form["start"] = [with_tools(word) for word in form["start"]]
    command = command_for(line, form, [watch for _ in line.sections])
    records.write_command(
        record_folder, LAUNCHER, command, {}, OUTPUT_BYTES, stdin="-", passes_on=True
    )
    return shlex.join(command_for(line, form, [_shown(line, s, context) for s in line.sections]))


def _shown(line: LauncherLine, section: Section, context: ScriptContext) -> list[str]:
    variables = [f"{k}={v}" for k, v in _rank_variables(line, section, context).items()]
    return ["env", *variables, *section.program] if variables else section.program
