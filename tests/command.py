"""Runs `mpi-matrix` as a user does."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from matrix.cli.main import execute

ROOT = Path(__file__).parent.parent
PROGRAMS = ROOT / "tests/programs"
HELLO = PROGRAMS / "hello/main.c"
CRASHES, ENDINGS = PROGRAMS / "crashes", PROGRAMS / "endings"
DEADLOCK = "rank 0 in MPI_Barrier (main.c:43); rank 1 in MPI_Recv (main.c:39)"  # of `endings`
OPENMPI, MPICH = "openmpi-5.0.11", "mpich-5.0.2"
NO_DAEMON = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}


@dataclass
class Command:
    folder: Path
    program: tuple = (sys.executable, "-m", "matrix")

    def start(self, *arguments, env=None):
        return subprocess.Popen(
            [*self.program, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "COLUMNS": "80", **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, arguments, env, typed):
        process = self.start(*arguments, env=env)
        out, errors = process.communicate(typed)
        return process.returncode, out, errors

    def __call__(self, *arguments, status=0, env=None, typed=""):
        ended_with, out, errors = self.run(arguments, env, typed)
        assert "Traceback" not in errors, errors
        assert ended_with == status, out + errors
        return out + errors

    def cells(self):
        file = self.folder / "results/results.json"
        return json.loads(file.read_text())["cells"] if file.exists() else []

    def verdicts(self, key=lambda cell: cell["settings"]["variant"]):
        return {key(cell): cell["verdict"] for cell in self.cells()}

    def reasons(self):
        return {cell["settings"]["variant"]: cell["reason"] for cell in self.cells()}

    def log(self, cell):
        run = cell["runs"][cell["earlier_runs"]]
        return (self.folder / "results" / run["log"]).read_text()


class InProcessCommand(Command):
    """This command saves the start of an interpreter, which is most of a unit test's time."""

    def run(self, arguments, env, typed):
        variables = {"COLUMNS": "80", **(env or {})}
        with (
            contextlib.chdir(self.folder),
            CliRunner().isolation(input=typed, env=variables) as (out, errors, _),
            _logging_as_at_start(),
        ):
            status = execute([str(argument) for argument in arguments])
            sys.stdout.flush()
            sys.stderr.flush()
            return status, out.getvalue().decode(), errors.getvalue().decode()


@contextlib.contextmanager
def _logging_as_at_start():
    with contextlib.ExitStack() as stack:
        for logger in (logging.getLogger(), logging.getLogger("matrix")):
            stack.enter_context(mock.patch.object(logger, "handlers", []))
            stack.callback(logger.setLevel, logger.level)
        yield


def eventually(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.1)
    return value
