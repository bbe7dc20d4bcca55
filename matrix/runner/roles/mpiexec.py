"""The `mpiexec` and `mpirun` of a script: the family's own launcher, with each rank watched."""

import contextlib
import os
import shlex
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from matrix.protocol.diagnosis import Diagnosis
from matrix.protocol.limits import SKIP_STATUS
from matrix.protocol.verdict import Verdict
from matrix.runner.launch import records
from matrix.runner.launch.process_ids import skip_ids_before_a_power_of_ten
from matrix.runner.launch.records import LAUNCHER
from matrix.runner.scripts import mailbox
from matrix.runner.scripts.launch_line import (
    RefusalError,
    launcher_variables,
    notes_on,
    read_launch,
    write_launch,
)
from matrix.runner.scripts.mailbox import Announcement

# Questions to the launcher, and the call by which an MPICH process alone gets itself a launcher.
_NOT_A_LAUNCH = ("version", "V", "help", "h", "info", "pmi_args")
_STATUS_OF_A_REFUSAL = {Verdict.SKIP: SKIP_STATUS, Verdict.NOBUILD: 127}
_ENDED_BY_US = 124
_LOOK_EVERY = 0.005


def main(arguments: list[str]) -> int:
    context_path, name, *words = arguments
    context = mailbox.read_context(context_path)
    script = context["script"]
    variables = launcher_variables(context)
    if all(word.startswith("-") for word in words):
        words = [word for word in words if word.lstrip("-") in _NOT_A_LAUNCH] or words
    if not words or words[0].lstrip("-") in _NOT_A_LAUNCH:
        os.execve(script["launcher"], [script["launcher"], *words], variables)
    kept, typed = mailbox.new_launch(context), shlex.join([name, *words])
    announcement = Announcement(
        typed=typed, command=typed, folder=os.getcwd(), ranks=0, caller=os.getpid(), root=0
    )
    try:
        line = read_launch(words, context)
    except RefusalError as error:
        announcement["refusal"] = {"cause": error.cause, "message": str(error)}
        mailbox.announce(kept, announcement)
        _say(mailbox.await_verdict(kept))
        return _STATUS_OF_A_REFUSAL.get(Diagnosis(error.cause).verdict, 1)
    shown = write_launch(line, kept, context, variables)
    # Whoever ends us gives up on the launch. The runner then takes its stacks, and ends it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    variables[mailbox.MARK_VARIABLE] = str(kept)
    skip_ids_before_a_power_of_ten(line.ranks)
    root = _start_apart([context["watcher"], str(kept), LAUNCHER], variables)
    announcement |= {"command": shown, "ranks": line.ranks, "root": root}
    announcement |= {"timeout": line.timeout, "notes": notes_on(line)}
    announcement["folder"] = os.path.abspath(line.sections[0].folder)
    mailbox.announce(kept, announcement)
    return _await_status(kept, line.ranks)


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


def _say(line: str) -> None:
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)
