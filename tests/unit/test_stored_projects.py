"""Projects in the results folder, and in the commands that read it. No rank starts."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from matrix.core.model.tree import read_tar
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import LaunchReport, Report
from matrix.lab import slurm
from matrix.lab.lab import Lab
from matrix.lab.left_behind import explain_missing_file
from matrix.lab.rerun import cell_as_it_ran
from matrix.lab.worker import Outcome
from matrix.results.folder import ResultsFolder
from tests.command import MPICH, OPENMPI, ROOT
from tests.unit.test_projects import cells_of, entries, output_of, write
from tests.unit.test_resume import Cells

RUN = ("run", "--engine=local")
ONE = (*RUN, "--mpi", MPICH)


@pytest.fixture
def ran(here, monkeypatch):
    """Gives the cells that were run. Each fails, with the stacks of a launch."""
    cells = []

    def run(lab, some):
        failure = Diagnosis(Cause.EXIT_STATUS, status=1)
        report = Report(failure, launches=(LaunchReport("a", "a", failure, stacks="frames"),))
        for cell in some:
            cells.append(cell)
            lab._record(Outcome(cell, report))

    monkeypatch.setattr(Lab, "run", run)
    monkeypatch.setattr(Lab, "install", lambda lab, cell: None)
    monkeypatch.setattr(slurm, "_slurm", Cells().slurm)
    return cells


def archives(results):
    return sorted((results / "projects").iterdir())


@pytest.mark.parametrize("results", ["results", "out/deep", "theirs", "empty"])
def test_our_results_and_cache_never_come_along(command, here, ran, monkeypatch, results):
    write(here, {"go.sh": "make", "theirs/reference.txt": "", ".mpi-matrix/action.yml": ""})
    (here / "empty").mkdir()
    monkeypatch.setenv("MPI_MATRIX_CACHE", str(here / ".cache/mpi-matrix"))
    said = command(*ONE, "go.sh", "--results", results, status=1)
    assert f"go takes 2 files (4 bytes) from {here}" in said
    if results == "results":
        write(here, {"results/junit.xml": ""})
    command(*RUN, "--resume", "--results", results, status=1)
    assert len(ran) == 1
    left = entries(cells_of(here / "go.sh")[0].reproducer.files)
    assert list(left) == ["empty", "go.sh", "theirs", "theirs/reference.txt"]


def test_a_project_is_stored_once_and_goes_with_its_last_cell(command, here, ran):
    write(here, {"p/a.sh": "make", "p/b.sh": "make", "p/data": "1"})
    every = (*ONE, "--mpi", OPENMPI, "p/a.sh", "p/b.sh")
    command(*every, status=1)
    (first,) = archives(here / "results")
    write(here, {"p/data": "2"})
    command(*ONE, "p/a.sh", status=1)
    assert [cell["id"] for cell in command.cells() if cell["stale"]] == [f"a/{OPENMPI}/single/n2"]
    assert len(archives(here / "results")) == 2
    command(*every, "--resume", status=1)
    assert len(ran) == 4 + 1 + 3
    assert not first.exists() and len(archives(here / "results")) == 1


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("", ["p/go.sh"]),
        ("", ["p", "--command=cat data"]),
        ('command = "cat data"', ["p"]),
        ('source = "go.sh"', ["p"]),
        ("ranks = 3", ["p", "--command=cat data"]),
    ],
)
def test_failed_cells_run_from_the_folder_and_then_from_the_copy(command, here, ran, toml, words):
    write(here / "p", {"go.sh": "$ cat data\r\n", "data": "old", "big": ""})
    if toml:
        write(here / "p", {"repro.toml": toml})
    command(*ONE, *words, "--exclude=big", "--junit=a.xml", status=1)
    write(here / "p", {"data": "new"})
    command(*RUN, "--failed", status=1)
    shutil.rmtree(here / "p")
    assert "runs from the copy" in command(*RUN, "--failed", status=1)
    assert [output_of(cell) for cell in ran[1:]] == ["new", "new"]
    assert {(cell.id, cell.junit) for cell in ran} == {(ran[0].id, "a.xml")}
    assert "big" not in entries(ran[1].reproducer.files)
    assert ran[1].reproducer.files.suffixes == ran[2].reproducer.files.suffixes


def test_downloaded_results_do_not_take_their_new_folder_for_the_project(command, here, ran):
    write(here, {"p/data": "the project", "downloads/private": ""})
    command(*ONE, "p", "--command=cat data", "--results=p/results", status=1)
    (here / "p/results").rename(here / "downloads/results")
    command(*RUN, "--failed", "--results=downloads/results", status=1)
    assert output_of(ran[-1]) == "the project"


def test_a_failed_command_in_an_archive_runs_the_archive_as_it_is_now(command, here, ran):
    for text, words in (
        ("old", [*ONE, "p.tar", "--command=cat data"]),
        ("new", [*RUN, "--failed"]),
    ):
        write(here, {"p/data": text})
        shutil.make_archive("p", "tar", base_dir="p")
        command(*words, status=1)
    assert output_of(ran[-1]) == "new"


def test_the_printed_command_runs_the_same_cell(command, here, ran):
    write(here, {"a": "", "b": ""})
    command(*ONE, "--command=echo 'a  b'", "--junit=*.xml", "--exclude=b", status=1)
    (line,) = [each for each in command("show", MPICH).splitlines() if each.startswith("rerun")]
    command(*shlex.split(line)[2:], status=1)
    assert (ran[1].id, ran[1].reproducer.digest) == (ran[0].id, ran[0].reproducer.digest)


def test_shards_merge_with_one_copy_and_their_launches(command, here, ran):
    write(here, {"p/data": "1"})
    for index in "12":
        shard = [f"--shard={index}/2", f"--results=part-{index}"]
        command(*ONE, "--mpi", OPENMPI, "p", "--command=cat data", *shard, status=1)
    write(here, {"elsewhere/p/data": "2"})
    command(*ONE, "elsewhere/p", "--command=cat data", status=1)
    command("merge", "part-1", "part-2")
    for name in ("p", "part-1", "part-2"):
        shutil.rmtree(here / name)
    folder = ResultsFolder(here / "results")
    results = list(folder.results.values())
    assert [output_of(cell_as_it_ran(each, folder)) for each in results] == ["2", "1", "1"]
    assert len(archives(folder.path)) == 2
    for result in results:
        assert result.runs[0].launches[0].stacks.startswith(f"cells/{result.id}/")


def test_slurm_jobs_read_the_project_from_the_results_folder(command, here, ran):
    write(here, {"p/data": "1"})
    command(*ONE, "--mpi", OPENMPI, "p", "--command=cat data", "--slurm=2", status=1)
    (stored,) = archives(here / "results")
    assert [cell.reproducer.files.entries["data"].content.path for cell in ran] == [str(stored)] * 2
    assert output_of(ran[1]) == "1"
    command(*RUN, "--resume", status=1)
    assert len(ran) == 2


def test_a_changed_or_missing_copy_is_refused(command, here, ran):
    write(here, {"p/data": "original"})
    command(*ONE, "p", "--command=true", status=1)
    (stored,) = archives(here / "results")
    stored.write_bytes(stored.read_bytes().replace(b"original", b"tampered"))
    assert "has been changed" in command("shell", MPICH, status=2)
    stored.write_bytes(b"no tar file")
    assert "is damaged" in command("shell", MPICH, status=2)
    stored.unlink()
    assert "cannot read the stored" in command("shell", MPICH, status=2)


@pytest.mark.parametrize(
    "members",
    [
        [("../a", "")],
        [("/a", "")],
        [("a", "/etc")],
        [("a", ".."), ("b", "")],
        [("a", "."), ("a/b", "")],
    ],
)
def test_a_stored_project_may_name_nothing_outside_itself(here, members):
    with tarfile.open(here / "p.tar", "w") as archive:
        for name, link in members:
            entry = tarfile.TarInfo(name)
            if link:
                entry.type, entry.linkname = tarfile.SYMTYPE, link
            archive.addfile(entry, io.BytesIO())
    with pytest.raises(ValueError, match=r"'[./]*a"):
        read_tar(here / "p.tar")


def test_shrink_says_why_it_takes_no_script(command, here, ran):
    write(here, {"go.sh": "false"})
    command(*ONE, "go.sh", status=1)
    assert "launches by itself" in command("shrink", MPICH, "-o", "small.sh", status=2)


def test_a_failure_for_want_of_an_outward_link_is_no_verdict(here):
    write(here, {"p/go.sh": "make", "deck": ""})
    (here / "p/deck").symlink_to("../deck")
    (cell,) = cells_of(here / "p/go.sh")
    failed = Diagnosis(Cause.FAILED_BEFORE_LAUNCH, status=1)
    report = explain_missing_file(Report(failed, "cat: deck: No such file or directory"), cell)
    assert report.verdict == "broken" and "deck is needed" in report.reason
    report = explain_missing_file(Report(failed, "cat: deck.2: No such file or directory"), cell)
    assert report.verdict == "nobuild" and report.warnings[0].endswith(": deck")


def test_the_action_passes_a_command_on_without_running_any_of_it(here):
    text = 'make "$(touch ran)" *\nctest'
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PROJECT_COMMAND": text,
        "PROJECT_JUNIT": "*.xml",
        "ARGS": f"--mpi {MPICH} -- last",
        "GITHUB_OUTPUT": "output",
    }
    subprocess.run([ROOT / "ci/github-step", "plan"], env=variables, check=True)
    (job,) = json.loads((here / "output").read_text().split("\n")[0][len("matrix=") :])["include"]
    wanted = [f"--mpi={MPICH}", f"--command={text}", "--junit=*.xml", "--", "last"]
    assert shlex.split(job["args"]) == wanted
    assert not (here / "ran").exists()
