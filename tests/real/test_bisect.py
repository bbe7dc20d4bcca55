import json
import re
import shutil
import subprocess

import pytest

from matrix.images import network
from matrix.images.debian import mirror
from matrix.investigate.bisect import Checkout
from tests.command import PROGRAMS
from tests.real.test_investigate import BUG
from tests.repository import commit, git

pytestmark = pytest.mark.docker
STAND_IN = PROGRAMS / "stand-in-mpi"


@pytest.fixture
def stand_in(here, monkeypatch):
    """Gives a checkout that passes for MPICH and compiles in a second. Each commit has a tag.

    base -- fix -- typo -- trunk
        `-- release
    """
    # An image is named after its commit, so with today's date each run would leave new ones.
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_DATE", "2020-01-01T00:00:00Z")
    tree = shutil.copytree(STAND_IN / "tree", here / "mpich")
    fixed = (tree / "mpi.c").read_text().replace("(float); /* the bug */", "(double);")

    def add(name, files):
        git(tree, "update-ref", f"refs/tags/{name}", commit(tree, name, **files))

    git(tree, "init")
    add("base", {})
    add("release", {"NOTES": "released"})
    git(tree, "checkout", "--detach", "base")
    add("fix", {"mpi.c": fixed})
    add("typo", {"mpi.c": f"#error does not build\n{fixed}"})
    add("trunk", {"mpi.c": fixed})
    yield tree
    # The cache names its copies after the checkout's path, which is new in each run.
    copy = Checkout(tree).folder
    for folder in copy.parent.glob(f"{copy.name}*"):
        shutil.rmtree(folder)


def test_bisect_finds_the_fix_that_a_release_branch_lacks(command, here, bundle, stand_in):
    commits = {tag: git(stand_in, "rev-parse", tag) for tag in git(stand_in, "tag").split()}
    builds = {tag: f"mpich-3.9.0-{each[:10]}" for tag, each in commits.items()}
    fix, broken = commits["fix"], builds["typo"]
    words = ["bisect", STAND_IN / "main.c", "-n1", "--source", stand_in]
    words += ["--good=trunk", "--bad=release"]

    said = command(*words)
    assert f"The fixing commit is:\n  {fix} fix\n" in said
    assert re.search(f"Skipping .*{broken}.*#error does not build", said)
    assert command.verdicts(lambda cell: cell["mpi"]) == {
        builds["base"]: "wrong",
        builds["release"]: "wrong",
        builds["fix"]: "pass",
        builds["typo"]: "broken",
        builds["trunk"]: "pass",
    }
    answer = json.loads((here / "results/results.json").read_text())["answers"][-1]
    assert (answer["kind"], answer["commit"]) == ("bisect", fix)

    # A cell has only the start of its commit's hash, so the whole hash is from the answer.
    assert fix in command("report")
    assert fix in command("report", "--format=markdown")
    assert fix in (here / "results/grid.html").read_text()
    bundle("--report=bug.md", "--no-check", cell=f"main/{builds['release']}/single/n1")
    assert fix in (here / "bug.md").read_text()

    def runs():
        return {cell["mpi"]: cell["runs"] for cell in command.cells() if cell["mpi"] != broken}

    # A broken cell may be our own failure, so that commit alone is tried again.
    before = runs()
    said = command(*words)
    assert f"The fixing commit is:\n  {fix} fix\n" in said
    assert set(re.findall(r"preparing ([\w.-]+)", said)) == {broken}
    assert runs() == before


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
