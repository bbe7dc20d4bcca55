"""The `mpiexec` and `mpirun` of a script: the family's own launcher, with each rank watched."""

import contextlib
import os
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from matrix.protocol.launcher_line import (
    ForeignFlagError,
    LauncherLine,
    LineError,
    Section,
    command_for,
    read_line,
)
from matrix.protocol.limits import MAX_RANKS, SKIP_STATUS
from matrix.runner.launch import records
from matrix.runner.launch.check_folder import with_check_folder
from matrix.runner.launch.preloading import with_preloads, without_preloads
from matrix.runner.launch.process_ids import skip_ids_before_a_power_of_ten
from matrix.runner.launch.records import LAUNCHER, OUTPUT_BYTES, SPAWNED
from matrix.runner.scripts import mailbox
from matrix.runner.scripts.mailbox import Announcement, ScriptContext
from matrix.runner.tools import with_tools

# Questions to the launcher, and the call by which an MPICH process alone gets itself a launcher.
_NOT_A_LAUNCH = ("version", "V", "help", "h", "info", "pmi_args")
_NOT_FOUND, _ENDED_BY_US = 127, 124
_LOOK_EVERY = 0.005


def main(arguments: list[str]) -> int:
    context_path, name, *words = arguments
    context = mailbox.read_context(context_path)
    script = context["script"]
    variables = _launchers_variables(context)
    if all(word.startswith("-") for word in words):
        words = [word for word in words if word.lstrip("-") in _NOT_A_LAUNCH] or words
    if not words or words[0].lstrip("-") in _NOT_A_LAUNCH:
        os.execve(script["launcher"], [script["launcher"], *words], variables)
    kept, typed = mailbox.new_launch(context), shlex.join([name, *words])
    announcement = Announcement(
        typed=typed, command=typed, folder=os.getcwd(), ranks=0, caller=os.getpid(), root=0
    )
    try:
        line = _read(words, context)
    except ForeignFlagError as error:
        return _refuse(kept, announcement | {"foreign_flag": str(error)}, SKIP_STATUS)
    except LineError as error:
        return _refuse(kept, announcement | {"bad_line": str(error)}, 1)
    for section in line.sections:
        if not _find_program(section):
            return _refuse(kept, announcement | {"missing_program": section.program[0]}, _NOT_FOUND)
    shown = _describe_launch(line, kept, context, variables)
    # Whoever ends us gives up on the launch. The runner then takes its stacks, and ends it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    variables[mailbox.MARK_VARIABLE] = str(kept)
    skip_ids_before_a_power_of_ten(line.ranks)
    root = _start_apart([context["watcher"], str(kept), LAUNCHER], variables)
    announcement |= {"command": shown, "ranks": line.ranks, "root": root}
    announcement |= {"timeout": line.timeout, "placement": line.placement}
    announcement["folder"] = os.path.abspath(line.sections[0].folder)
    mailbox.announce(kept, announcement)
    return _await_status(kept, line.ranks)


def _launchers_variables(context: ScriptContext) -> dict[str, str]:
    variables = without_preloads(os.environ, context["native_preloads"])
    # The caller may itself be a rank, whose number the watcher must not take for a new rank's.
    for name in context["rank_variables"]:
        variables.pop(name, None)
    return variables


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


def _describe_launch(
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


def _start_apart(command: list[str], variables: dict[str, str]) -> int:
    """Start a command outside our process tree and group, which a suite kills when it gives up."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        _leave_a_child(command, variables, writer)
    os.close(writer)
    os.waitpid(child, 0)
    return int(os.read(reader, 32))


def _leave_a_child(command: list[str], variables: dict[str, str], answer: int) -> NoReturn:
    try:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        root = os.posix_spawn(
            command[0], command, variables, setsid=True, setsigdef=ignored_by_python
        )
        os.write(answer, str(root).encode())
    finally:
        os._exit(0)


def _await_status(kept: Path, ranks: int) -> int:
    while True:
        is_judged = mailbox.has_a_verdict(kept)
        launcher = records.read_events(kept, LAUNCHER)
        if "drained" in launcher.events or is_judged:
            break
        time.sleep(_LOOK_EVERY)
    ended = [records.read_events(kept, str(rank)) for rank in range(ranks)]
    if "drained" not in launcher.events:
        _say(mailbox.await_verdict(kept))
        return _ENDED_BY_US
    if launcher.status == 0 and all(record.succeeded for record in ended):
        return 0
    _say(mailbox.await_verdict(kept))
    # The watcher hides this status from the launcher.
    if launcher.status == 0 and any(record.status == SKIP_STATUS for record in ended):
        return SKIP_STATUS
    return _ENDED_BY_US if launcher.status is None else launcher.status


def _refuse(kept: Path, announcement: Announcement, status: int) -> int:
    mailbox.announce(kept, announcement)
    _say(mailbox.await_verdict(kept))
    return status


def _say(line: str) -> None:
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)
