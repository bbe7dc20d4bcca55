"""Cells outside Docker: as plain processes, and under Podman, Apptainer and Slurm."""

import signal
import subprocess
import tempfile
from dataclasses import replace

import pytest

from matrix.core import paths
from matrix.core.model.build import Conda
from matrix.core.model.image import ImageRequest
from matrix.engines import connect, installer_for
from tests.builders import a_cell
from tests.command import HELLO, MPICH, NO_DAEMON, OPENMPI, PROGRAMS, eventually
from tests.real.services import registry, running
from tests.real.slurm import ask, slurm

GRID = [HELLO, PROGRAMS / "endings", "--set=variant=segfault,hang"]
VERDICTS = {"": "pass", "segfault": "crash", "hang": "hang"}
with_slurm = pytest.mark.needs("slurmctld", "slurmd", "munged")


def test_the_local_engine_runs_every_language_and_skips_the_rest_with_a_reason(command):
    builds = ["--mpi", OPENMPI, "--mpi", "mpich-4.0.2-debian12"]
    words = [*builds, "--env=single,two-node", "--engine=local"]
    said = command("run", PROGRAMS / "hello", *words, status=3)
    assert "two-node was named, but could run nothing" in said
    assert "it isolates nothing" in said
    for cell in command.cells():
        can_run = (cell["mpi"], cell["env"]) == (OPENMPI, "single")
        assert cell["verdict"] == ("pass" if can_run else "skip")
        assert can_run or "containers" in cell["reason"]


def test_the_users_own_install_stands_beside_a_catalogue_build(command):
    with connect("local") as engine:
        own = installer_for(engine, None, lambda *_: None).install(
            ImageRequest(a_cell(OPENMPI).build)
        )
    builds = ["--mpi", f"mine={own.prefix}", "--mpi", MPICH]
    command("run", HELLO, *builds, "--engine", "local", env=own.variables)
    assert command.verdicts(lambda cell: cell["mpi"]) == {f"{OPENMPI}-mine": "pass", MPICH: "pass"}


def test_a_release_is_found_by_its_name_alone():
    cell = a_cell(MPICH)
    unpinned = replace(cell, build=replace(cell.build, origin=Conda()))
    with connect("local") as engine:
        installer = installer_for(engine, None, lambda *_: None)
        assert installer.exists(unpinned.build)
        installation = installer.install(ImageRequest(unpinned.build))
    assert any(package.startswith("mpich=5.0.2=") for package in installation.packages)
    assert installation.prefix.startswith(str(paths.cache()))


def verdicts(command):
    return command.verdicts(lambda cell: cell["settings"].get("variant", ""))


@pytest.fixture(scope="module")
def cluster():
    with slurm() as variables:
        yield variables


@pytest.mark.slow
@pytest.mark.docker
@pytest.mark.needs("podman", "docker-registry")
def test_podman_with_no_images_and_a_filled_cache_builds_nothing(command, here, tmp_path_factory):
    home = tmp_path_factory.mktemp("p")
    podman = ["podman", f"--root={home}/root", f"--runroot={home}/run", "--cgroup-manager=cgroupfs"]
    with registry(here) as address:
        (home / "registries.conf").write_text(f'[[registry]]\nlocation="{address}"\ninsecure=true')
        # Podman's defaults are above what some hosts allow.
        limits = '[containers]\ndefault_ulimits=["nofile=4096:4096", "nproc=4096:4096"]'
        (home / "containers.conf").write_text(limits)
        trusting = ["env", f"CONTAINERS_REGISTRIES_CONF={home}/registries.conf"]
        trusting += [f"CONTAINERS_CONF={home}/containers.conf"]
        cache = ["--mpi", MPICH, f"--image-cache={address}/cache"]
        command("run", HELLO, *cache, "--push-images", "--results=first")
        try:
            with running([*trusting, *podman, "system", "service", "-t0", f"unix://{home}/s"]):
                eventually((home / "s").exists, 60)
                said = command("run", *GRID, *cache, env={"DOCKER_HOST": f"unix://{home}/s"})
        finally:
            subprocess.run([*podman, "rmi", "--all", "--force"], capture_output=True)
    assert verdicts(command) == VERDICTS
    assert "preparing base" not in said
    assert f"preparing {MPICH}" not in said


