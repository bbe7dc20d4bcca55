"""A person follows a bug report, or opens `mpi-matrix shell`, in each kind of environment."""

import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from tests.command import MPICH, OPENMPI, eventually
from tests.real.services import docker, registry
from tests.terminal import Terminal

pytestmark = pytest.mark.docker
slow = pytest.mark.slow
SOURCE = r"""#include <mpi.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
int main(int argc, char **argv) {
    int one = 1, sum, rank;
    struct utsname system;
    struct statfs disk;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    uname(&system);
    statfs(".", &disk);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 1)
        printf("seen: %s %s %x\n", system.nodename, system.machine, (int)disk.f_type);
    fflush(stdout);
    MPI_Finalize();
    return sum != 3;
}
"""
MEND = "sed -i 's/!= 3/!= 2/' sum.c"
DEBUG = "debug-cell 1 -batch -ex 'break MPI_Allreduce' -ex continue -ex backtrace"
STOPPED = r"#0 .* P?MPI_Allreduce .*\s+#1 .* main .* at sum\.c:13"
NFS, DEBIAN = "node1 x86_64 6969", "--mpi=mpich-4.0.2-debian12"


def run_the_sum(command, *selection):
    (command.folder / "sum.c").write_text(SOURCE)
    command("run", "sum.c", *selection, status=1)


def follow(terminal, report, seen):
    """Type the report's lines, debug, mend the source, and see it pass."""
    compiling, launching = re.findall(r"^shell\$ (.*)", report, re.MULTILINE)
    assert re.search(f"seen: {seen}", terminal.enter(f"{compiling} && {launching}"))
    assert re.search(f"seen: {seen}", terminal.enter("mpicc sum.c -o plain && mpiexec -n 2 plain"))
    assert (
        "statfs" in terminal.enter("mpiexec -n 2 strace -qe /statfs ./plain").partition("plain")[2]
    )
    assert re.search(STOPPED, terminal.enter(DEBUG))
    assert "status 0" in terminal.enter(f"{MEND}; {compiling} && {launching}; echo status $?")
    assert "verdict: pass" in terminal.enter("run-cell")


@slow
@pytest.mark.needs("docker-registry")
@pytest.mark.parametrize(
    ("selection", "seen", "facts"),
    [
        (
            ["--mpi", OPENMPI, "--env=nfs3-nolock"],
            NFS,
            [r"Linux `6\.1\.\d+` on each node", "nolock", "exporting .*sync", "btl `self`, `tcp`"],
        ),
        ([DEBIAN, "--env=big-endian"], r"\w+ s390x", ["emulated by `qemu-s390x`", "=s390x-linux"]),
    ],
)
def test_a_report_leads_from_a_registry_to_gdb_and_a_pass(command, bundle, selection, seen, facts):
    run_the_sum(command, *selection)
    with registry(command.folder) as address:
        made = bundle("--push", "--tag", f"{address}/sum", "--report=report.md", "--no-check")
        docker("rmi", made["image"])
        report = (command.folder / "report.md").read_text()
        for fact in (*facts, r"The download is [\d.]+ [MG]iB, and", "--prefix=", "MPI_PREFIX="):
            assert re.search(fact, report), fact
        with Terminal(shlex.split(re.search(r"^docker run .* shell$", report, re.M)[0])) as shell:
            assert "debug-cell" in shell.until_the_prompt()
            follow(shell, report, seen)


@slow
@pytest.mark.needs("docker-compose")
def test_a_two_node_bundles_shell_reaches_the_other_node(command, bundle):
    run_the_sum(command, "--mpi", MPICH, "--env=two-node")
    made = bundle("--report=report.md", "--no-check")
    report = (command.folder / "report.md").read_text()
    alone = docker("run", "--rm", made["image"], "shell", check=False)
    assert (alone.returncode, "run --rm --use-aliases" in alone.stdout) == (3, True)
    script = re.findall(r"```sh\n(.*?)```", report, re.DOTALL)[1]
    script = script.replace("docker compose", f"docker-compose -p mpi-matrix-test-{os.getpid()}")
    with Terminal(["bash", "-c", script], command.folder) as shell:
        shell.until_the_prompt()
        follow(shell, report, "node1")


