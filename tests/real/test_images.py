"""Images, from the base that we assemble to the containers that cells get."""

import http.server
import io
import json
import subprocess
import threading
import uuid
from dataclasses import replace

import pytest

from matrix.core.errors import BrokenError
from matrix.core.model.image import ImageRequest
from matrix.engines import connect, installer_for
from matrix.images import archive, network, transfer
from matrix.images.builder import BuildContainer
from matrix.images.daemon import LABEL
from matrix.images.debian import find_index
from matrix.images.layers import Layer, RunScript, script_step
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION
from tests.builders import a_cell, a_plan
from tests.command import HELLO, MPICH, OPENMPI

pytestmark = pytest.mark.docker


def test_the_shipped_keys_vouch_for_debians_index():
    assert "\nPackage: apt\n" in find_index(DEFAULT_DISTRIBUTION.codename, "amd64")[1]


@pytest.mark.parametrize("architecture", ["amd64", "arm64"])
def test_an_imported_base_has_the_platform_of_its_files(architecture):
    tag, root = f"mpi-matrix/test:{uuid.uuid4().hex}", archive.of_files({"file": b""})
    with connect("docker") as engine:
        transfer.import_root(engine.daemon, io.BytesIO(root), tag, architecture)
        image = engine.daemon.api.inspect_image(tag)
        engine.daemon.api.remove_image(tag)
    assert (image["Architecture"], image["Config"]["Labels"][LABEL]) == (architecture, "1")


@pytest.fixture
def engine():
    with connect("docker") as opened:
        yield opened


def image_of(engine, mpi):
    return (
        installer_for(engine, None, lambda *_: None).install(ImageRequest(a_cell(mpi).build)).image
    )


@pytest.mark.parametrize("mpi", [OPENMPI, MPICH])
def test_mpicc_and_mpiexec_work_by_hand(engine, mpi):
    script = "cat > a.c && mpicc a.c && mpiexec -n 4 ./a.out && python3 -c 'import mpi4py.MPI'"
    command = ["docker", "run", "--rm", "-i", image_of(engine, mpi), "sh", "-c", script]
    done = subprocess.run(command, input=HELLO.read_text(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("of 4, sum 6") == 4


def test_cells_have_no_privilege(command):
    (command.folder / "look.py").write_text(
        "import os\nfrom mpi4py import MPI\n"
        "assert os.getuid() != 0\n"
        "assert 'CapPrm:\\t0000000000000000' in open('/proc/self/status').read()\n"
        "assert not os.access('/opt/mpi-matrix/runner', os.W_OK)\n"
    )
    command("run", "look.py", "--mpi", MPICH)
    assert command.verdicts(lambda cell: cell["repro"]) == {"look": "pass"}


def test_cells_have_no_way_out_and_no_folder_of_the_host(engine):
    engine.open(replace(a_plan(a_cell()).session, image=image_of(engine, MPICH)))
    (container,) = engine.daemon.api.containers(filters={"label": engine.daemon.run_label})
    (network_name,) = container["NetworkSettings"]["Networks"]
    assert engine.daemon.api.inspect_network(network_name)["Internal"]
    assert {mount["Type"] for mount in container["Mounts"]} == {"volume"}


@pytest.fixture
def refusing_proxy():
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(403)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://user:hunter2@127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_a_proxy_and_a_ca_are_used_and_leave_no_trace(engine, refusing_proxy, monkeypatch, here):
    parent, (address, asked) = image_of(engine, MPICH), refusing_proxy
    (here / "ca.pem").write_text("a private authority")
    monkeypatch.setenv("SSL_CERT_FILE", str(here / "ca.pem"))
    monkeypatch.setenv("http_proxy", address)
    assert network.ca_certificates() == b"a private authority"
    tag = f"mpi-matrix/test:{uuid.uuid4().hex}"
    container = BuildContainer(engine.daemon, parent, lambda line: None)
    with pytest.raises(BrokenError, match="403"):
        container.run_script(script_step("apt.sh", "hello"))
    container.commit(tag, {})
    try:
        about = json.dumps([engine.daemon.api.inspect_image(tag), engine.daemon.api.history(tag)])
        search = ["grep", "-rlE", "hunter2|a private authority", "/etc", "/run", "/var", "/tmp"]
        found = subprocess.run(["docker", "run", "--rm", tag, *search], capture_output=True)
    finally:
        engine.daemon.api.remove_image(tag)
    assert any("debian" in path for path in asked)
    assert "hunter2" not in about
    assert (found.returncode, found.stdout) == (1, b"")


def test_a_named_base_is_built_on_and_a_missing_one_breaks_its_cells(engine, command):
    base = image_of(engine, MPICH)
    builder = installer_for(engine, base, lambda *_: None).builder()
    tag = builder.build([Layer("test", (RunScript("test.sh", "touch /x", (uuid.uuid4().hex,)),))])
    below, made = (builder.daemon.inspect(image)["RootFS"]["Layers"] for image in (base, tag))
    engine.daemon.api.remove_image(tag)
    assert made[:-1] == below

    command("run", HELLO, "--mpi", MPICH, "--base-image", "Not An Image", status=3)
    assert command.cells()[0]["verdict"] == "broken"
