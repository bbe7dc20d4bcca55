"""A shell's `mpiexec`: it reads a line as a script's does, and watches no rank."""

import os
import socket
import sys
import tempfile
from pathlib import Path

from matrix.core.protocol.launcher_command import command_for
from matrix.core.protocol.launcher_hosts import place
from matrix.core.protocol.launcher_line import (
    ForeignFlagError,
    LineError,
    for_our_nodes,
    question_in,
)
from matrix.core.protocol.placement import LayoutError
from matrix.core.protocol.srun_line import read_launch_line
from matrix.runner.scripts.launch_line import is_a_program, read_file
from matrix.runner.shell.debugging import begin_a_launch
from matrix.runner.shell.home import RANK, ShellContext
from matrix.runner.tools import become, with_tools


def mpiexec(home: Path, context: ShellContext, typed: list[str]) -> int:
    shell, form = context["shell"], context["shell"]["form"]
    variables = dict(os.environ)
    if (question := question_in(typed[1:])) is not None:
        become([shell["launcher"], *question], variables)
    if form["node_names"]:
        variables = for_our_nodes(variables)
    try:
        line = read_launch_line(
            typed, shell["launcher_args"], form, is_a_program, os.environ, read_file
        )
        place(line, form, context["ranks"], read_file, socket.gethostname().lower())
    except ForeignFlagError as error:
        return _refuse(f"{error} is a flag of another MPI")
    except (LineError, LayoutError) as error:
        return _refuse(str(error))
    if not all(section.program for section in line.sections):
        return _refuse("the line names no program")
    form["start"] = [with_tools(word) for word in form["start"]]
    programs = [[str(home / RANK), *section.program] for section in line.sections]
    return become(command_for(line, form, programs, _save), begin_a_launch(variables))


def _save(name: str, text: str) -> str:
    with tempfile.NamedTemporaryFile("w", delete=False) as copy:
        copy.write(text)
    return copy.name


def _refuse(reason: str) -> int:
    print(f"mpiexec: {reason}", file=sys.stderr)
    return 1
