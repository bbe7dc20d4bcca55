"""What a rerun keeps of a cell's earlier runs. The commands are real, and the engine is a fake."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from matrix.core.errors import BrokenError
from matrix.core.model.result import LaunchResult
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Verdict
from matrix.core.protocol.messages import Report
from matrix.lab import fingerprint, slurm
from matrix.results import merge
from matrix.results.checks import worth_checking
from matrix.results.folder import ResultsFolder
from tests.builders import a_result, a_suite
from tests.command import MPICH, OPENMPI
from tests.unit import test_reruns
from tests.unit.test_reruns import RUN, WRONG
from tests.unit.test_resume import Cells

engine = test_reruns.engine
CRASH = Report(Diagnosis(Cause.SIGNAL, rank=1, signal="SIGSEGV"), "it died", stacks="its stack")


def only_result(path="results"):
    folder = ResultsFolder(Path(path))
    (result,) = folder.results.values()
    stored = {str(f.relative_to(path)) for f in folder.path.glob("cells/**/*") if f.is_file()}
    assert stored == set(result.files)
    return result


def logs(path="results"):
    folder = ResultsFolder(Path(path))
    return [folder.text(run.log).strip() for run in only_result(path).runs]


@pytest.mark.parametrize(
    "again",
    [RUN, ("run", "--failed"), (*RUN, "--keep=*.dat"), (*RUN, "--timeout=60", "--memory=4")],
)
def test_with_nothing_changed_a_failure_stays_in_the_rate_and_the_status(command, engine, again):
    engine.script = [CRASH]
    command(*RUN, status=1)
    assert "crash 1/2" in command(*again, status=1)
    said = command(*again, status=1)
    assert "crash 1/3" in said
    assert "from an earlier command" in said
    assert "--repeat" not in said
    assert logs() == ["it died", "", ""]


def test_passes_count_too_and_resume_adds_only_what_is_missing(command, engine):
    command(*RUN, "--repeat=2")
    engine.script = [WRONG]
    assert "wrong 1/4" in command(*RUN, "--repeat=2", status=1)
    assert "wrong 1/4" in command("run", "--resume", status=1)
    assert "wrong 1/5" in command("run", "--resume", "--repeat=5", status=1)
    assert logs() == ["", "", "the evidence", "", ""]


def test_the_programs_own_skips_count_only_beside_a_verdict(command, engine):
    skip = Report(Diagnosis(Cause.SKIP_STATUS, status=77))
    engine.script = [skip, CRASH, skip, skip]
    for status in (3, 1, 1, 1):
        command(*RUN, status=status)
    assert only_result().rate == "crash 1/3"


def test_a_broken_run_among_the_new_ones_is_made_again(command, engine):
    command(*RUN, "--repeat=3")
    engine.script = [Report(Diagnosis(Cause.PASSED)), BrokenError("no disk")]
    command(*RUN, "--repeat=2", status=3)
    assert "pass 5/5" in command("run", "--resume")


@pytest.mark.parametrize("changed", ["source", "limits", "set-up"])
def test_after_a_change_the_new_runs_decide_and_the_failure_is_shown(
    command, engine, here, monkeypatch, changed
):
    engine.script = [CRASH]
    command(*RUN, "--repeat=2", status=1)
    if changed == "source":
        (here / "bug.c").write_text("/* mended */")
    if changed == "set-up":
        monkeypatch.setattr(fingerprint, "tools_digest", lambda: "another runner")
    note = f"before a change to the {changed} it gave crash 1/2"
    for _ in range(2):
        assert note in command(*RUN, *["--timeout=9"] * (changed == "limits"))
    assert only_result().rate == "pass 2/2"
    assert note in command("report", "--format=markdown")
    for text in (command("show", "bug"), (here / "results/grid.html").read_text()):
        assert all(each in text for each in (note, "it died", "its stack"))


def test_a_failure_outlives_later_edits_and_its_deleted_log(command, engine, here):
    engine.script = [CRASH, WRONG, WRONG]
    for number, status in enumerate([1, 1, 1, 0]):
        (here / "bug.c").write_text(f"/* {number} */")
        command(*RUN, status=status)
        if number == 2:
            (here / "results" / only_result().runs[0].log).unlink()
    assert [each.run.verdict for each in only_result().earlier_failures] == ["crash", "wrong"]


def test_a_new_comparison_does_not_clear_a_crash(command, engine):
    engine.script = [CRASH]
    command(*RUN, status=1)
    assert "crash 1/2" in command(*RUN, "--tolerance=0.1", status=1)


def test_old_runs_go_but_never_the_last_of_a_failure(command, engine, monkeypatch):
    monkeypatch.setattr(merge, "_MOST_EARLIER_RUNS", 2)
    engine.script = [CRASH]
    for _ in range(7):
        command(*RUN, status=1)
    assert logs() == ["it died", "", "", ""]


def test_merging_adds_each_run_once(command, engine, here):
    engine.script = [CRASH]
    command(*RUN, "--results=a", status=1)
    shutil.copytree(here / "a", here / "copy")
    command(*RUN, "--results=b")
    command(*RUN, "--results=a", status=1)
    for part in ("copy", "b", "b", "a", "copy"):
        command("merge", part)
    assert sorted(logs()) == ["", "", "it died"]
    command(*RUN, "--results=b", "--timeout=9")
    assert "before a change to the limits it gave crash 1/3" in command("merge", "b")
    command("merge", "results", "--results=whole")
    assert only_result("whole").verdict is Verdict.PASS
    assert "it died" in command("show", "bug", "--results=whole")


def test_a_slurm_job_adds_to_the_earlier_runs(command, engine, monkeypatch):
    monkeypatch.setattr(slurm, "_slurm", Cells().slurm)
    engine.script = [CRASH]
    for rate in ("crash!", "crash 1/2"):
        assert rate in command(*RUN, "--slurm=1", status=1)
    assert "crash 1/3" in command("run", "--resume", "--repeat=3", "--slurm=1", status=1)
    assert logs() == ["it died", "", ""]


def a_script(mpi, *verdicts):
    result = a_result("crash", mpi)
    launches = tuple(LaunchResult("mpiexec ./a", Verdict(each)) for each in verdicts)
    return replace(result, runs=(replace(result.runs[0], launches=launches),))


@pytest.mark.parametrize(
    ("one", "other", "is_alike"),
    [
        (("crash", "pass"), ("pass", "crash"), False),
        (("crash", "crash"), ("pass", "crash"), True),
    ],
)
def test_mpis_fail_alike_only_in_the_same_test_or_launch(one, other, is_alike):
    rows = {OPENMPI: one, MPICH: other}
    suites = [a_suite(mpi, dict(zip("ab", row, strict=True))) for mpi, row in rows.items()]
    scripts = [a_script(mpi, *row) for mpi, row in rows.items()]
    assert [bool(worth_checking(each)[1]) for each in (suites, scripts)] == [is_alike] * 2
