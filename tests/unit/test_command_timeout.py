"""The time limit for the whole of a script or a command."""

from dataclasses import replace

import pytest

from matrix.core.model.cell import Grid, Options
from matrix.inputs.expand import expand
from matrix.inputs.grids import load_matrix_file
from matrix.reports.rerun import rerun_command
from tests.builders import BUILDS, a_plan, a_result


def only_cell(grid):
    (cell,) = expand([replace(grid, mpi=("mpich-5.0.2",))], list(BUILDS.values()), {})
    return cell


@pytest.mark.parametrize(
    ("own", "in_grid", "seconds"),
    [
        ("", "", 3600),
        ("command_timeout = 30", "", 30),
        ("command_timeout = 30", "command_timeout = 7", 7),
    ],
)
def test_the_grid_outranks_the_reproducer_and_neither_changes_the_id(here, own, in_grid, seconds):
    (here / "suite").mkdir()
    (here / "suite/repro.toml").write_text(f'command = "make check"\n{own}')
    (here / "matrix.toml").write_text(f'[[grid]]\nrepro = "suite"\n{in_grid}')
    cell = only_cell(load_matrix_file().grids()[0])
    assert a_plan(cell).job["script"]["timeout"] == seconds
    assert cell.id == "suite/mpich-5.0.2/single/n2"


def test_a_program_in_the_same_grid_is_unchanged():
    assert only_cell(Grid(("rma-cas64",), command_timeout=7)).options == Options()


def test_the_line_that_runs_a_cell_again_has_it():
    result = a_result(options=Options(command_timeout=7))
    assert rerun_command(result, "job.sh").endswith("--command-timeout 7")
