"""The `mpiexec` and `mpirun` of a script: the family's own launcher, with each rank watched."""

import contextlib
import os
import shlex
import signal
import sys
from pathlib import Path

from matrix.core.protocol.diagnosis import Cause, Verdict
from matrix.core.protocol.launcher_line import question_in, take_launcher_timeout
from matrix.core.protocol.limits import SKIP_STATUS
from matrix.runner.launch.preloading import skip_ids_before_a_power_of_ten
from matrix.runner.scripts import mailbox
from matrix.runner.scripts.launch_line import (
    RefusalError,
    hosts_of,
    launcher_variables,
    read_launch,
    write_launch,
)
from matrix.runner.scripts.mailbox import Announcement, circumstances_of

_STATUS_OF_A_REFUSAL = {Verdict.SKIP: SKIP_STATUS, Verdict.NOBUILD: 127}
# At a test's time limit these kill all of its processes at once, and no stack could be taken.
_KILL_WHOLE_TESTS = ("ctest", "meson")


def main(arguments: list[str]) -> int:
    context_path, name, *words = arguments
    context = mailbox.read_context(context_path)
    script = context["script"]
    variables = launcher_variables(context)
    if (question := question_in(words)) is not None:
        os.execve(script["launcher"], [script["launcher"], *question], variables)
    record_folder, typed = mailbox.new_launch(context), shlex.join([name, *words])
    announcement = Announcement(
        typed=typed,
        command=typed,
        folder=os.getcwd(),
        ranks=0,
        caller=os.getpid(),
        circumstances=circumstances_of(os.getpid(), words, os.environ),
    )
    try:
        line = read_launch(words, context)
    except RefusalError as error:
        announcement["refusal"] = error.refusal
        mailbox.announce(record_folder, announcement)
        with contextlib.suppress(OSError):
            print(mailbox.await_verdict(record_folder), file=sys.stderr, flush=True)
        return _STATUS_OF_A_REFUSAL.get(Cause(error.refusal["cause"]).verdict, 1)
    timeout = take_launcher_timeout(variables)
    shown = write_launch(line, record_folder, context, variables)
    announcement |= {"command": shown, "ranks": line.ranks, "notes": line.notes}
    announcement["hosts"] = hosts_of(line, context)
    announcement["timeout"] = line.timeout or timeout
    announcement["folder"] = os.path.abspath(line.sections[0].folder)
    skip_ids_before_a_power_of_ten(line.ranks)
    mailbox.announce(record_folder, announcement)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    command = [context["watcher"], str(record_folder), "launch"]
    if Path(f"/proc/{os.getppid()}/comm").read_text().strip() not in _KILL_WHOLE_TESTS:
        os.execve(command[0], command, variables)
    return _run_apart(command, variables)


def _run_apart(command: list[str], variables: dict[str, str]) -> int:
    """Run a command outside our process tree and group. Whoever ends us gives up on it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            if os.fork() == 0:
                os.setsid()
                _, status = os.waitpid(os.posix_spawn(command[0], command, variables), 0)
                os.write(writer, bytes([os.WEXITSTATUS(status) or os.WTERMSIG(status)]))
        finally:
            os._exit(0)
    os.close(writer)
    return (os.read(reader, 1) or b"\1")[0]
