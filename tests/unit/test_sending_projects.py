"""A project on its way from the driver to a runner, which runs in this process."""

import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from matrix.core.errors import BrokenError
from matrix.engines import engine
from matrix.runner.roles.serve import Server
from matrix.runner.steps.files import archive_of, lay_out, take_from
from tests.unit.test_projects import project_of, write

CLUSTER = {"setup": {"kind": "plain"}, "memory": 2**30, "peers": [], "segment_prefixes": []}


class DirectSession(engine.Session):
    def __init__(self, root):
        root.mkdir()
        self.server, self.lengths = Server(CLUSTER, root), []

    def exchange(self, line):
        self.lengths.append(len(line))
        return json.dumps(asdict(self.server.answer(json.loads(line)))).encode()

    def held(self, project):
        return archive_of(project.digest, self.server.cluster.root)

    shell = close = None


@pytest.fixture
def session(here, monkeypatch):
    monkeypatch.setattr(engine, "_PIECE_BYTES", 1024)
    write(here, {"p/data": os.urandom(10_000), "q/data": "other"})
    return DirectSession(here / "root")


def test_a_project_is_sent_once_in_pieces_and_replaces_the_last(here, session):
    first, second = project_of(here / "p"), project_of(here / "q")
    session.send_tree(first)
    assert max(session.lengths) < 2000
    session.server.cluster.reset()
    session.lengths.clear()
    session.send_tree(first)
    assert len(session.lengths) == 1
    assert session.held(first).read_bytes() == b"".join(first.tar())
    session.send_tree(second)
    assert list(session.held(first).parent.iterdir()) == [session.held(second)]


def overwrite(path):
    path.chmod(0o644)
    path.write_bytes(bytes(path.stat().st_size))


def swap_the_folder(path):
    path.parent.rename(path.parent.with_name("moved"))
    path.parent.symlink_to("moved")


@pytest.mark.parametrize("spoil", [overwrite, swap_the_folder, Path.unlink])
def test_a_project_that_a_job_has_touched_is_sent_again(here, session, spoil):
    project = project_of(here / "p")
    session.send_tree(project)
    spoil(session.held(project))
    session.send_tree(project)
    assert session.held(project).read_bytes() == b"".join(project.tar())
    assert not session.held(project).parent.is_symlink()


def test_a_runner_that_cannot_store_the_project_says_so(here, session):
    shutil.rmtree(here / "root")
    with pytest.raises(BrokenError, match="cannot copy the project into the cell: No such"):
        session.send_tree(project_of(here / "p"))


def test_a_staged_project_is_run_with_its_edits_and_without_our_files(here, session):
    project, cluster = project_of(here / "q"), session.server.cluster
    session.send_tree(project)
    lay_out(project.digest, cluster.root, here / "cell")
    write(here / "cell", {"new": "", ".mpi-matrix/cell.json": ""})
    take_from(here / "cell", project.digest, cluster.root)
    lay_out(project.digest, cluster.root, here / "copy")
    assert sorted(os.listdir(here / "copy")) == ["data", "new"]
