"""Files that come along or stay behind, and the verdicts that real cells then get."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.command import MPICH, OPENMPI
from tests.unit.test_projects import write

pytestmark = pytest.mark.docker

PROGRAM = """#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    %s;
    return MPI_Finalize();
}
"""
READS = PROGRAM % 'if (!fopen("mesh.dat", "r")) MPI_Abort(MPI_COMM_WORLD, 1)'
SHRUGS = PROGRAM % 'fopen("mesh.dat", "r")'
BUILD_AND_RUN = "mpicc %s.c -o app && mpirun -n 2 ./app"


def test_a_file_that_is_read_comes_along_or_costs_the_verdict(command):
    files = {"reads.c": READS, "shrugs.c": SHRUGS, "mesh.dat": bytes(20 * 2**20)}
    files |= {"fails.sh": BUILD_AND_RUN % "reads", "passes.sh": BUILD_AND_RUN % "shrugs"}
    files |= {"makes.sh": "python3 -c \"print(4, file=open('mesh'+'.d'+'at', 'w'))\"\n"}
    files["makes.sh"] += BUILD_AND_RUN % "reads"
    files |= {"idle.py": "from mpi4py import MPI\ndef main():\n    assert False\n"}
    files |= {"repro.toml": 'source = "fails.sh"\nfiles = "mesh.dat"', ".gitignore": "*.dat"}
    write(command.folder / "remedy", files)
    subprocess.run(["git", "init", "-q", command.folder / "remedy"], check=True)
    names = ["reads.c", "fails.sh", "passes.sh", "makes.sh", "idle.py", ""]
    command("run", *(f"remedy/{name}" for name in names), "--mpi", MPICH, status=3)
    assert command.verdicts(lambda cell: cell["repro"]) == {
        **dict.fromkeys(["reads", "makes", "remedy"], "pass"),
        **dict.fromkeys(["fails", "passes", "idle"], "broken"),
    }
    reasons = {cell["repro"]: cell["reason"] for cell in command.cells()}
    assert reasons["passes"].startswith("mesh.dat is needed")


def test_make_check_works_in_a_folder_that_was_built_with_another_mpi(command):
    rules = "check: app\n\tmpirun -n 2 ./app\napp: app.o\n\tmpicc $^ -o $@\n"
    rules += "app.o: app.c\n\tmpicc -c app.c\n"
    folder = command.folder / "made"
    write(folder, {"app.c": PROGRAM % "", "Makefile": rules, "launch.sh": "mpirun -n 2 ./app"})
    command("run", "made", "--command=make check", "--mpi", MPICH, "--keep=app*", "--results=first")
    for name in ("app.o", "app"):
        Path(shutil.copy(next((command.folder / "first").rglob(name)), folder)).chmod(0o755)
    command("run", "made", "--command=make check", "--mpi", OPENMPI)
    said = command("run", "made/launch.sh", "--mpi", OPENMPI, status=3)
    assert "app is needed, but it was built elsewhere" in " ".join(said.split())
