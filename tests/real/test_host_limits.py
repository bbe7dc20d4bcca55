"""Real jobs under limits that the host sets, and the limits that we set for them."""

import os
import re
import sys
import uuid
from pathlib import Path

import pytest

from tests.command import HELLO, MPICH, PROGRAMS, Command, eventually

CGROUPS = Path("/sys/fs/cgroup")
MIB = 2**20
ENGINES = ["local", pytest.param("apptainer", marks=[pytest.mark.slow, pytest.mark.docker])]


def new_memory_cgroup(limit):
    name = f"mpi-matrix-test-{uuid.uuid4().hex}"
    if (CGROUPS / "cgroup.controllers").exists():
        # Under v2, a cgroup that holds processes, as ours does, cannot limit a child.
        folder, files = CGROUPS / name, {"memory.max": limit, "memory.swap.max": 0}
    else:
        ours = Path("/proc/self/cgroup").read_text().partition(":memory:/")[2].split("\n")[0]
        folder = CGROUPS / "memory" / ours / name
        files = {"memory.limit_in_bytes": limit, "memory.swappiness": 0}
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup, which takes root: {error}")
    if not all((folder / file).exists() for file in files):
        folder.rmdir()
        pytest.skip("a new cgroup has no memory controller")
    for file, value in files.items():
        (folder / file).write_text(str(value))
    return folder


def events_of(cgroup):
    files = [cgroup / "memory.events", cgroup / "memory.oom_control"]
    return next(file for file in files if file.exists()).read_text()


@pytest.fixture
def cgroup():
    folder = new_memory_cgroup(400 * MIB)
    yield folder
    eventually(lambda: not (folder / "cgroup.procs").read_text(), 60)
    folder.rmdir()


@pytest.fixture
def batch_job(here, cgroup):
    """This command runs in a small cgroup, as a Slurm job does."""
    enter = ("sh", "-c", 'echo $$ > "$0" && exec "$@"', str(cgroup / "cgroup.procs"))
    return Command(here, (*enter, sys.executable, "-m", "matrix"))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_rank_that_a_batch_jobs_cgroup_kills_is_no_crash(command, batch_job, cgroup, engine):
    run = ["run", "--mpi", MPICH, "--engine", engine]
    command(*run, HELLO, "--results=warm")  # installing takes more memory
    # Our own sampling does not see a file in memory, so only the kernel can stop this.
    Path("greedy.c").write_text(
        "#define _GNU_SOURCE\n#include <fcntl.h>\n#include <sys/mman.h>\n"
        'int main(void) { return posix_fallocate(memfd_create("big", 0), 0, 1 << 30); }\n'
    )
    batch_job(*run, "greedy.c", status=3)
    assert int(re.search(r"oom_kill (\d+)", events_of(cgroup))[1]) > 0
    batch_job(*run, PROGRAMS / "endings", "--set=variant=segfault")
    assert batch_job.verdicts(lambda cell: cell["repro"]) == {
        "greedy": "broken",
        "endings": "crash",
    }
    (reason,) = (cell["reason"] for cell in batch_job.cells() if cell["verdict"] == "broken")
    assert reason.startswith("out of memory")
    assert "batch job" in reason


def test_ranks_that_are_each_smaller_than_the_driver_cost_one_cell(command, batch_job, here):
    (here / "crowd.c").write_text(
        "#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\n"
        "char *volatile held;\n"
        "int main(void) { held = malloc(20 << 20); memset(held, 1, 20 << 20); sleep(60); }\n"
    )
    run = ["run", "--mpi", MPICH, "--engine=local"]
    command(*run, HELLO, "--results=warm")
    batch_job(*run, "crowd.c", "-n32", status=3)
    (cell,) = batch_job.cells()
    assert "out of memory" in cell["reason"]


@pytest.mark.parametrize("engine", [pytest.param("docker", marks=pytest.mark.docker), "local"])
def test_a_rank_has_the_one_core_limit_that_keeps_a_crash_from_a_piped_handler(here, engine):
    (here / "limit.c").write_text(
        "#include <mpi.h>\n#include <stdio.h>\n#include <sys/resource.h>\n"
        "int main(void) { struct rlimit core; getrlimit(RLIMIT_CORE, &core);\n"
        '    printf("core limit <%lu>\\n", core.rlim_cur);\n'
        "    MPI_Init(0, 0); return MPI_Finalize(); }\n"
    )
    command = Command(here)
    command("run", "limit.c", "--mpi", MPICH, "--engine", engine)
    assert command.log(command.cells()[0]).count("core limit <1>") == 2


@pytest.mark.slow
@pytest.mark.docker
@pytest.mark.needs("unshare")
def test_apptainer_with_no_user_namespace_says_so(command, here):
    if os.geteuid():
        pytest.skip("only root is sure to get the user namespace that this test starts in")
    run = ["run", HELLO, "--mpi", MPICH, "--engine=apptainer"]
    command(*run, "--results=warm")
    # This setting is the new namespace's own, and the command gives up the right to change it.
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    inside = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-c", forbid]
    inside += ["sh", "setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    Command(here, (*inside, *command.program))(*run, status=3)
    assert "denies Apptainer a user namespace" in command.cells()[0]["reason"]
