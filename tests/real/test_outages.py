"""Faults of our own side. Finished results survive, and no cell gets a false verdict."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from matrix.engines import connect, installer_for
from matrix.images import daemon
from matrix.images.layers import Layer, RunScript
from tests.command import HELLO, MPICH, PROGRAMS, Command, eventually
from tests.real.services import docker


def network_exists(name):
    return docker("network", "inspect", name, check=False).returncode == 0


def by_name(command):
    return command.verdicts(lambda cell: cell["repro"])


@pytest.mark.docker
def test_after_sigkill_resume_runs_what_is_left_and_what_was_edited(command, sleeping):
    driver, container = sleeping()
    driver.kill()
    eventually(lambda: docker("inspect", container, check=False).returncode, 60)
    assert by_name(command) == {"first": "pass"}
    (command.folder / "naps.py").write_text("from mpi4py import MPI\n")
    assert "[2/2]" in command("run", "--resume")
    (command.folder / "first.c").write_text(HELLO.read_text() + "/* edited */\n")
    assert "[1/1] pass      first/" in command("run", "--resume")


@pytest.mark.docker
@pytest.mark.parametrize("how", [["kill"], ["rm", "--force"]], ids=lambda how: how[0])
def test_a_container_that_is_ended_under_a_cell_breaks_that_cell_alone(command, sleeping, how):
    driver, container = sleeping()
    docker(*how, container, check=False)
    said = "".join(driver.communicate())
    assert (driver.returncode, "the container was stopped under the cell" in said) == (3, True)
    assert by_name(command) == {"first": "pass", "naps": "broken", "last": "pass"}


@contextlib.contextmanager
def relay(path):
    """A socket of our own in front of the daemon's. Leaving drops every connection."""
    real = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    if not real.startswith("unix://"):
        pytest.skip("the daemon is not on a Unix socket")
    links = [server := socket.socket(socket.AF_UNIX)]
    server.bind(str(path))
    server.listen()

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                near, far = server.accept()[0], socket.socket(socket.AF_UNIX)
                far.connect(real.removeprefix("unix://"))
                links.extend([near, far])
                for pair in [(near, far), (far, near)]:
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    try:
        yield f"unix://{path}"
    finally:
        for link in links:
            with contextlib.suppress(OSError), link:
                link.shutdown(socket.SHUT_RDWR)


@pytest.mark.docker
def test_a_lost_daemon_is_named_and_its_container_ends_by_itself(
    command, sleeping, tmp_path_factory
):
    with relay(tmp_path_factory.mktemp("s") / "s") as address:
        driver, container = sleeping(DOCKER_HOST=address)
    said = "".join(driver.communicate())
    assert (driver.returncode, "lost the Docker daemon" in said) == (3, True)
    assert by_name(command) == {"first": "pass", "naps": "broken", "last": "broken"}
    eventually(lambda: docker("inspect", container, check=False).returncode, 60)


@pytest.mark.docker
def test_a_second_run_neither_shares_a_folder_nor_removes_a_live_container(command, sleeping):
    driver, container = sleeping()
    try:
        assert "another run is writing" in command("run", HELLO, "--mpi", MPICH, status=2)
        command("run", HELLO, "--mpi", MPICH, "--results=other")
        assert docker("inspect", "-f", "{{.State.Running}}", container).stdout == "true\n"
    finally:
        driver.terminate()
        driver.wait()
    assert by_name(command) == {"first": "pass"}


@pytest.mark.docker
def test_the_next_run_removes_a_killed_runs_network_in_time(monkeypatch):
    other_run = daemon.Daemon()
    others = other_run.create_network()
    # Under a label of this test's own, the shortened wait cannot reach what other runs have made.
    monkeypatch.setattr(daemon, "RUN_LABEL", f"{daemon.RUN_LABEL}-{uuid.uuid4().hex}")
    killed_run = daemon.Daemon()
    abandoned = killed_run.create_network()
    try:
        connect("docker").close()
        assert network_exists(abandoned)
        monkeypatch.setattr(daemon, "_ABANDONED_AFTER_SECONDS", 0)
        connect("docker").close()
        assert not network_exists(abandoned)
        assert network_exists(others)
    finally:
        killed_run.close()
        other_run.close()


@pytest.mark.docker
def test_two_runs_that_want_one_image_build_it_once():
    said = []
    layer = Layer("test", (RunScript("test.sh", "echo built; sleep 1", (uuid.uuid4().hex,)),))

    def build(_):
        with connect("docker") as engine:
            installer = installer_for(engine, None, lambda _, line: said.append(line))
            return installer.builder().build([layer])

    with ThreadPoolExecutor() as pool:
        (tag,) = set(pool.map(build, range(2)))
    docker("rmi", tag)
    assert sum(line.endswith(": built") for line in said) == 1


def on_a_small_disk(folder, size, then=":"):
    """A command that sees a file system of that size at `folder`/disk."""
    (folder / "disk").mkdir()
    apart = ["unshare", "--mount"]
    if os.geteuid() != 0:
        apart.append("--map-root-user")
    if subprocess.run([*apart, "true"], capture_output=True).returncode:
        pytest.skip("this host gives no mount namespace")
    script = f'mount -t tmpfs -o size={size} none disk; "$@"; status=$?; {then}; exit $status'
    return Command(folder, (*apart, "sh", "-c", script, "sh", sys.executable, "-m", "matrix"))


@pytest.mark.docker
def test_a_full_results_disk_is_named_and_keeps_what_had_finished(here):
    command = on_a_small_disk(here, "300k", then="cp -r disk results")
    words = [PROGRAMS / "unruly", "--mpi", MPICH, "-j1", "--set=variant=stdin,flood"]
    said = command("run", *words, "--results=disk", status=3)
    assert "cannot write to the results folder disk: No space left" in said
    assert command.verdicts() == {"stdin": "pass"}


def test_a_full_cache_breaks_the_cell_and_says_so(here):
    command = on_a_small_disk(here, "64k")
    cache = {"MPI_MATRIX_CACHE": str(here / "disk")}
    said = command("run", HELLO, "--mpi", MPICH, "--engine=local", env=cache, status=3)
    assert "No space left" in " ".join(said.split())
    assert [cell["verdict"] for cell in command.cells()] == ["broken"]
