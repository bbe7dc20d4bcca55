"""The catalogue loses a release here, so that conda-forge has one that it lacks."""

import uuid

import pytest

from matrix.core.paths import CONTAINERS
from matrix.inputs import builds
from tests.command import HELLO, InProcessCommand
from tests.real.services import docker

pytestmark = pytest.mark.docker
LACKED = "mpich-4.0.3"


@pytest.fixture
def command(here, monkeypatch):
    entries = (CONTAINERS / "builds.toml").read_text().split("\n\n")
    kept = [entry for entry in entries if f'["{LACKED}"]' not in entry]
    assert len(kept) == len(entries) - 1
    (here / "builds.toml").write_text("\n\n".join(kept))
    monkeypatch.setattr(builds, "CONTAINERS", here)
    builds.catalogue.cache_clear()
    yield InProcessCommand(here)
    builds.catalogue.cache_clear()


def test_versions_runs_it_unpinned_and_it_can_be_run_again_and_bundled(command):
    said = command("versions", HELLO, "--mpi", "mpich>4.0.2,<4.1")
    assert f"not in the catalogue, and run unpinned: {LACKED}." in said
    (cell,) = command.cells()
    assert (cell["mpi"], cell["verdict"], cell["provenance"]["unpinned"]) == (LACKED, "pass", True)
    assert "(unpinned" in command("show", cell["id"])
    command("run", "--resume")
    command("run", HELLO, "--mpi", LACKED, "--repeat", "2")
    assert [len(each["runs"]) for each in command.cells()] == [3]
    tag = f"mpi-matrix/test:{uuid.uuid4().hex}"
    command("bundle", cell["id"], "--tag", tag)
    try:
        assert "sum" in docker("run", "--rm", tag).stdout
    finally:
        docker("rmi", tag)
