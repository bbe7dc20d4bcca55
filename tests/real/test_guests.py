"""The two back ends of the guests, and the hosts on which User-Mode Linux has trouble."""

import json
import platform
import shutil
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from matrix.core.model.contribution import Contribution
from matrix.core.protocol.cluster import ContainerSpec
from matrix.lab import plan
from tests.command import DEADLOCK, HELLO, MPICH, PROGRAMS, InProcessCommand
from tests.real.sabotage import report_of
from tests.real.services import docker

pytestmark = pytest.mark.docker
needs_uml = pytest.mark.skipif(platform.machine() != "x86_64", reason="User-Mode Linux is x86-64's")
NFS = "--env=nfs3,nfs4,nfs3-nolock,nfs3-nolockd,nfs3-crossmount"
NO_PTRACE = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [{"names": ["ptrace"], "action": "SCMP_ACT_ERRNO"}],
}


@pytest.fixture
def report_with_amx(tmp_path):
    """Runs a cell in an image where ptrace answers as on an AMX host, after one more command."""
    tag = f"amx-host-{uuid.uuid4().hex}"

    def run(step):
        def on_an_amx_host(planned):
            shutil.copy(Path(__file__).with_name("amx-host.c"), tmp_path)
            (tmp_path / "Dockerfile").write_text(
                f"FROM {planned.session.image}\nCOPY amx-host.c /\n"
                "RUN gcc -shared -fPIC -O2 -Wl,-z,now -o /amx-host.so /amx-host.c"
                f" && echo /amx-host.so > /etc/ld.so.preload && {step}\n"
            )
            docker("build", "--force-rm", "--tag", tag, str(tmp_path))
            return replace(planned.session, image=tag), planned.job

        return report_of(on_an_amx_host, env="nfs3", settings={"guests": "uml"})

    yield run
    docker("rmi", "--force", tag, check=False)


@pytest.fixture
def without_ptrace(command, monkeypatch):
    """Gives a command whose containers have a system-call filter that forbids ptrace."""
    spec = ContainerSpec(security=(f"seccomp={json.dumps(NO_PTRACE)}",))
    monkeypatch.setattr(plan, "_EVERY_CELL", Contribution(container=spec))
    return InProcessCommand(command.folder)


@pytest.mark.slow
@needs_uml
def test_user_mode_linux_runs_on_a_host_with_amx(report_with_amx):
    report = report_with_amx("true")
    assert report.verdict == "pass", report.reason


@pytest.mark.slow
@needs_uml
def test_it_would_not_without_our_preload(report_with_amx):
    report = report_with_amx("gcc -shared -o /usr/lib/uml/xstate.so -x c /dev/null")
    assert report.verdict == "skip"
    assert "ptrace set fp regs failed, errno = 14" in report.reason


@needs_uml
def test_qemu_takes_over_where_ptrace_is_forbidden(without_ptrace):
    without_ptrace("run", "lock-check", "--mpi", MPICH, "--env=nfs3-nolock")
    (cell,) = without_ptrace.cells()
    assert (cell["id"], cell["verdict"]) == (f"lock-check/{MPICH}/nfs3-nolock/n2", "wrong")
    assert cell["provenance"]["guests"] == "qemu"
    assert "User-Mode Linux cannot trace" in cell["warnings"][0]
    assert ["guests", "qemu"] in map(str.split, without_ptrace("show", cell["id"]).splitlines())


@needs_uml
def test_a_back_end_that_the_user_named_is_never_replaced(without_ptrace):
    without_ptrace("run", HELLO, "--mpi", MPICH, "--env=nfs3", "--set=guests=uml", status=3)
    (cell,) = without_ptrace.cells()
    assert cell["verdict"] == "skip"
    assert "--set guests=qemu" in cell["reason"]


@pytest.mark.slow
def test_hangs_and_crashes_are_explained_under_qemu(command):
    programs = [PROGRAMS / "endings", PROGRAMS / "crashes"]
    settings = ["--set=guests=qemu", "--set=variant=hang,in-mpi"]
    command("run", *programs, "--mpi", MPICH, "--env=nfs3", "-j1", *settings)
    said = command.reasons()
    assert said["hang"].endswith(f"stuck: {DEADLOCK}")
    assert "SIGSEGV in MPI_Reduce_local (main.c:35)" in said["in-mpi"]


@pytest.mark.slow
def test_glusterfs_runs_under_qemu(command):
    command("run", "lock-check", "--mpi", MPICH, "--env=glusterfs", "--set=guests=qemu")
    assert [cell["verdict"] for cell in command.cells()] == ["pass"]


@needs_uml
@pytest.mark.slow
@pytest.mark.parametrize("mpi", ["openmpi-4.1.6", "mpich-4.3.1"])
def test_both_back_ends_give_the_same_verdicts(command, mpi):
    settings = ["--set=guests=uml,qemu", "--set=io=ompio,romio", "--set=variant=view"]
    # It exits 0 only if each verdict is one that the reproducer expects.
    command("run", "file-view", "lock-check", "--mpi", mpi, NFS, *settings)
    found = {"uml": {}, "qemu": {}}
    for cell in command.cells():
        if len(cell["allowed"]) == 1:  # a race may fall either way
            case = (cell["repro"], cell["env"], cell["settings"]["io"])
            found[cell["settings"]["guests"]][case] = cell["verdict"]
    assert found["uml"] == found["qemu"]
    assert {"pass", "wrong", "error"} <= set(found["qemu"].values())
