"""Which cells the stored page opens on. The commands are real, and the engine is a fake."""

import re
from pathlib import Path

import click
import pytest

from matrix import api
from matrix.lab.lab import Lab
from tests.command import MPICH, OPENMPI
from tests.unit import test_reruns
from tests.unit.test_reruns import RUN, WRONG

engine = test_reruns.engine
FAILED = f"bug/{MPICH}/single/n2"


def page():
    """Return the headline, the ids in the page's own grid, and those that it has apart."""
    text = Path("results/grid.html").read_text()
    own, _, earlier = text.partition('<aside id="earlier"')
    ids = (re.findall(r'<td><a href="#([^"]+)"', part) for part in (own, earlier))
    return re.search("<title>mpi-matrix: (.*)</title>", text)[1], *ids


@pytest.fixture(autouse=True)
def _an_earlier_failure(command, engine):
    engine.script = [WRONG]
    command(*RUN, status=1)


def test_a_run_has_an_earlier_failure_apart_and_a_report_does_not(command):
    command("run", "bug.c", "--mpi", OPENMPI)
    assert page() == ("1 cell: 1 pass; all as expected", [f"bug/{OPENMPI}/single/n2"], [FAILED])
    report = command("report", "--format", "html")
    assert "<title>mpi-matrix: 2 cells" in report and 'id="earlier"' not in report


def test_resumed_cells_are_the_runs_own(command):
    command("run", "bug.c", "--mpi", OPENMPI, "--mpi", MPICH, "--resume", status=1)
    assert page()[0] == "2 cells: 1 pass, 1 wrong; 1 unexpected"


def test_an_interrupted_run_names_what_it_lacks(command, monkeypatch):
    def interrupt(*_):
        raise click.Abort

    monkeypatch.setattr(Lab, "_record", interrupt)
    command("run", "bug.c", "--mpi", OPENMPI, "-n", "2,3", status=130)
    assert page() == ("no cells; 2 did not run", [], [FAILED])


def test_an_investigation_opens_on_its_own_cells(command):
    command("versions", "bug.c", "--mpi", OPENMPI)
    assert page()[1:] == ([f"bug/{OPENMPI}/single/n2"], [FAILED])
    command.run(["check", "bug.c", "--mpi", MPICH], {}, "")
    _, own, earlier = page()
    assert own and all("check%3D" in name for name in own) and FAILED in earlier


def test_so_does_the_python_interface():
    (cell,) = api.run("bug.c", mpi=OPENMPI)
    assert page()[1:] == ([cell.id], [FAILED])
    with api.Lab() as lab:
        (again,) = lab.run(lab.select("bug.c", mpi=MPICH), resume=True)
    assert page()[1:] == ([again.id], [cell.id])
