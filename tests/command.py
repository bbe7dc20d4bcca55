"""Runs `mpi-matrix` as a user does."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROGRAMS = ROOT / "tests/programs"
HELLO = PROGRAMS / "hello/main.c"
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

    def __call__(self, *arguments, status=0, env=None, typed=""):
        process = self.start(*arguments, env=env)
        out, errors = process.communicate(typed)
        assert "Traceback" not in errors, errors
        assert process.returncode == status, out + errors
        return out + errors

    def cells(self):
        file = self.folder / "results/results.json"
        return json.loads(file.read_text())["cells"] if file.exists() else []

    def verdicts(self, key=lambda cell: cell["settings"]["variant"]):
        return {key(cell): cell["verdict"] for cell in self.cells()}

    def log(self, cell):
        return (self.folder / "results" / cell["runs"][0]["log"]).read_text()


def eventually(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.1)
    return value
