"""Which cells `run` runs, here and as Slurm jobs. No rank starts: each cell is simply recorded."""

import contextlib
import shlex
import subprocess

import pytest

from matrix.cli.main import execute
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.lab import slurm
from matrix.lab.lab import Lab
from matrix.lab.worker import Outcome
from matrix.results.folder import ResultsFolder
from tests.command import MPICH

BUILD = '[build.fix]\ninstall = "mpi"\n'
GRID = f'[[grid]]\nrepro = "other.c"\nmpi = "{MPICH}"\n'
FIXED = "bug/mpich-4.2.0-fix/single/n2"
OTHER = f"other/{MPICH}/single/n2"


class Cells:
    """This stands in for the workers, and for a Slurm that runs each job as it is submitted."""

    def __init__(self):
        self.ran, self.jobs = [], []
        self.interrupt = False
        self.after_job = lambda folder: None

    def run(self, lab, cells):
        if self.interrupt:
            self.interrupt = False
            raise KeyboardInterrupt
        for cell in cells:
            self.ran.append(cell.id)
            passed = Report(Diagnosis(Cause.PASSED))
            while lab._record(Outcome(cell, passed)):
                pass
        return lab.results_of(cells)

    def slurm(self, program, *words):
        if program == "sbatch":
            flags = dict(word.split("=", 1) for word in words if "=" in word)
            for index in flags["--array"].split(","):
                script = shlex.split(flags["--wrap"].replace("$SLURM_ARRAY_TASK_ID", index))
                self.jobs.append(script[script.index("matrix") + 1 :])
                execute(self.jobs[-1])
                self.after_job(self.jobs[-1][-2].removeprefix("--results="))
        return subprocess.CompletedProcess([], 0, "7" if program == "sbatch" else "", "")


@pytest.fixture
def cells(here, monkeypatch):
    for name in ("bug.c", "other.c", "elsewhere/bug.c", "mpi/bin/mpicc", "mpi/bin/mpiexec"):
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(f"/* {name} */")
    (here / "mpi/include").mkdir()
    (here / "mpi/include/mpi.h").write_text('#define MPICH_VERSION "4.2.0"\n')
    fake = Cells()
    monkeypatch.setenv("MPI_MATRIX_CACHE", str(here / "cache"))
    monkeypatch.setattr(Lab, "run", lambda lab, some: fake.run(lab, some))
    monkeypatch.setattr(Lab, "install", lambda lab, cell: None)
    monkeypatch.setattr(slurm, "_slurm", fake.slurm)
    return fake


def run(line):
    return execute(["run", "--engine=local", *shlex.split(line)])


def verdicts(here):
    return {name: each.verdict for name, each in ResultsFolder(here / "results").results.items()}


@pytest.mark.parametrize("text", [BUILD, BUILD + GRID])
def test_the_hint_goes_on_with_what_was_interrupted(cells, here, capsys, text):
    (here / "my.toml").write_text(text)
    hint = "mpi-matrix run bug.c --grid my.toml --mpi fix --engine local"
    for _ in range(2):
        cells.interrupt = True
        assert execute(shlex.split(hint)[1:]) == 130
        hint = capsys.readouterr().err.partition("go on with: ")[2].splitlines()[0]
    assert execute(shlex.split(hint)[1:]) == 0
    assert cells.ran == [FIXED]


def test_resume_takes_the_files_grids_after_a_run_that_ended(cells, here):
    (here / "my.toml").write_text(BUILD + GRID)
    assert run("bug.c --grid my.toml --mpi fix") == run("--resume --grid my.toml") == 0
    assert cells.ran == [FIXED, OTHER]


@pytest.mark.parametrize("first", ["bug.c --grid first.toml --mpi fix", "--grid my.toml"])
def test_resume_takes_the_grids_of_another_file_or_an_edited_one(cells, here, first):
    (here / "first.toml").write_text(BUILD)
    (here / "my.toml").write_text(BUILD + GRID.replace("other.c", "bug.c"))
    cells.interrupt = True
    assert run(first) == 130
    (here / "my.toml").write_text(BUILD + GRID)
    assert run("--resume --grid my.toml") == 0
    assert cells.ran == [OTHER]


