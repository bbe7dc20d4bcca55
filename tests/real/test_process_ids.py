"""A container counts its processes from 1, so its ids pass 99 and 999 while it serves cells."""

import shutil

import pytest

from tests.command import MPICH, PROGRAMS

pytestmark = pytest.mark.docker
BUILD = "mpicc main.c -o program; until [ $(sh -c 'echo $$') -ge 965 ]; do :; done"


@pytest.mark.parametrize(
    "mpi", [MPICH, pytest.param("intelmpi-2021.14.2-pypi", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("reproducer", [".", "script.sh"])
def test_ranks_that_start_just_below_1000_have_ids_of_one_width(command, here, reproducer, mpi):
    shutil.copy(PROGRAMS / "id-widths/main.c", here)
    if reproducer == "script.sh":
        (here / reproducer).write_text(f"{BUILD}\nmpiexec -n 8 ./program\n")
    else:
        (here / "repro.toml").write_text(f'source = "main.c"\nbuild = "{BUILD}"\n')
    command("run", reproducer, "--mpi", mpi, "-n8")
    assert [cell["verdict"] for cell in command.cells()] == ["pass"]
