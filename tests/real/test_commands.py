"""The everyday commands on real runs. A later one loses no run, and passes none off as new."""

import re
import shlex
import shutil
import signal

import pytest

from tests.command import HELLO, MPICH, OPENMPI, eventually

pytestmark = pytest.mark.docker
CHECKS_ITS_SETUP = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    printf("flag %d, variable <%s>, arguments <%s> <%s>\n", FLAG, getenv("V"), argv[1], argv[2]);
    MPI_Finalize();
    return 1;
}
"""
FILLS_MEMORY = """#include <mpi.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    volatile char *block = malloc(300 << 20);
    for (int i = 0; i < 300 << 20; i += 4096) block[i] = 1;
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
"""


def fails(path):
    path.write_text(HELLO.read_text().replace("return MPI_Finalize()", "return !MPI_Finalize()"))


def ran(said):
    return re.findall(r"^\[ *\d+/\d+\] .* (\S+)$", said, re.MULTILINE)


def test_flags_variables_and_arguments_arrive_and_the_rerun_command_gives_the_same_cell(command):
    (command.folder / "a b.c").write_text(CHECKS_ITS_SETUP)
    options = ["--cflags", "-DFLAG=7", "--var", "V=$x 'y'", "--", ":", "--np *"]
    said = command("run", "a b.c", "--mpi", OPENMPI, *options, status=1)
    (cell,) = command.cells()
    assert "flag 7, variable <$x 'y'>, arguments <:> <--np *>" in command("show", cell["id"])
    rerun = shlex.split(re.search(r"\$ \S*mpi-matrix (.*)", said)[1])
    assert ran(command(*rerun, status=1)) == [cell["id"]]


def test_failed_and_resume_run_only_what_is_left(command):
    shutil.copy(HELLO, command.folder / "good.c")
    fails(command.folder / "bad.c")
    good, bad = (f"{name}/{MPICH}/single/n2" for name in ("good", "bad"))
    command("run", "good.c", "--mpi", MPICH)
    assert ran(command("run", "good.c", "bad.c", "--mpi", MPICH, "--resume", status=1)) == [bad]
    assert "wrong 4/4" in command("run", "--failed", "--repeat", "3", status=1)
    shutil.copy(HELLO, command.folder / "bad.c")
    assert ran(command("run", "--failed")) == [bad]
    assert "No cell" in command("run", "--failed")
    fails(command.folder / "good.c")
    assert good in ran(command("run", "--resume", status=1))


def test_shell_has_the_source_as_it_ran_and_judges_an_edit(command):
    fails(command.folder / "bad.c")
    command("run", "bad.c", "--mpi", MPICH, status=1)
    (command.folder / "bad.c").unlink()
    said = command("shell", "bad/", typed="run-cell; sed -i 's/!MPI/MPI/' bad.c; run-cell")
    assert re.findall(r"verdict: (\w+)", said) == ["wrong", "pass"]


def test_new_reproducers_pass_in_every_language(command):
    names = ["c", "c++", "fortran", "python"]
    for number, language in enumerate(names):
        command("new", f"bug{number}", "--language", language)
    command("run", "bug0", "bug1", "bug2", "bug3", "--mpi", OPENMPI)
    assert [cell["verdict"] for cell in command.cells()] == ["pass"] * 4
    assert "already exists" in command("new", "bug0", status=2)


def test_a_release_that_conda_forge_lacks_is_refused(command):
    assert "the nearest is" in command("run", HELLO, "--mpi", "openmpi-5.0.99", status=2)
    assert not (command.folder / "results").exists()


def test_proofs_and_binaries_go_to_the_cache_that_is_named_for_them(command, here):
    command("run", HELLO, "--mpi", MPICH, env={"MPI_MATRIX_PROOF_CACHE": str(here / "own")})
    assert {file.parent.name for file in here.glob("own/*/*")} == {"proofs", "programs"}


@pytest.mark.parametrize("mpi", [MPICH, OPENMPI])
def test_resume_with_less_memory_runs_again(command, here, mpi):
    (here / "fills.c").write_text(FILLS_MEMORY)
    command("run", "fills.c", "--mpi", mpi)
    command("run", "fills.c", "--mpi", mpi, "--memory=0.25", "--resume", status=3)
    assert command.cells()[0]["runs"][0]["diagnosis"]["limit"] == "memory"


def test_an_interrupted_cell_goes_on_from_its_runs(command):
    driver = command.start("run", HELLO, "--mpi", MPICH, "--repeat=500")
    eventually(command.cells)
    driver.send_signal(signal.SIGTERM)
    driver.communicate()
    assert driver.returncode == 130
    runs = command.cells()[0]["runs"]
    assert "of 500" in command("report")
    wanted = len(runs) + 2
    assert f"pass {wanted}/{wanted}" in command("run", "--resume", f"--repeat={wanted}")
    assert command.cells()[0]["runs"][:-2] == runs


def test_merged_failures_run_again_after_their_sources_are_deleted(command, here):
    for status, name in enumerate("ab", 1):
        (here / name).mkdir()
        (here / name / "bug.c").write_text(f"int main(void) {{ return {status}; }}\n")
        command("run", f"{name}/bug.c", "--mpi", MPICH, f"--results={name}/results", status=1)
    command("merge", "a/results", "b/results")
    (here / "a/bug.c").unlink()
    assert "runs from the copy" in command("run", "--failed", status=1)
    found = [(cell["runs"][0]["diagnosis"]["status"], cell["stale"]) for cell in command.cells()]
    assert found == [(1, False), (2, False)]
