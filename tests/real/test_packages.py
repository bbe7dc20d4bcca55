"""`--apt`, `--conda` and `--pip` with real packages."""

import pytest

from tests.command import HELLO, MPICH

pytestmark = pytest.mark.docker
DEBIAN_MPICH, DEBIAN_OPENMPI = "mpich-4.0.2-debian12", "openmpi-4.1.4-debian12"
SQUARES = """\
import h5py
from mpi4py import MPI

rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
with h5py.File("squares.h5", "w", driver="mpio", comm=MPI.COMM_WORLD) as file:
    file.create_dataset("squares", (size,), "i8")[rank] = rank**2
with h5py.File("squares.h5", "r", driver="mpio", comm=MPI.COMM_WORLD) as file:
    assert list(file["squares"]) == [each**2 for each in range(size)]
"""
STUCK = """\
import sys
from mpi4py import MPI
assert sys.version_info[:2] == (3, 10)
MPI.COMM_WORLD.recv()
"""
BESSEL = """\
#include <gsl/gsl_sf_bessel.h>
#include <mpi.h>
int main(void) { MPI_Init(0, 0); MPI_Finalize(); return gsl_sf_bessel_J0(0) != 1; }
"""


def outcomes(command):
    return {c["id"].split("/")[1]: (c["verdict"], c["reason"]) for c in command.cells()}


def test_a_script_has_the_commands_of_its_packages(command):
    (command.folder / "test_size.py").write_text(
        "from mpi4py import MPI\ndef test_size():\n    assert MPI.COMM_WORLD.size == 2\n"
    )
    script = "hello && mpiexec -n 2 pytest -p no:cacheprovider"
    packages = ["--apt", "hello", "--pip", "pytest"]
    command("run", ".", "--command", script, "--mpi", MPICH, "--timeout", "300", *packages)
    assert outcomes(command)[MPICH][0] == "pass"


def test_a_package_that_debian_lacks_is_named(command):
    # As a pattern, which apt would take it for, it matches hello.
    command("run", HELLO, "--mpi", MPICH, "--apt", "hel.o", status=3)
    assert "Debian has no package hel.o" in outcomes(command)[MPICH][1]


@pytest.mark.slow
def test_debians_h5py_goes_with_debians_open_mpi_alone(command):
    (command.folder / "squares.py").write_text(SQUARES)
    builds = [f"--mpi={each}" for each in (DEBIAN_OPENMPI, DEBIAN_MPICH, MPICH)]
    command("run", "squares.py", *builds, "--apt", "python3-h5py-mpi")
    found = outcomes(command)
    assert found.pop(DEBIAN_OPENMPI)[0] == "pass"
    reason = "Debian's python3-h5py-mpi depends on Debian's openmpi, not on "
    assert found == {each: ("skip", reason + each) for each in (DEBIAN_MPICH, MPICH)}


@pytest.mark.slow
def test_condas_h5py_uses_the_cells_mpi_and_pip_leaves_it_alone(command):
    (command.folder / "squares.py").write_text(f"import h5netcdf\n{SQUARES}")
    packages = ["--conda", "h5py * mpi_{mpi}_*", "--pip", "h5netcdf", "--pip", "h5py"]
    command("run", "squares.py", "--mpi", "mpich-4.3.2", "--mpi", DEBIAN_MPICH, *packages)
    found = outcomes(command)
    assert (found["mpich-4.3.2"][0], found[DEBIAN_MPICH][0]) == ("pass", "skip")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["docker", "local"])
def test_a_python_older_than_the_runners_has_mpi4py_and_stacks(command, engine):
    (command.folder / "stuck.py").write_text(STUCK)
    words = ["--mpi", MPICH, "--engine", engine, "--conda", "python=3.10", "--timeout", "20"]
    said = command("run", "stuck.py", *words, status=1)
    assert outcomes(command)[MPICH][0] == "hang"
    assert "stuck.py:4" in said


@pytest.mark.slow
def test_a_conda_library_serves_a_build_of_debians(command):
    (command.folder / "bessel.c").write_text(BESSEL)
    words = ["--mpi", DEBIAN_MPICH, "--conda", "gsl", "--cflags", "-lgsl -lcblas"]
    command("run", "bessel.c", *words)
    assert outcomes(command)[DEBIAN_MPICH][0] == "pass"


def test_ranks_import_a_wheel_and_its_dependency(command):
    (command.folder / "dates.py").write_text(
        "from mpi4py import MPI\nimport dateutil.parser, six\nMPI.COMM_WORLD.Barrier()\n"
    )
    words = ["run", "dates.py", "--mpi", MPICH, "--pip", "python-dateutil==2.9.0.post0"]
    command(*words)
    command(*words, env={"PIP_NO_INDEX": "1"})
    (cell,) = command.cells()
    packages = (command.folder / "results" / cell["provenance"]["packages"]).read_text()
    assert cell["verdict"] == "pass"
    assert "python-dateutil=2.9.0.post0\n" in packages and "\nsix=" in packages


@pytest.mark.slow
def test_a_processor_is_proved_to_have_the_level_of_condas_packages(command):
    command("run", HELLO, "--mpi", MPICH, "--conda", "_x86_64-microarch-level>=3")
    assert "the processor has x86-64-v3" in command("show", MPICH)
