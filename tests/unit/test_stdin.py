"""`--stdin` and `--launcher-args`, from the command line to the job and back from the results."""

import base64
import os
import shlex
import shutil
import subprocess
from dataclasses import replace

import pytest

from matrix.cli.main import execute
from matrix.core.model.cell import Input
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.inputs.selection import parse_selection
from matrix.lab import slurm
from matrix.lab.command_lines import launch_line
from matrix.lab.lab import Lab
from matrix.lab.rerun import cell_as_it_ran
from matrix.lab.worker import Outcome
from matrix.results.folder import ResultsFolder
from tests.builders import a_cell, a_plan
from tests.command import MPICH
from tests.unit.test_resume import Cells

RUN = ["run", "--engine=local"]
BUG = [*RUN, "bug.c", f"--mpi={MPICH}"]


def input_in(cell):
    workload = a_plan(cell).job["workload"]
    return base64.b64decode(workload["input"])


@pytest.fixture
def ran(here, monkeypatch):
    """Return the list of the cells that have run. Each fails."""
    (here / "bug.c").write_text("")
    (here / "deck.in").write_text("first")
    cells = []

    def run(lab, some):
        for cell in some:
            cells.append(cell)
            lab._record(Outcome(cell, Report(Diagnosis(Cause.COMPILE_ERROR))))
        return lab.results_of(some)

    monkeypatch.setattr(Lab, "run", run)
    monkeypatch.setattr(Lab, "install", lambda lab, cell: None)
    monkeypatch.setattr(slurm, "_slurm", Cells().slurm)
    return cells


def test_an_input_never_takes_the_place_of_a_file():
    cell = a_cell(content=b"source", input=Input("/my/deck.in", b"deck"))
    files = cell.reproducer.files.with_files({cell.stdin: b"own"})
    cell = replace(cell, reproducer=replace(cell.reproducer, files=files))
    assert input_in(cell) == b"deck"
    assert cell.reproducer.files["deck.stdin"] == b"own"
    assert launch_line(a_plan(cell).job).endswith(" < _deck.stdin")


def test_resume_runs_again_only_after_an_edit(ran, command, here):
    command(*BUG, "--stdin=deck.in", status=1)
    command(*RUN, "--resume", status=1)
    (here / "deck.in").write_text("second")
    command(*RUN, "--resume", status=1)
    assert list(map(input_in, ran)) == [b"first", b"second"]
    assert len(command.cells()) == 1


def test_two_inputs_are_two_rows_and_neither_is_stale(ran, command, here):
    (here / "other").mkdir()
    (here / "other/deck.in").write_text("other")
    command(*BUG, "--stdin=deck.in", status=1)
    command(*BUG, "--stdin=other/deck.in", status=1)
    command(*BUG, status=1)
    assert [cell["stale"] for cell in command.cells()] == [False] * 3
    assert ran[2].id == f"bug/{MPICH}/single/n2"


def test_failed_takes_todays_input_or_else_the_copy(ran, command, here):
    command(*BUG, "--stdin=deck.in", status=1)
    (here / "deck.in").write_text("second")
    folder = ResultsFolder(here / "results")
    assert input_in(cell_as_it_ran(folder.find("bug"), folder)) == b"first"
    command(*RUN, "--failed", status=1)
    (here / "deck.in").unlink()
    assert "deck.in is gone" in command(*RUN, "--failed", status=1)
    assert list(map(input_in, ran)) == [b"first", b"second", b"second"]


def test_piped_input_outlives_the_pipe(ran, command):
    command(*BUG, "--stdin=-", typed=b"\xff\0", status=1)
    command(*RUN, "--failed", status=1)
    command(*RUN, "--resume", "--timeout=9", status=1)
    assert list(map(input_in, ran)) == [b"\xff\0"] * 3


@pytest.mark.parametrize("stdin", ["deck.in", "-"])
def test_the_rerun_line_gives_the_same_cell(ran, command, here, stdin):
    options = ["--stdin", stdin, "--launcher-args", "-genv A 'b c'", "--keep", "*.dat"]
    command(*BUG, *options, typed="piped", status=1)
    line = command("show", "bug").partition("\nrerun")[2].splitlines()[0]
    words, _, copy = line.partition(" < ")
    command(*shlex.split(words)[1:], typed=(here / copy).read_text() if copy else "", status=1)
    assert ran[0] == ran[1]
    assert (ran[0].launcher_args, ran[0].keep) == (("-genv", "A", "b c"), ("*.dat",))