@pytest.mark.parametrize("text", [BUILD, BUILD + GRID])
def test_a_job_runs_the_selection_and_not_the_files_grids(cells, here, text):
    (here / "my.toml").write_text(text)
    assert run("bug.c --grid my.toml --mpi fix --slurm 2") == 0
    assert verdicts(here) == {FIXED: "pass"}


def test_a_job_keeps_the_name_that_sets_a_reproducer_apart(cells, here):
    assert run(f"elsewhere/bug.c --mpi {MPICH}") == run(f"bug.c --mpi {MPICH} --slurm 1") == 0
    assert list(verdicts(here).values()) == ["pass", "pass"]
    assert cells.ran[1].startswith("bug-")


def test_a_job_is_told_how_to_run(cells):
    flags = ["--base-image=debian:12", "--image-cache=me/mpi", "--jobs=3", "--verbose"]
    assert run(f"bug.c --mpi {MPICH} --slurm 1 {shlex.join(flags)}") == 0
    assert {"--engine=local", *flags} <= set(cells.jobs[0])


def test_a_damaged_job_folder_is_kept_and_costs_no_other_jobs_results(cells, here):
    def damage_the_first(folder):
        if folder.endswith("/1"):
            (here / folder / "results.json").write_text("{")

    cells.after_job = damage_the_first
    assert run("bug.c --slurm 2") == 3
    assert sorted(verdicts(here).values()) == ["broken", "pass"]
    assert [path.name for path in here.glob("results/slurm/*/*/")] == ["1"]


def test_resume_takes_in_what_a_job_finished_after_its_driver_had_gone(cells, here):
    def kill_the_driver(folder):
        raise SystemExit

    cells.after_job = kill_the_driver
    with contextlib.suppress(SystemExit):
        run(f"other.c --mpi {MPICH} --slurm 1")
    assert verdicts(here) == {}
    assert run("--resume") == 0
    assert verdicts(here) == {OTHER: "pass"}
    assert cells.ran == [OTHER]


def test_a_job_on_another_cluster_is_asked_for_there(cells, command, monkeypatch):
    asked = []

    def with_a_banner(program, *words):
        asked.append((program, *words))
        done = cells.slurm(program, *words)
        done.stdout = "Welcome!\n7;far\n" if program == "sbatch" else "CLUSTER: far\n"
        return done

    monkeypatch.setattr(slurm, "_slurm", with_a_banner)
    command("run", "bug.c", "--engine=local", "--slurm=1", "--sbatch=-M far")
    assert {"squeue", "--clusters=far", "--jobs=7"} <= set(asked[-1])


def test_a_job_goes_on_from_the_stored_runs(cells, here):
    assert run(f"other.c --mpi {MPICH} --repeat 2") == 0
    (here / f"results/cells/{OTHER}/run-2.log").write_text("an earlier run")
    assert run("--resume --repeat 3 --slurm 1") == 0
    folder = ResultsFolder(here / "results")
    logs = [folder.text(each.log) for each in folder.results[OTHER].runs]
    assert logs == ["\n", "an earlier run", "\n"]


def test_a_lost_job_leaves_the_stored_runs(cells, here):
    assert run(f"other.c --mpi {MPICH}") == 0
    cells.after_job = lambda folder: (here / folder / "results.json").unlink()
    assert run(f"other.c --mpi {MPICH} --slurm 1") == 3
    result = ResultsFolder(here / "results").results[OTHER]
    assert (result.verdict, result.failed_attempt.verdict) == ("pass", "broken")


def test_resume_notices_an_archive_or_a_variable_of_this_machine(cells, here, monkeypatch):
    (here / "my.toml").write_text(BUILD)
    line = f"bug.c --grid my.toml --mpi fix --cflags={here}/libfoo.a --resume"
    (here / "libfoo.a").write_text("old")
    assert run(line) == run(line) == 0
    (here / "libfoo.a").write_text("mended")
    assert run(line) == 0
    monkeypatch.setenv("LD_LIBRARY_PATH", "/another/mpi")
    assert run(line) == 0
    assert len(cells.ran) == 3
