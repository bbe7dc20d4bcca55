import functools
import hashlib
import http.server
import io
import tarfile
import threading

import pytest

from matrix.images import network
from matrix.images.debian import mirror
from tests.command import HELLO, MPICH, PROGRAMS

pytestmark = pytest.mark.docker
MPICH_SHA256 = "b27039f964afeb6b8a3e009c56b441cbe368c26d6d6476ad3bb7190996875860"


@pytest.fixture
def server(here):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=here)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def tarball_that_fails_to_configure(path):
    script = b"#!/bin/sh\nseq 500\necho 'configure: error: no libfoo here'\nseq 500\nexit 1\n"
    entry = tarfile.TarInfo("mpich-4.9.9/configure")
    entry.size, entry.mode = len(script), 0o755
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(entry, io.BytesIO(script))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_build_that_fails_breaks_its_own_cells_and_says_why(command, here, server):
    sha256 = tarball_that_fails_to_configure(here / "m.tar.gz")
    download = f'release = "mpich-4.9.9"\nurl = "{server}/m.tar.gz"\n'
    (here / "matrix.toml").write_text(
        f'[build.fails]\n{download}sha256 = "{sha256}"\n'
        f'[build.tampered]\n{download}sha256 = "{"0" * 64}"\n'
        f'[build.patched]\n{download}sha256 = "{sha256}"\n'
        f"patches = '{PROGRAMS}/patches/cart-sub.patch'\n"
    )
    command("run", HELLO, "--mpi", "mpich-4.9.9-*", "--mpi", MPICH, status=3)
    cells = {cell["mpi"].removeprefix("mpich-4.9.9-"): cell for cell in command.cells()}
    assert cells.pop(MPICH)["verdict"] == "pass"
    assert {cell["verdict"] for cell in cells.values()} == {"broken"}
    assert cells["fails"]["reason"].endswith("configure: error: no libfoo here")
    assert len(command.log(cells["fails"]).splitlines()) < 30
    assert f"has the checksum {sha256}" in cells["tampered"]["reason"]
    assert "cart-sub.patch does not apply" in cells["patched"]["reason"]


@pytest.mark.slow
def test_a_patch_changes_a_verdict_beside_the_release(command, here, server):
    tarball = network.download(f"{mirror()}/pool/main/m/mpich/mpich_4.0.2.orig.tar.xz")
    (here / "mpich.tar.xz").write_bytes(tarball)
    (here / "matrix.toml").write_text(
        f'[build.fix]\nrelease = "mpich-4.0.2"\nurl = "{server}/mpich.tar.xz"\n'
        f"sha256 = '{MPICH_SHA256}'\npatches = '{PROGRAMS}/patches/cart-sub.patch'\n"
        'configure = "--with-device=ch3 --disable-fortran --disable-cxx --disable-romio'
        ' --disable-static --enable-fast=O0"\n'
    )
    source = PROGRAMS.parent.parent / "repro/cart-sub-empty/main.c"
    said = command("run", source, "--mpi", "mpich-4.0.2", "--mpi", "fix", status=1)
    assert command.verdicts(lambda c: c["mpi"]) == {
        "mpich-4.0.2": "wrong",
        "mpich-4.0.2-fix": "pass",
    }
    assert "main n2  wrong!  pass" in said
    assert "preparing" not in command("run", source, "--mpi", "fix")
