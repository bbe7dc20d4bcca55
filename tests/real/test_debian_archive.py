"""A proxy plays a Debian mirror that has lost something, and the archive that still has it."""

import contextlib
import http.server
import threading
import urllib.parse
from dataclasses import replace

import pytest
import requests

from matrix.core.errors import BrokenError
from matrix.core.model.image import ImageRequest
from matrix.engines import connect, installer_for
from matrix.images.builder import BuildContainer
from matrix.images.layers import RunScript, script_step
from tests.builders import a_cell
from tests.command import MPICH

pytestmark = pytest.mark.docker
ARCHIVE = "archive.debian.org"


@pytest.fixture
def container():
    with connect("docker") as engine:
        installer = installer_for(engine, None, lambda *_: None)
        base = installer.design(ImageRequest(a_cell(MPICH).build)).layers[0]
        parent = installer.builder().build([base])
        with contextlib.closing(BuildContainer(engine.daemon, parent, lambda _: None)) as started:
            yield started


@pytest.fixture
def mirror_without(container, monkeypatch):
    """Gives a function that hides paths on the mirror, and returns what the archive is asked."""
    hidden, asked = {}, []
    proxies = {"http": "", **requests.utils.get_environ_proxies("http://deb.debian.org")}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urllib.parse.urlsplit(self.path)
            statuses = [status for part, status in hidden.items() if part in url.path]
            if url.hostname == ARCHIVE:
                asked.append(url.path)
            elif statuses:
                self.send_error(statuses[0])
                return
            answer = requests.get(f"http://deb.debian.org{url.path}", proxies=proxies, timeout=60)
            self.send_response(answer.status_code)
            self.send_header("Content-Length", str(len(answer.content)))
            self.end_headers()
            self.wfile.write(answer.content)

    def hide(part, status=404):
        hidden[part] = status
        return asked

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
        yield hide
        server.shutdown()


def foreign_libc(architecture):
    triple = f"{architecture}-linux-gnu"
    step = script_step("foreign-packages.sh", "/opt/other", architecture, triple, "12", "libc6")
    # The base has no cross-compiler, which the script asks only for the name of a folder.
    compiler = f"/usr/local/bin/{triple}-gcc"
    stand_in = f"printf '#!/bin/sh\\necho {triple}' > {compiler}; chmod +x {compiler}\n"
    return replace(step, text=stand_in + step.text)


@pytest.mark.slow
def test_a_release_that_left_the_mirror_comes_from_the_archive(container, mirror_without):
    asked = mirror_without("/")
    assert "installed hello " in container.run_script(script_step("apt.sh", "hello"))
    assert any(path.startswith("/debian/pool/main/h/hello/") for path in asked)
    assert "/debian-security/dists/bookworm-security/InRelease" in asked


def test_an_architecture_that_left_the_mirror_comes_from_the_archive(container, mirror_without):
    asked = mirror_without("s390x")
    assert "installed libc6:s390x " in container.run_script(foreign_libc("s390x"))
    assert any("/libc6_" in path for path in asked)


@pytest.mark.slow
def test_sources_that_left_the_mirror_come_from_the_archive(container, mirror_without):
    asked = mirror_without("/")
    container.run_script(RunScript("name.sh", "mkdir /build; echo openmpi > /build/debian"))
    # The base has none of the tools for compiling, so the script stops after the download.
    with pytest.raises(BrokenError, match=r"^tar"):
        container.run_script(script_step("build-mpi.sh", "/opt/mpi"))
    assert any(".orig.tar." in path for path in asked)


@pytest.mark.slow
def test_an_architecture_that_neither_has_is_named(container, mirror_without):
    mirror_without("riscv64")
    with pytest.raises(BrokenError, match=r"neither the mirror nor .* bookworm for riscv64"):
        container.run_script(foreign_libc("riscv64"))


@pytest.mark.slow
def test_a_whole_mirror_or_a_refusing_one_is_not_replaced(container, mirror_without):
    asked = mirror_without("nothing of this name")
    container.run_script(foreign_libc("s390x"))
    mirror_without("/", 403)
    with pytest.raises(BrokenError, match="403"):
        container.run_script(script_step("apt.sh", "hello"))
    assert asked == []
