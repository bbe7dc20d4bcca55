import contextlib
import json
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from matrix.images.daemon import RUN_LABEL
from tests.command import HELLO, MPICH, PROGRAMS, eventually
from tests.real.services import docker

UNRULY = ("run", PROGRAMS / "unruly", "--mpi", MPICH, "--jobs", "1")


def containers_and_networks(run):
    """Count those of one run, as other runs may share the daemon."""
    label = f"label={RUN_LABEL}={run}"
    listings = [docker("ps", "-aqf", label), docker("network", "ls", "-qf", label)]
    return [len(listing.stdout.split()) for listing in listings]


def is_running(variant, mark):
    """Tell whether that variant runs with the variable that marks one test's processes."""
    found = subprocess.run(["pgrep", "-f", f"program {variant}$"], capture_output=True, text=True)
    for pid in found.stdout.split():
        with contextlib.suppress(OSError):
            if mark.encode() in Path(f"/proc/{pid}/environ").read_bytes():
                return True
    return False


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
    assert memory["reason"].startswith("out of memory; raise --memory")
    log = command.log(flood)
    assert len(log) < 7 * 2**20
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
def test_an_interruption_keeps_results_and_leaves_nothing(command, sleeping, number):
    driver, container = sleeping("--env=two-node")
    run = json.loads(docker("inspect", container).stdout)[0]["Config"]["Labels"][RUN_LABEL]
    before = containers_and_networks(run)
    driver.send_signal(number)
    assert driver.wait(60) == 130
    assert (before, containers_and_networks(run)) == ([2, 1], [0, 0])
    assert command.verdicts(lambda cell: cell["repro"]) == {"first": "pass"}


def test_the_local_engine_ends_what_a_cell_leaves_and_what_passes_a_limit(command):
    variants = "variant=daemon,memory,stdin,sleep"
    mark = f"MARK={uuid.uuid4().hex}"
    options = ["--memory", "0.5", "--set", variants, "--var", mark]
    running = command.start(*UNRULY, *options, "--engine=local")
    eventually(lambda: len(command.cells()) == 3 and is_running("sleep", mark))
    assert not is_running("daemon", mark)
    running.send_signal(signal.SIGINT)
    assert running.wait(60) == 130
    assert not is_running("sleep", mark)
    assert command.verdicts() == {"daemon": "pass", "memory": "broken", "stdin": "pass"}
