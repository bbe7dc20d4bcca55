"""The folder with a shell's commands, which every node sees, and the shell's variables."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TypedDict

from matrix.core.protocol.cluster import TOOLS
from matrix.core.protocol.job import BINARY, DEBUG_RANK, Job, Shell
from matrix.core.protocol.launcher_line import LAUNCHER_NAMES, STEP_LAUNCHERS
from matrix.runner.scripts.commands import write_commands
from matrix.runner.tools import START_HERE, TOOLS_HERE, variables_with, write_command, write_script

RANK = "rank"  # the script through which the shell's `mpiexec` starts each rank
DEBUGGING = "MPI_MATRIX_DEBUGGING"  # `debug-cell` sets this to a folder of its own
_CONTEXT = "context.json"


class ShellContext(TypedDict):
    shell: Shell
    folder: str  # in which it starts
    runs_elsewhere: bool  # it is in a guest, so the container must serve `run-cell`
    ranks: int
    rank_variables: list[str]
    # Each variable that the shell was given, with its value there and the one that it had before.
    changed: dict[str, tuple[str, str | None]]


def read_context(home: Path) -> ShellContext:
    context: ShellContext = json.loads((home / _CONTEXT).read_text())
    return context


def can_debug() -> bool:
    """A debugger's stub listens on a port, which on the user's own machine anybody could reach."""
    return str(TOOLS_HERE) == TOOLS and bool(shutil.which("gdbserver"))


def furnish(
    home: Path, job: Job, folder: Path, preloads: list[Path], runs_elsewhere: bool
) -> dict[str, str]:
    """Write the commands, and return the shell's variables. `preloads` are compiled folders."""
    shell, commands = job["shell"], home / "bin"
    ranks = sum(group["count"] for group in job["workload"]["groups"])
    variables = variables_with(job["environment"] | shell["variables"], job["path"])
    variables |= write_commands(home, shell["commands"], shell["wrappers"], variables)
    ours = {"run-cell": "run-cell"}
    if can_debug():
        ours |= {"debug-cell": "debug-cell", DEBUG_RANK: DEBUG_RANK}
    for name, action in ours.items():
        write_command(commands / name, [*START_HERE, "shell", action, str(home)])
    for name in LAUNCHER_NAMES if "form" in shell else ():
        if name not in STEP_LAUNCHERS or shell["form"]["node_names"]:
            write_command(commands / name, [*START_HERE, "shell", "mpiexec", str(home), name])
    variables |= {
        "PATH": f"{commands}:{variables['PATH']}:{TOOLS_HERE}",
        "PS1": "cell$ ",
        "MPI_MATRIX_BY_HAND": "1",
        "MPI_MATRIX_RANKS": str(ranks),
        "MPI_MATRIX_PYTHON": sys.executable,
    }
    if preloads:
        libraries = [str(each / BINARY) for each in preloads]
        variables["LD_PRELOAD"] = ":".join(libraries)
        variables.setdefault("QEMU_SET_ENV", "LD_PRELOAD=")
    numbers = job["launcher"]["rank_variables"]
    _write_rank_script(home, numbers, variables["LD_PRELOAD"] if preloads else "")
    context = ShellContext(
        shell=shell,
        folder=str(folder),
        runs_elsewhere=runs_elsewhere,
        ranks=ranks,
        rank_variables=numbers,
        changed={k: (v, os.environ.get(k)) for k, v in variables.items() if v != os.environ.get(k)},
    )
    (home / _CONTEXT).write_text(json.dumps(context))
    return variables


def variables_for_a_run(context: ShellContext) -> dict[str, str]:
    """Return our variables with what the person has set, but not what the shell was given."""
    variables = dict(os.environ)
    for name, (given, before) in context["changed"].items():
        if name == "PATH" and before:
            variables[name] = variables.get(name, given).replace(given, before)
        elif variables.get(name) == given:
            del variables[name]
            variables |= {} if before is None else {name: before}
    return variables


def _write_rank_script(home: Path, rank_variables: list[str], preloaded: str) -> None:
    number = ""
    for name in reversed(rank_variables):
        number = f"${{{name}:-{number}}}"
    lines = [
        f"export MPI_MATRIX_RANK={number}",
        # Launchers look for a bare name on PATH, and then in the working folder.
        'program=$1; shift; command -v "$program" > /dev/null || program=./$program',
        'set -- "$program" "$@"',
        f'[ -z "${DEBUGGING}" ] || exec {shlex.quote(str(home / "bin" / DEBUG_RANK))} "$@"',
    ]
    if preloaded:  # an emulated launcher has dropped it
        lines.append(f"export LD_PRELOAD={shlex.quote(preloaded)}")
    write_script(home / RANK, "\n".join([*lines, 'exec env "$@"\n']))
