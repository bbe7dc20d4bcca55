"""A script's `mpiexec` or `srun`: the family's own launcher, with each rank watched."""

import contextlib
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

from matrix.core.protocol.diagnosis import Cause, Verdict
from matrix.core.protocol.launcher_line import STEP_LAUNCHERS, question_in, take_launcher_timeout
from matrix.core.protocol.limits import SKIP_STATUS
from matrix.runner.launch.preloading import skip_ids_before_a_power_of_ten
from matrix.runner.scripts import mailbox
from matrix.runner.scripts.launch_line import (
    RefusalError,
    launcher_variables,
    read_launch,
    write_launch,
)
from matrix.runner.scripts.mailbox import (
    Announcement,
    ScriptContext,
    circumstances_of,
    runs_own_program,
)
from matrix.runner.tools import become

_STATUS_OF_A_REFUSAL = {Verdict.SKIP: SKIP_STATUS, Verdict.NOBUILD: 127}
# At a test's time limit these kill all of its processes at once, and no stack could be taken.
_KILL_WHOLE_TESTS = ("ctest", "meson")


def main(arguments: list[str]) -> int:
    context_path, name, *words = arguments
    context = mailbox.read_context(context_path)
    script = context["script"]
    variables = launcher_variables(context)
    if real := _sites_own(name, context):
        # The site's mpiexec starts its daemons with it.
        if mailbox.MARK_VARIABLE in os.environ and "MPI_MATRIX_RANK" not in os.environ:
            become([real, *words], dict(os.environ))
        script["form"]["start"] = [real]
    if (question := question_in(words)) is not None:
        become([real or script["launcher"], *question], variables)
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
        line = read_launch([name, *words], context)
        _redirect(line.streams)
    except RefusalError as error:
        announcement["refusal"] = error.refusal
        mailbox.announce(record_folder, announcement)
        with contextlib.suppress(OSError):
            print(mailbox.await_verdict(record_folder), file=sys.stderr, flush=True)
        return _STATUS_OF_A_REFUSAL.get(Cause(error.refusal["cause"]).verdict, 1)
    programs = [word for section in line.sections for word in section.program]
    announcement["circumstances"]["runs_own_program"] = runs_own_program(Path.cwd(), programs)
    announcement["timeout"] = min(
        filter(None, [line.timeout, take_launcher_timeout(variables)]), default=0
    )
    write_launch(line, record_folder, context, variables, announcement)
    skip_ids_before_a_power_of_ten(line.ranks)
    mailbox.announce(record_folder, announcement)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    command = [context["watcher"], str(record_folder), "launch"]
    if Path(f"/proc/{os.getppid()}/comm").read_text().strip() not in _KILL_WHOLE_TESTS:
        os.execve(command[0], command, variables)
    return _run_apart(command, variables)


def _sites_own(name: str, context: ScriptContext) -> str | None:
    """Return the batch system's real launcher, where the nodes are the site's."""
    if name not in STEP_LAUNCHERS or context["script"]["form"]["node_names"]:
        return None
    ours = os.path.join(os.environ.get("MPI_MATRIX_HOME", ""), "bin")
    return shutil.which(name, path=":".join(each for each in os.get_exec_path() if each != ours))


def _redirect(streams: dict[int, str]) -> None:
    """Send a step's output to the files that it names. Its errors follow, unless they have one."""
    for descriptor, name in sorted(streams.items()):
        try:
            with open(name or os.devnull, "wb" if descriptor else "rb") as file:
                for each in (1, 2)[descriptor - 1 :] if descriptor else ():
                    os.dup2(file.fileno(), each)
        except OSError as error:
            raise RefusalError(
                Cause.SETUP, f"the launch cannot open {name}: {error.strerror}"
            ) from error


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
