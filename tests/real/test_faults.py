import signal
import subprocess

import pytest

from tests.command import HELLO, MPICH, NO_DAEMON, PROGRAMS, eventually
from tests.real.services import docker

UNRULY = ("run", PROGRAMS / "unruly", "--mpi", MPICH, "--jobs", "1")


def our_containers():
    return set(docker("ps", "-aqf", "label=io.mpi-matrix.run").stdout.split())


def ours():
    return our_containers() | set(
        docker("network", "ls", "-qf", "label=io.mpi-matrix.run").stdout.split()
    )


def is_running(pattern):
    return subprocess.run(["pgrep", "-f", pattern], capture_output=True).returncode == 0


@pytest.mark.docker
def test_an_unruly_program_costs_one_cell(command):
    variants = "variant=flood,bytes,stdin,memory,litter,tidy"
    said = command(*UNRULY, "--memory", "0.5", "--set", variants, status=3)
    assert command.verdicts() == {
        "flood": "pass",
        "bytes": "wrong",
        "stdin": "pass",
        "memory": "broken",
        "litter": "pass",
        "tidy": "pass",
    }
    flood, _, _, memory, *_ = command.cells()
    assert memory["reason"] == "out of memory"
    assert len(log := command.log(flood)) < 7 * 2**20
    assert "left out" in log
    assert f"{499999:099d}" in log
    said += command("show", "bytes")
    assert "\x1b" not in said
    assert "[bold]café" in said


@pytest.mark.docker
def test_a_program_that_forks_without_end_costs_one_cell(command):
    command(*UNRULY, "--set", "variant=forks,tidy", status=3)
    assert command.verdicts() == {"forks": "broken", "tidy": "pass"}
    assert "4096 processes" in command.cells()[0]["reason"]


@pytest.mark.docker
def test_a_source_that_does_not_build_is_nobuild_with_the_line_that_matters(command):
    (command.folder / "my bug é.c").write_text("void MPI_Nope(void); int main() { MPI_Nope(); }")
    (command.folder / "typo.py").write_text("print(")
    command("run", "my bug é.c", "typo.py", HELLO, "--mpi", MPICH, status=1)
    found = {cell["repro"]: (cell["verdict"], cell["reason"]) for cell in command.cells()}
    assert found["my-bug-e"] == ("nobuild", "undefined reference to `MPI_Nope'")
    assert found["typo"] == ("nobuild", "SyntaxError: '(' was never closed")
    assert found["main"] == ("pass", "")


@pytest.mark.docker
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda n: n.name)
def test_an_interruption_keeps_results_and_leaves_nothing(command, number):
    before = ours()
    running = command.start(*UNRULY, "-n", "2", "--env", "two-node", "--set", "variant=stdin,sleep")
    eventually(command.cells)
    running.send_signal(number)
    assert running.wait(60) == 130
    assert ours() <= before
    assert command.verdicts() == {"stdin": "pass"}


def test_the_local_engine_ends_what_a_cell_leaves_and_what_passes_a_limit(command):
    variants = "variant=daemon,memory,stdin,sleep"
    running = command.start(*UNRULY, "--memory", "0.5", "--set", variants, env=NO_DAEMON)
    eventually(lambda: len(command.cells()) == 3 and is_running("program sleep$"))
    assert not is_running("program daemon$")
    running.send_signal(signal.SIGINT)
    assert running.wait(60) == 130
    assert not is_running("program sleep$")
    assert command.verdicts() == {"daemon": "pass", "memory": "broken", "stdin": "pass"}
