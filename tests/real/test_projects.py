"""Projects in real containers: which files come along, between cells, to a shell and a bundle."""

import shutil
import subprocess
from pathlib import Path

import pytest

from matrix.core.protocol.cluster import WORK
from tests.command import MPICH, OPENMPI
from tests.unit.test_projects import write

pytestmark = pytest.mark.docker
PROGRAM = """#include <mpi.h>
#include <stdlib.h>
int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Finalize();
  return atoi(argv[1]);
}
"""
FILES = {
    "report.sh": "$ mpicc src/app.c\r\n$ mpiexec -n 2 ./a.out $(cat status)\r\nit fails\r\n",
    "src/app.c": PROGRAM,
    "status": "5",
    "notes.txt": "of no interest",
    ".env": "a secret",
}
DOES = """#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    %s;
    return MPI_Finalize();
}
"""
READS = DOES % 'if (!fopen("mesh.dat", "r")) MPI_Abort(MPI_COMM_WORLD, 1)'
SHRUGS = DOES % 'fopen("mesh.dat", "r")'
BUILD_AND_RUN = "mpicc %s.c -o app && mpirun -n 2 ./app"


def test_a_run_gets_nothing_of_what_the_last_one_did_to_the_project(command, here):
    write(here, {"app.c": PROGRAM, "word": "pristine\n"})
    spoil = f"held=$(ls {WORK}/projects/*); chmod u+w $held; sed s/pristine/tampered/ $held > t"
    spoil += "; cat t > $held; grep -c tampered $held; echo edited > word"
    text = f"cat word; {spoil}; mpicc app.c && mpiexec -n 1 ./a.out 0"
    command("run", ".", "--command", text, "--mpi", MPICH, "--repeat=2")
    (cell,) = command.cells()
    logs = [(here / "results" / run["log"]).read_text() for run in cell["runs"]]
    assert ["pristine\n1\n" in log for log in logs] == [True, True]


def test_a_shell_runs_the_project_with_its_edits(command, here):
    write(here, FILES)
    command("run", "report.sh", "--mpi", MPICH, status=1)
    (here / "status").unlink()
    said = command("shell", MPICH, typed="run-cell; echo 0 > status; run-cell")
    verdicts = [line.split()[1] for line in said.splitlines() if line.startswith("verdict:")]
    assert verdicts == ["wrong", "pass"]


def test_a_bundle_shows_a_script_and_holds_no_hidden_file(command, here, bundle):
    write(here, FILES)
    command("run", "report.sh", "--mpi", MPICH, status=1)
    made = bundle("--report=report.md")
    assert "  status\n" in made["all"] and "notes.txt" not in made["all"]

    def docker_run(*words):
        line = ["docker", "run", "--rm", made["image"], *words]
        done = subprocess.run(line, capture_output=True, text=True)
        return done.returncode, done.stdout

    status, said = docker_run()
    assert status == 1 and "verdict: wrong" in said
    status, said = docker_run("shell", "-c", "ls -A; echo 0 > status; run-cell")
    assert said.startswith(".mpi-matrix\nreport.sh\nsrc\nstatus\n")
    assert status == 0
    context = here / made["context"] / "cell"
    assert (context / "src/app.c").read_text() == PROGRAM and not (context / ".env").exists()
    report = (here / "report.md").read_text()
    assert "mpicc src/app.c" in report and "atoi" in report
    assert "of no interest" not in report and str(here) not in report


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
    write(folder, {"app.c": DOES % "", "Makefile": rules, "launch.sh": "mpirun -n 2 ./app"})
    command("run", "made", "--command=make check", "--mpi", MPICH, "--keep=app*", "--results=first")
    for name in ("app.o", "app"):
        Path(shutil.copy(next((command.folder / "first").rglob(name)), folder)).chmod(0o755)
    command("run", "made", "--command=make check", "--mpi", OPENMPI)
    said = command("run", "made/launch.sh", "--mpi", OPENMPI, status=3)
    assert "app is needed, but it was built elsewhere" in " ".join(said.split())