@pytest.mark.slow
@pytest.mark.docker
@with_slurm
def test_the_grid_under_slurm_with_apptainer(command, cluster):
    command("run", *GRID, "--mpi", MPICH, "--slurm=2", env=cluster)
    assert verdicts(command) == VERDICTS
    assert {cell["provenance"]["engine"] for cell in command.cells()} == {"apptainer"}
    assert "stuck: rank 0 in MPI_Barrier" in command("show", "hang")


@pytest.mark.slow
@pytest.mark.docker
def test_a_cell_under_apptainer_has_shared_memory_of_its_own(command, here):
    (here / "looks.py").write_text(
        "import os, sys\nfrom mpi4py import MPI\nassert not os.path.exists(sys.argv[1])\n"
    )
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as ours:
        command("run", "looks.py", "--mpi", MPICH, "--engine=apptainer", "--", ours.name)
    assert verdicts(command) == {"": "pass"}


@pytest.mark.slow
@pytest.mark.docker
def test_under_apptainer_a_cell_has_only_loopback_and_tcp_still_works(command, here):
    (here / "hello.c").write_text(HELLO.read_text())
    (here / "alone.sh").write_text(
        "set -e\nmpicc hello.c -o hello\nmpiexec -n 2 --mca pml ob1 --mca btl self,tcp ./hello\n"
        "test $(wc -l < /proc/net/route) -le 1\n"
    )
    command("run", "alone.sh", "--mpi", OPENMPI, "--engine=apptainer")
    assert verdicts(command) == {"": "pass"}


@with_slurm
def test_a_lost_job_leaves_broken_cells_that_resume_takes_up(command, here, cluster):
    waits = "import os, time\nfrom mpi4py import MPI\n"
    waits += f"while not os.path.exists({str(here / 'go')!r}):\n"
    (here / "waits.py").write_text(f"{waits}    open({str(here / 'up')!r}, 'w'); time.sleep(0.1)\n")
    words = ["run", HELLO, "waits.py", "--mpi", MPICH, "--engine=local", "--slurm=1", "-j1"]

    for ending, status in [("interrupt", 130), ("loss", 3)]:
        process = command.start(*words, env=cluster)
        eventually((here / "up").exists, 300)
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            ask(cluster, "scancel", "--name=mpi-matrix")
        said = process.communicate()
        assert process.returncode == status, said
        eventually(lambda: not ask(cluster, "squeue", "-h"), 60)
        (here / "up").unlink()
    done, lost = command.cells()
    assert (done["verdict"], lost["verdict"]) == ("pass", "broken")
    assert "ended before this cell did" in lost["reason"]

    (here / "go").touch()
    command("run", "--resume", "--engine=local", "--slurm=1", env=cluster)
    assert command.cells()[0] == done
    assert command.cells()[1]["verdict"] == "pass"


@with_slurm
@pytest.mark.parametrize("launcher", ["srun", pytest.param("mpiexec", marks=pytest.mark.slow)])
def test_the_sites_own_mpi_runs_across_slurms_nodes(command, here, cluster, launcher):
    with connect("local") as engine:
        own = installer_for(engine, None, lambda *_: None).install(
            ImageRequest(a_cell("mpich-4.3.1").build)
        )
    (here / "nodes.c").write_text(
        "#include <stdio.h>\n#include <stdlib.h>\n"
        '#define main hello\n#include "hello.c"\n#undef main\n'
        'int main(int c, char **v) { puts(getenv("SLURMD_NODENAME")); return hello(c, v); }\n'
    )
    (here / "hello.c").write_text(HELLO.read_text())
    words = ["--mpi", f"site={own.prefix}", "--env=site", f"--set=launcher={launcher}"]
    words += ["--slurm=1", "--sbatch=-N2 -n2", "-j1"]
    variables = cluster | own.variables | NO_DAEMON
    command("run", "nodes.c", *GRID[1:], *words, env=variables)
    assert verdicts(command) == VERDICTS
    (passed,) = (cell for cell in command.cells() if cell["verdict"] == "pass")
    assert {"n1", "n2"} <= set(command.log(passed).split())

    # A script's `srun` is the real one here, and so is the one by which mpiexec reaches the nodes.
    (here / "job.sh").write_text(
        "set -e; mpicc nodes.c\nsrun --label ./a.out | grep '1: n2'\nmpiexec ./a.out | grep n2\n"
    )
    command("run", "job.sh", *words, env=variables)
    (job,) = (cell for cell in command.cells() if cell["repro"] == "job")
    assert [each["verdict"] for each in job["runs"][0]["launches"]] == ["pass", "pass"]