def test_slurm_jobs_get_the_input_and_give_it_back(ran, command, here):
    command(*BUG, "-n2,3", "--stdin=-", "--launcher-args=-l", "--slurm=2", typed="x", status=1)
    command(*RUN, "--failed", status=1)
    assert [(input_in(cell), cell.launcher_args) for cell in ran] == [(b"x", ("-l",))] * 4


def test_shards_merge_only_if_their_input_is_the_same(ran, command, here):
    words = [*BUG, "--mpi=openmpi", "--stdin=deck.in"]
    command(*words, "--shard=1/2", "--results=a", status=1)
    command(*words, "--shard=2/2", "--results=b", status=1)
    (here / "deck.in").write_text("second")
    command(*words, "--shard=2/2", "--results=c", status=1)
    assert "another grid" in command("merge", "a", "c", status=2)
    command("merge", "a", "b")
    for name in "ab":
        shutil.rmtree(here / name)
    (here / "deck.in").unlink()
    command(*RUN, "--failed", status=1)
    assert list(map(input_in, ran[3:])) == [b"first"] * 2


def test_the_keys_of_both_files(ran, command, here):
    (here / "repro.toml").write_text(
        'source = "bug.c"\nstdin = "deck.in"\nlauncher_args = "-a"\nkeep = "a"'
    )
    (here / "other.in").write_text("other")
    grid = f'[[grid]]\nrepro = "."\nmpi = "{MPICH}"\n'
    (here / "matrix.toml").write_text(
        f'{grid}{grid}stdin = "other.in"\nlauncher_args = "-b"\nkeep = "b"'
    )
    command(*RUN, status=1)
    assert [(input_in(cell), cell.launcher_args, a_plan(cell).job["keep"]) for cell in ran] == [
        (b"first", ("-a",), ["a"]),
        (b"other", ("-a", "-b"), ["a", "b"]),
    ]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--stdin=none.in", "none.in does not exist"),
        ("--stdin=.", "is not a file"),
        ("--stdin=", "takes a file"),
        ("--launcher-args='", "cannot split"),
        ("--keep=../x", "inside the working folder"),
        ("--keep=/tmp/*", "inside the working folder"),
    ],
)
def test_bad_values_are_named(ran, command, option, cause):
    assert cause in command(*BUG, option, status=2)


def test_a_reproducer_cannot_feed_itself_a_file_from_outside(ran, command, here):
    (here / "theirs").mkdir()
    (here / "theirs/bug.c").write_text("")
    (here / "theirs/repro.toml").write_text('source = "bug.c"\nstdin = "../deck.in"')
    assert "outside" in command(*RUN, "theirs", status=2)


def test_a_plan_carries_the_options_and_refuses_a_pipe(ran, command):
    words = ["plan", "--format=github", "bug.c", "--launcher-args=-l", "--keep=a"]
    assert "--launcher-args=-l --keep=a --stdin=deck.in" in command(*words, "--stdin=deck.in")
    assert "give --stdin a file" in command(*words, "--stdin=-", status=2)


@pytest.mark.parametrize(("waiting", "closed"), [(b"1\n", False), (b"", False), (b"", True)])
def test_only_waiting_input_draws_a_warning_and_it_stays(monkeypatch, capsys, waiting, closed):
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, open(writing, "wb", buffering=0) as source:
        source.write(waiting)
        if closed:
            source.close()
        monkeypatch.setattr("sys.stdin", pipe)
        execute(["list", "cells", "rma-cas64"])
        source.close()
        assert pipe.read() == waiting
    assert ("--stdin -" in capsys.readouterr().err) == bool(waiting)


def test_a_redirected_file_draws_a_warning(ran, here, monkeypatch, capsys):
    with (here / "deck.in").open() as file:
        monkeypatch.setattr("sys.stdin", file)
        execute(["list", "cells", "rma-cas64"])
    assert "--stdin -" in capsys.readouterr().err


def test_a_shells_process_substitution_counts_as_piped():
    with subprocess.Popen(["printf", "abc"], stdout=subprocess.PIPE) as process:
        asked = parse_selection([f"--stdin=/dev/fd/{process.stdout.fileno()}"]).asked
    assert (asked.stdin, asked.piped) == ("-", "YWJj")
