"""A project in real containers: between cells, in a shell, and in a bundle."""

import subprocess

import pytest

from matrix.core.protocol.cluster import WORK
from tests.command import MPICH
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
