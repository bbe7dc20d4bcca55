"""A proxy plays a Debian mirror that has lost something, and the archive that still has it."""

import contextlib
import hashlib
import http.server
import threading
import urllib.parse
from dataclasses import replace

import pysequoia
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
    """Gives a function that hides paths on the mirror, and returns what the archive is asked.

    The paths of `archived=False` are hidden in the archive too.
    """
    hidden, lost, asked = {}, [], []
    proxies = {"http": "", **requests.utils.get_environ_proxies("http://deb.debian.org")}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urllib.parse.urlsplit(self.path)
            statuses = [status for part, status in hidden.items() if part in url.path]
            if url.hostname == ARCHIVE:
                asked.append(url.path)
                statuses = [404 for part in lost if part in url.path]
            if statuses:
                self.send_error(statuses[0])
                return
            answer = requests.get(f"http://deb.debian.org{url.path}", proxies=proxies, timeout=60)
            self.send_response(answer.status_code)
            self.send_header("Content-Length", str(len(answer.content)))
            self.end_headers()
            self.wfile.write(answer.content)

    def hide(part, status=404, archived=True):
        hidden[part] = status
        if not archived:
            lost.append(part)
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


def expire(container, suite, package, other_sources="", trusted=True):
    """Replace apt's sources by a signed suite that has expired, and whose pool is empty."""
    key = pysequoia.Tsk.generate("the suite")
    index = f"Package: {package}\nVersion: 99\nArchitecture: all\nFilename: pool/x.deb\nSize: 1\n"
    release = (
        f"Codename: {suite}\nDate: Mon, 31 Aug 2020 00:00:00 UTC\n"
        "Valid-Until: Mon, 07 Sep 2020 00:00:00 UTC\nComponents: main\nSHA256:\n"
        f" {hashlib.sha256(index.encode()).hexdigest()} {len(index)} main/binary-ARCH/Packages\n"
    )
    architecture = container.run_script(RunScript("a.sh", "dpkg --print-architecture")).strip()
    release = release.replace("ARCH", architecture).encode()
    known = key if trusted else pysequoia.Tsk.generate("another")
    files = {
        "InRelease": pysequoia.sign(key.signer(), release, mode=pysequoia.SignatureMode.CLEAR),
        "Packages": index.encode(),
        "key.asc": str(known.extract_certificate()).encode(),
    }
    script = f"""cd /run/build
        install -D -m 644 -t /suite/dists/{suite} InRelease
        install -D -m 644 -t /suite/dists/{suite}/main/binary-{architecture} Packages
        install -m 644 key.asc /etc/apt/trusted.gpg.d
        rm -f /etc/apt/sources.list.d/*
        printf '%s\\n' 'deb copy:/suite {suite} main' '{other_sources}' > /etc/apt/sources.list"""
    container.run_script(RunScript("expire.sh", script, files=files))


MAIN = "deb http://deb.debian.org/debian bookworm main"


def test_an_expired_security_suite_that_the_archive_lacks_is_left_out(container, mirror_without):
    mirror_without("debian-security", archived=False)
    expire(container, "bookworm-security", "libc6-dbg", MAIN)
    # The base has a security update, and libc6-dbg needs the very libc6 of its own version.
    update = "sed -i '/^Package: libc6$/,/^$/s/^Version: .*/&+99/' /var/lib/dpkg/status"
    of_its_parts = r"sed -i -E 's/(libc6 \(= [^)]*)/\1+99/' /var/lib/dpkg/status"
    container.run_script(RunScript("update.sh", f"{update}; {of_its_parts}"))
    output = container.run_script(script_step("apt-shared.sh", "libc6-dbg"))
    assert "installed libc6-dbg 2.36" in output
    assert "downgrading libc6" in output


@pytest.mark.slow
def test_an_expired_suite_comes_from_the_archive(container, mirror_without):
    asked = mirror_without("nothing of this name")
    expire(container, "bookworm", "hello")
    assert "installed hello 2." in container.run_script(script_step("apt-shared.sh", "hello"))
    assert any(path.startswith("/debian/pool/main/h/hello/") for path in asked)


@pytest.mark.slow
@pytest.mark.parametrize("trusted", [True, False])
def test_an_expired_index_is_the_last_resort_if_it_is_signed(container, mirror_without, trusted):
    mirror_without("/", archived=False)
    expire(container, "bookworm", "hello", MAIN.replace("bookworm", "bookworm-updates"), trusted)
    step = script_step("apt.sh")
    look = step.text.partition("apt-get")[0] + "apt-cache $APT_OPTIONS show hello"
    if trusted:
        assert "Version: 99" in container.run_script(replace(step, text=look))
    else:
        with pytest.raises(BrokenError, match="neither the mirror nor"):
            container.run_script(replace(step, text=look))
