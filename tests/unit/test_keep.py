"""Which files `keep` takes from a working folder, and where the results folder puts them."""

import base64
import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.lab.lab import Lab
from matrix.lab.worker import Outcome
from matrix.runner.errors import SetupError
from matrix.runner.nodes.cluster import Cluster
from matrix.runner.steps import files as keep
from tests.command import MPICH

NAMES = ["a.dat", "-b c.dat", ".hidden.dat", "logs/0.txt", "logs/deep/1.dat", "[x]"]
CELL = f"cells/bug/{MPICH}/single/n2"


class ShellCluster:
    """A real cluster would make pytest's process adopt every orphan."""

    slowdown, run_on_head = 1, Cluster.run_on_head

    def __init__(self, root):
        self.root, self.head = root, SimpleNamespace(run=self.run)

    def run(self, script, environment):
        done = subprocess.run(["/bin/sh", "-c", script], env=environment, capture_output=True)
        return done.returncode, done.stderr.decode(errors="replace")

    def new_folder(self, purpose):
        return Path(tempfile.mkdtemp(prefix=purpose, dir=self.root))


@pytest.fixture
def working(here):
    for name in NAMES:
        (here / "working" / name).parent.mkdir(parents=True, exist_ok=True)
        (here / "working" / name).write_text(name)
    return here / "working"


def kept(working, *globs):
    files, warnings = keep.kept_files(list(globs), working, ShellCluster(working.parent))
    return {name: content.decode() for name, content in files.items()}, warnings


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("*.dat", ["a.dat", "-b c.dat"]),
        ("./.*", [".hidden.dat"]),
        ("**/*.dat", ["a.dat", "-b c.dat", "logs/deep/1.dat"]),
        ("logs/", ["logs/0.txt", "logs/deep/1.dat"]),
        ("*/*.txt", ["logs/0.txt"]),
        ("[x]", ["[x]"]),
        (".", NAMES),
    ],
)
def test_patterns_mean_what_they_do_in_a_shell(working, glob, names):
    assert kept(working, glob) == ({name: name for name in names}, [])


def test_a_pattern_that_matches_nothing_is_a_warning(working):
    files, (warning,) = kept(working, "a.dat", "*.h5")
    assert list(files) == ["a.dat"] and "'*.h5'" in warning


def test_no_link_is_followed_and_no_pipe_is_read(working, here):
    (here / "outside").mkdir()
    (here / "outside/file").write_text("theirs")
    (working / "x-file").symlink_to(here / "outside/file")
    (working / "x-folder").symlink_to(here / "outside")
    os.mkfifo(working / "x-pipe")
    files, warnings = kept(working, "x-*", "x-folder/*")
    assert (files, len(warnings)) == ({}, 4)
    assert kept(working / "x-folder", "*")[0] == {}


def test_a_file_past_the_limit_is_named_and_the_rest_come(working):
    with (working / "0.dat").open("wb") as file:
        file.truncate(64 * 2**20 + 1)
    files, (warning,) = kept(working, "?.dat")
    assert list(files) == ["a.dat"] and "0.dat" in warning and "64 MiB" in warning


def test_a_name_that_is_not_text(working):
    (working / os.fsdecode(b"x\xff")).write_text("odd")
    assert kept(working, "x*") == ({"x\\xff": "odd"}, [])


def test_a_lost_node_is_a_warning(working):
    def lost(script, environment):
        raise SetupError("the node is gone")

    cluster = ShellCluster(working.parent)
    cluster.head.run = lost
    assert keep.kept_files(["*"], working, cluster) == ({}, ["no file was kept: the node is gone"])


@pytest.fixture
def run_leaving(command, here, monkeypatch):
    (here / "bug.c").write_text("")

    def run_leaving(names, *options):
        files = {name: base64.b64encode(name.encode()).decode() for name in names}

        def run(lab, cells):
            lab._record(Outcome(cells[0], Report(Diagnosis(Cause.PASSED), kept=files)))
            return lab.results_of(cells)

        monkeypatch.setattr(Lab, "run", run)
        command("run", "--engine=local", "bug.c", f"--mpi={MPICH}", "--keep=*", *options)

    return run_leaving


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_a_later_run_replaces_the_kept_files(run_leaving, command, here):
    run_leaving(["a", "b/c", "old/file"])
    run_leaving(["a/d", "b"])
    assert files_in(here / "results" / CELL / "run-1.kept") == {"a/d": "a/d", "b": "b"}
    assert f"results/{CELL}/run-1.kept/a/d" in command("show", "bug")
    run_leaving([])
    assert os.listdir(here / "results" / CELL) == ["run-1.log"]


def test_no_name_leads_out_of_the_runs_folder(run_leaving, command, here):
    bad = ["../run-1.log", f"{here}/made", "a/../../x", "", ".", "nul\0", "n" * 300, "good/below"]
    run_leaving(["good", *bad])
    (cell,) = command.cells()
    assert cell["runs"][0]["kept"] == [f"{CELL}/run-1.kept/good"]
    assert len(cell["warnings"]) == len(bad)
    assert set(files_in(here / "results/cells")) == {
        f"bug/{MPICH}/single/n2/{name}" for name in ("run-1.log", "run-1.kept/good")
    }


def test_merge_carries_kept_files_with_their_folders(run_leaving, command, here):
    run_leaving(["a/x.1", "b/x.1"], "--results=part")
    command("merge", "part")
    assert files_in(here / "results" / CELL / "run-1.kept") == {"a/x.1": "a/x.1", "b/x.1": "b/x.1"}
    assert len(command.cells()[0]["runs"][0]["kept"]) == 2
