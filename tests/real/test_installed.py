import shutil
import subprocess
import sys

import pytest

from tests.command import HELLO, MPICH, ROOT, Command

pytestmark = pytest.mark.docker


def run(*command):
    subprocess.run(command, check=True)


def wheel(folder):
    run(sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    copy = folder / "repository"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "results", "__pycache__"))
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
        run(*git, *step)
    return f"git+{copy.as_uri()}"


def install(package, venv):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    run(*uv, "venv", "--python", sys.executable, venv)
    run(*uv, "pip", "install", "--python", venv, package)


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_an_installed_copy_runs_a_bare_file_and_a_shipped_reproducer(here, source):
    install(source(here), here / "venv")
    command = Command(here, (here / "venv/bin/mpi-matrix",))
    command("run", HELLO, "cart-sub-empty", "--mpi", MPICH)
    assert command.verdicts(lambda c: c["repro"]) == {"main": "pass", "cart-sub-empty": "pass"}
