"""Runs the tutorial's commands as they are written, with the wheel installed elsewhere."""

import os
import re
import shutil
import subprocess

import pytest

from tests.command import ROOT
from tests.real.test_installed import install, wheel

pytestmark = [pytest.mark.docker, pytest.mark.slow]
# What is the same in every run. Whether `shrink` leaves a leak to warn of depends on its pace.
CONCLUSIONS = re.compile(r"^(?:\d+ cells?:.*|No error[\w ]*|MPICH:.*|The image was run.*)", re.M)


def steps():
    text = (ROOT / "docs/tutorial.md").read_text()
    return re.findall(r"^\$ (.*)\n((?:(?!```|\$ ).*\n)*)", text, re.MULTILINE)


def test_the_tutorial_runs_as_written(here):
    install(wheel(here / "dist"), here / "venv")
    shutil.copy(ROOT / "examples/sums.c", here)
    variables = os.environ | {"PATH": f"{here}/venv/bin:{os.environ['PATH']}", "COLUMNS": "80"}
    variables.pop("PYTHONPATH", None)
    compared = []
    for line, shown in steps():
        done = subprocess.run(line, shell=True, env=variables, capture_output=True, text=True)
        print(f"$ {line}\n{done.stdout}")
        assert done.returncode in (0, 1), done.stderr
        assert CONCLUSIONS.findall(done.stdout) == CONCLUSIONS.findall(shown), line
        compared += CONCLUSIONS.findall(shown)
    assert len(compared) >= 6
    lengths = [len((here / name).read_text().split()) for name in ("small.c", "sums.c")]
    assert lengths[0] < lengths[1]
    assert "MPI_Cart_sub" in (here / "report.md").read_text()
