"""Debug builds, which are compiled from Debian's source on first use."""

import re

import pytest

from tests.command import ENDINGS, PROGRAMS
from tests.real.services import shown_by

pytestmark = [pytest.mark.docker, pytest.mark.slow]


@pytest.mark.parametrize("mpi", ["openmpi-4.1.4-debug", "mpich-4.0.2-debug"])
def test_gdb_shows_the_librarys_source_in_a_debug_bundle(command, bundle, mpi):
    command("run", ENDINGS, "--mpi", mpi, "--set=variant=hang")
    (cell,) = command.cells()
    assert "the library's own checks are on" in cell["provenance"]["proved"]
    image = bundle()["image"]
    script = "gdb -batch -ex 'list PMPI_Wtick' /opt/mpi/lib/libmpi.so"
    status, said = shown_by(image, "shell", "-c", script)
    assert status == 0
    assert re.search(r"^\d+\tdouble MPI_Wtick\(void\)", said, re.MULTILINE), said


def test_an_old_source_builds_its_fortran_and_says_with_which_flags(command):
    """Without the flags, MPICH 4.0.2's `configure` refuses gfortran 12."""
    command("run", PROGRAMS / "hello", "--mpi=mpich-4.0.2-debug", "--set=variant=mpi")
    (cell,) = command.cells()
    assert cell["verdict"] == "pass"
    assert "we added FFLAGS=-fallow-argument-mismatch" in command("show", cell["id"])
