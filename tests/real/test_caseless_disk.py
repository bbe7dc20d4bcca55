"""Open MPI has both `mpicc` and `mpiCC`, which are one file on a disk that ignores case."""

import re
import subprocess
import uuid
from dataclasses import replace

import pytest

from matrix.core.errors import UsageError
from matrix.core.model.image import ImageRequest
from matrix.engines import connect, installer_for
from matrix.investigate.bisect import Checkout
from tests.builders import a_cell
from tests.command import HELLO, OPENMPI
from tests.real.caseless import caseless_folder
from tests.real.services import docker
from tests.repository import commit, git

pytestmark = pytest.mark.needs("fusermount3")


@pytest.fixture
def cache(tmp_path):
    with caseless_folder(tmp_path / "caseless") as folder:
        (folder / "a").touch()
        assert (folder / "A").exists()
        yield {"MPI_MATRIX_CACHE": str(folder), "MPI_MATRIX_PROOF_CACHE": str(folder)}


@pytest.mark.docker
@pytest.mark.slow
@pytest.mark.parametrize("mpi", ["openmpi-4.1.6", OPENMPI])
def test_an_image_is_whole_whatever_disk_has_the_cache(mpi, cache, monkeypatch):
    with connect("docker") as engine:
        installer = installer_for(engine, None, lambda *_: None)
        base, top = installer.design(ImageRequest(a_cell(mpi).build)).layers
        installer.builder().build([base])
        monkeypatch.setenv("MPI_MATRIX_CACHE", cache["MPI_MATRIX_CACHE"])
        # A variable of its own makes this an image that does not exist yet.
        unique = replace(top, variables={**top.variables, "UNIQUE": uuid.uuid4().hex})
        tag = installer.builder().build([base, unique])
    script = "mpicc --showme:command; mpiCC --showme:command"
    script += "; cat > a.c && mpicc a.c && mpiexec -n 4 ./a.out"
    try:
        command = ["docker", "run", "--rm", "-i", tag, "sh", "-c", script]
        output = subprocess.check_output(command, input=HELLO.read_text(), text=True)
    finally:
        docker("rmi", tag)
    assert output.split()[:2] == ["gcc", "g++"]
    assert output.count("of 4, sum 6") == 4


def test_the_local_engine_names_the_cause_and_the_remedy(command, cache):
    command("run", HELLO, "--mpi", OPENMPI, "--engine", "local", env=cache, status=3)
    (cell,) = command.cells()
    assert cell["verdict"] == "skip"
    assert re.search("ignores case.* set MPI_MATRIX_CACHE to", cell["reason"])


def test_a_checkout_that_the_disk_cannot_hold_is_refused(here, cache, monkeypatch):
    monkeypatch.setenv("MPI_MATRIX_CACHE", cache["MPI_MATRIX_CACHE"])
    source = here / "source"
    source.mkdir()
    git(source, "init")
    whole, clashing = commit(source, "one", mpicc="C"), commit(source, "two", mpiCC="C++")
    checkout = Checkout(source)
    checkout.switch_to(whole)
    with pytest.raises(UsageError, match="cannot hold both mpiCC and mpicc"):
        checkout.switch_to(clashing)
