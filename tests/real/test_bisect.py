import subprocess

import pytest

from matrix.images import network
from matrix.images.debian import mirror
from tests.command import PROGRAMS
from tests.real.test_investigate import BUG
from tests.repository import commit, git

pytestmark = pytest.mark.docker


@pytest.mark.slow
def test_bisect_finds_a_planted_commit_in_mpich(command, here):
    tarball = network.download(f"{mirror()}/pool/main/m/mpich/mpich_4.0.2.orig.tar.xz")
    subprocess.run(["tar", "-xJ", "--no-same-owner", "-C", here], input=tarball, check=True)
    tree, fix = here / "mpich-4.0.2", PROGRAMS / "patches/cart-sub.patch"
    core = tree / "src/mpi/init/mpir_init.c"
    git(tree, "init")
    git(tree, "apply", "--unidiff-zero", fix)
    good, sound = commit(tree, "good"), core.read_text()
    commit(tree, "harmless", NOTES="1")
    git(tree, "apply", "--unidiff-zero", "--reverse", fix)
    planted = commit(tree, "planted")
    core.write_text(f"#error does not build\n{sound}")
    commit(tree, "does not build")
    core.write_text(sound)
    commit(tree, "builds again")
    commit(tree, "harmless too", NOTES="2")
    bad = commit(tree, "bad", NOTES="3")

    flags = "--with-device=ch3 --disable-fortran --disable-cxx --disable-romio --disable-static"
    words = ["bisect", BUG, "--source", tree, "--good", good, "--bad", bad]
    words += ["--configure", f"{flags} --enable-fast=O0"]
    said = command(*words)
    assert f"The first bad commit is:\n  {planted} planted" in said
    assert "Skipping" in said and "#error does not build" in said
    assert git(tree, "status", "--short") == ""
