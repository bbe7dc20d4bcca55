"""A few cells on a whole emulated machine, whose kernel and init are not ours.

Building there would take an hour, so its images come from the daemon that the other tests use.
"""

import json
import re

import pytest

from tests.command import HELLO, MPICH, OPENMPI, PROGRAMS, Command
from tests.hosts import grid
from tests.hosts.machine import debian_13
from tests.real.services import docker

pytestmark = [pytest.mark.docker, pytest.mark.needs("mmdebstrap", "qemu-system-x86_64", "docker")]
PLAIN = [HELLO, "--mpi", MPICH]
PATIENT = "--timeout=40"
UNDER_YAMA = """from mpi4py import MPI
assert open("/proc/sys/kernel/yama/ptrace_scope").read() == "1\\n"
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with debian_13(tmp_path_factory.mktemp("machine")) as daemons:
        yield dict(zip(["docker", "podman"], daemons, strict=True))


def host_with_images(variables, folder, *selections):
    here = Command(folder / "here")
    here.folder.mkdir()
    for selection in selections:
        here("run", *selection)
    archive = here.folder / "images.tar"
    docker("save", "--output", archive, *{cell["image"] for cell in here.cells()})
    docker("load", "--input", archive, env=variables)
    archive.unlink()
    return grid.HostUnderTest(Command(folder), variables | {"MPI_MATRIX_CACHE": str(folder / "c")})


@pytest.fixture(scope="module")
def rootful_docker(machine, tmp_path_factory):
    checkpoint = [PROGRAMS / "large-message", "--mpi", OPENMPI, "--set=variant=arrives"]
    checkpoint.append("--env=checkpoint")
    folder = tmp_path_factory.mktemp("docker")
    return host_with_images(machine["docker"], folder, PLAIN, checkpoint)


@pytest.fixture(scope="module")
def rootless_podman(machine, tmp_path_factory):
    return host_with_images(machine["podman"], tmp_path_factory.mktemp("podman"), PLAIN)


def security_of(host):
    about = json.loads(host.docker("info", "--format={{json .}}").stdout)
    assert about["CgroupVersion"] == "2"
    return " ".join(about["SecurityOptions"])


def check_a_few_cells(host):
    (host.command.folder / "yama.py").write_text(UNDER_YAMA)
    host("run", "yama.py", "--strict", "--mpi", MPICH, "-n1", "--timeout=300")
    grid.check_confinement(host)
    grid.check_a_crash_and_a_hang(host, PATIENT, "--jobs=1")
    grid.check_out_of_memory(host, "--timeout=300")
    grid.check_two_nodes(host, [MPICH])


def test_docker_under_apparmor(rootful_docker):
    assert "apparmor" in security_of(rootful_docker)
    check_a_few_cells(rootful_docker)


def test_a_large_message_and_a_stack_after_a_checkpoint(rootful_docker):
    arrives, crash = rootful_docker.run(
        "large-message", "--env=checkpoint", "--mpi", OPENMPI, "--timeout=300", "-j1"
    )
    assert arrives["verdict"] == "pass"
    assert "errno" not in rootful_docker.command.log(arrives)
    assert re.search(r"SIGSEGV.*main\.c:\d+", crash["reason"])


def test_rootless_podman(rootless_podman):
    assert "rootless" in security_of(rootless_podman)
    check_a_few_cells(rootless_podman)


def test_a_bundle_under_rootless_podman(rootless_podman):
    grid.check_a_bundle(rootless_podman)


def test_clean_leaves_nothing(rootful_docker, rootless_podman):
    grid.check_clean(rootful_docker)
    grid.check_clean(rootless_podman)
