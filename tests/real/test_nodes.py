"""What our own nodes do to a job is never blamed on it."""

import shutil
import time
import uuid

import pytest

from tests.command import MPICH, OPENMPI, PROGRAMS, eventually
from tests.real.conftest import container_of
from tests.real.services import docker

pytestmark = pytest.mark.docker
NODES = PROGRAMS / "nodes"
STEPS = """\
import os, subprocess, sys, time
from mpi4py import MPI
world = MPI.COMM_WORLD
world.Barrier()
if world.rank == {rank}:
    subprocess.Popen(["driver-{mark}", "600"], executable="sleep")
for _ in range(20):
    began = time.monotonic()
    time.sleep(0.2)
    world.Barrier()
    if time.monotonic() - began > {patience}:
        world.Abort(1)
"""
NEAR_1000 = "mpicc main.c -o program; until [ $(sh -c 'echo $$') -ge 965 ]; do :; done"


def runs_cleanly_again(command, mpi, *options):
    words = ["run", NODES / "leaves.c", "--mpi", mpi, "--repeat=3", "-j1", "--verbose", *options]
    said = command(*words)
    assert [len(cell["runs"]) for cell in command.cells()] == [3] * len(command.cells())
    assert said.count("opening a session") == len(command.cells())


def test_a_run_finds_no_file_and_no_port_of_the_last(command):
    runs_cleanly_again(command, MPICH, "--env=single,two-node,nfs3")
    (on_nfs,) = (cell for cell in command.cells() if cell["env"] == "nfs3")
    assert {"rsize=1048576", "wsize=1048576"} <= set(on_nfs["provenance"]["mount"].split(","))


@pytest.mark.slow
def test_a_guest_still_answers_after_a_long_call(command):
    """The call for a stack names every source."""
    project = command.folder / "large"
    project.mkdir()
    shutil.copy(PROGRAMS / "endings/main.c", project)
    for number in range(500):
        (project / f"one_of_the_many_sources_{number}.c").write_text("int nothing;\n")
    line = "mpicc main.c -o app && mpiexec -n 2 ./app segfault"
    command("run", project, "--command", line, "--mpi", MPICH, "--env=nfs3", status=1)
    assert "SIGSEGV at main.c:29" in command.cells()[0]["reason"]


@pytest.mark.slow
def test_nor_does_it_on_the_other_shares(command):
    runs_cleanly_again(command, OPENMPI, "--env=two-node,nfs4,nfs3-crossmount,glusterfs")


@pytest.mark.slow
def test_a_share_that_was_full_is_named_and_the_next_failure_is_the_programs(command):
    ways = [f"--var=FILL={how}" for how in ("bytes", "files", "nothing")]
    words = ["--mpi", MPICH, "--env=nfs3-crossmount", "--timeout=300", "-j1", *ways]
    command("run", NODES / "fills.c", *words, status=3)
    assert [(cell["verdict"], cell["reason"]) for cell in command.cells()] == [
        ("broken", "storage is full: the nodes' share holds 32 GiB"),
        ("broken", "storage is full: the nodes' share holds 32,768 files (inodes)"),
        ("wrong", "rank 0 exited with status 1"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rank", "patience", "verdict"), [(0, 600, "pass"), (1, 600, "pass"), (1, 15, "broken")]
)
def test_a_frozen_node_costs_the_job_nothing(command, rank, patience, verdict):
    mark = uuid.uuid4().hex
    (command.folder / "steps.py").write_text(STEPS.format(rank=rank, mark=mark, patience=patience))
    driver = command.start("run", "steps.py", "--mpi", MPICH, "--env=two-node", "--timeout=15")
    container = eventually(lambda: container_of(mark))
    docker("pause", container)
    time.sleep(17)
    docker("unpause", container)
    said = driver.communicate()
    assert driver.returncode == (0 if verdict == "pass" else 3), said
    (cell,) = command.cells()
    assert cell["verdict"] == verdict, cell["reason"]
    assert not cell["warnings"]


@pytest.mark.parametrize(
    "mpi", [MPICH, pytest.param("intelmpi-2021.14.2-pypi", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("reproducer", [".", "script.sh"])
def test_ranks_that_start_just_below_1000_have_ids_of_one_width(command, here, reproducer, mpi):
    """A container counts its processes from 1, so its ids pass 99 and 999 while it serves cells."""
    shutil.copy(PROGRAMS / "id-widths/main.c", here)
    if reproducer == "script.sh":
        (here / reproducer).write_text(f"{NEAR_1000}\nmpiexec -n 8 ./program\n")
    else:
        (here / "repro.toml").write_text(f'source = "main.c"\nbuild = "{NEAR_1000}"\n')
    command("run", reproducer, "--mpi", mpi, "-n8")
    assert [cell["verdict"] for cell in command.cells()] == ["pass"]