@pytest.mark.parametrize(
    ("selection", "seen"),
    [
        (["--mpi", MPICH, "--env=two-node"], "node1"),
        pytest.param(["--mpi", MPICH, "--env=nfs3", "--set=guests=qemu"], NFS, marks=slow),
        pytest.param([DEBIAN, "--env=i386"], "node0 i686", marks=slow),
        pytest.param(
            ["--mpi=openmpi-4.1.4-debian12", "--env=big-endian"], "node0 s390x", marks=slow
        ),
    ],
)
def test_shell_is_among_the_ranks_and_offers_to_keep_an_edit(command, selection, seen):
    run_the_sum(command, *selection)
    ran = command.cells()[0]["provenance"]
    with Terminal([sys.executable, "-m", "matrix", "shell", "sum"], command.folder) as shell:
        shell.until_the_prompt()
        follow(shell, f"shell$ {ran['compile']}\nshell$ {ran['command']}", seen)
        assert "Saved in results/edits/1: sum.c\n" in shell.enter("exit", until=r"\[y/N\]")
        assert (command.folder / "sum.c").read_text() == SOURCE
        shell.type("y")
    assert (command.folder / "sum.c").read_text() == SOURCE.replace("!= 3", "!= 2")


@slow
def test_an_edit_on_a_guest_outlives_the_terminal(command):
    run_the_sum(command, "--mpi", MPICH, "--env=nfs3-nolock")
    with Terminal([sys.executable, "-m", "matrix", "shell", "sum"], command.folder) as shell:
        shell.until_the_prompt()
        shell.enter(f"{MEND}; echo note > notes.txt")
        shell.hang_up()
    saved = {path.name: path.read_text() for path in command.folder.glob("results/edits/1/*")}
    assert saved == {"sum.c": SOURCE.replace("!= 3", "!= 2"), "notes.txt": "note\n"}
    assert (command.folder / "sum.c").read_text() == SOURCE


@slow
def test_the_report_of_a_failed_test_has_a_line_that_runs_it(command, bundle):
    test = "import numpy\nfrom mpi4py import MPI\ndef test_fine(): pass\ndef test_sum():\n"
    test += "    numpy.testing.assert_array_equal([MPI.COMM_WORLD.allreduce(1)], [3])\n"
    (command.folder / "test_sum.py").write_text(test)
    command("run", "test_sum.py", "--mpi", MPICH, status=1)
    image = bundle("--report=report.md", "--no-check")["image"]
    report = (command.folder / "report.md").read_text()
    assert "AssertionError: Arrays are not equal (test_sum.py:5)" in report
    assert report.count("Mismatched elements") == 1
    (line,) = re.findall(r"^shell\$ (mpiexec .*)", report, re.MULTILINE)
    script = f"{line}; debug-cell -batch -ex 'break PMPI_Init_thread' -ex continue"
    said = docker("run", "--rm", image, "shell", "-c", script).stdout
    assert "1 failed in" in said
    assert re.search(r"Breakpoint 1, .*MPI_Init_thread", said)


@slow
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_a_bundles_containers_end_with_the_driver(command, number):
    # Only a cell's root is read-only, so it is the image that sleeps.
    nap = "import os, time\nfrom mpi4py import MPI\n"
    nap += "time.sleep(0 if os.statvfs('/').f_flag & os.ST_RDONLY else 600)\n"
    name = f"naps{os.getpid()}"
    (command.folder / f"{name}.py").write_text(nap)
    command("run", f"{name}.py", "--mpi", MPICH, "--env=two-node", "--timeout=600")
    ours = f"--filter=label=org.opencontainers.image.title={command.cells()[0]['id']}"

    def containers():
        return docker("ps", "-aq", ours).stdout.split()

    driver = command.start("bundle", name)
    eventually(lambda: len(containers()) == 2)
    mounts = "--format={{range .Mounts}}{{.Name}} {{end}}{{.HostConfig.NetworkMode}}"
    volume, network = docker("inspect", mounts, containers()[0]).stdout.split()
    driver.send_signal(number)
    driver.communicate()
    eventually(lambda: not containers() and docker("inspect", volume, check=False).returncode, 120)
    drafts = docker("images", "-q", ours).stdout.split()
    if number == signal.SIGKILL:  # `clean` would take these
        subprocess.run(["docker", "network", "rm", network], capture_output=True)
        docker("rmi", *drafts)
    else:
        assert (drafts, docker("inspect", network, check=False).returncode) == ([], 1)
