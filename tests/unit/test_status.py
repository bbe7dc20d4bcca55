"""Each way in which a grid could be green over a failure, or over nothing. The engine is a fake."""

import json
import shutil
import tomllib
from dataclasses import replace
from functools import partial

import click
import junitparser
import pytest

from matrix import api
from matrix.core.errors import BrokenError, HostLacksError, UnavailableError
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Movement
from matrix.core.protocol.messages import Report, SuiteTestReport
from matrix.lab import lab, resources, worker
from matrix.lab.plan import plan_cell
from matrix.results.rates import has_clearly_risen
from tests.builders import HOST, a_cell
from tests.command import MPICH, OPENMPI
from tests.scripted import ScriptedLab
from tests.unit import test_reruns
from tests.unit.test_history import CRASH
from tests.unit.test_reruns import RUN, WRONG

engine = test_reruns.engine
PASS, SKIP = Report(Diagnosis(Cause.PASSED)), Report(Diagnosis(Cause.SKIP_STATUS, status=77))
SLOW = Diagnosis(Cause.TIMEOUT, timeout=5, progress=Movement.MOVING)
BOTH = (*RUN, f"--mpi={OPENMPI}", "-j1")
CELL = f"bug/{MPICH}/single/n2"


def expect(here, *entries):
    text = "".join(f'[[expect]]\nreason = "known"\n{entry}\n' for entry in entries)
    (here / "matrix.toml").write_text(text)


def a_suite(others=(), **verdicts):
    causes = {"pass": Cause.PASSED, "wrong": Cause.TEST_FAILED, "crash": Cause.SIGNAL}
    tests = [SuiteTestReport(f"m.{n}", Diagnosis(causes[v], n)) for n, v in verdicts.items()]
    failed = (replace(t.diagnosis, test=t.name) for t in tests if t.diagnosis.verdict.is_failure)
    return Report(next(failed, PASS.diagnosis), tests=tuple(tests), others=tuple(others))


def junit(command, *words):
    found = junitparser.JUnitXml.fromstring(command("report", "--format=junit", *words).encode())
    return found.failures, found.errors


def test_a_known_failure_hides_no_other_kind_among_repeats(command, engine, here):
    expect(here, 'verdict = "wrong"')
    engine.script = [WRONG, WRONG, CRASH, WRONG]
    assert "crash 1/4, wrong 3/4!" in command(*RUN, "--repeat=4", status=1)
    for form in ("terminal", "markdown", "junit", "annotations", "html"):
        said = command("report", f"--format={form}", "--exit-code", status=1)
        assert "SIGSEGV" in said and "wrong 3/4" in said
    assert all(log in command("show", "bug") for log in ("it died", "the evidence"))


def test_a_folder_of_an_earlier_release_gives_up_its_hidden_failure(command, engine, here):
    expect(here, 'verdict = ["wrong", "crash"]')
    engine.script = [WRONG, WRONG, CRASH]
    command(*RUN, "--repeat=3")
    file = here / "results/results.json"
    file.write_text(
        file.read_text().replace('"allowed": ["wrong", "crash"]', '"allowed": ["wrong"]')
    )
    assert "crash 1/3" in command("report", "--exit-code", status=1)


def test_a_broken_run_after_a_known_failure_is_not_green(command, engine, here):
    expect(here, 'verdict = "wrong"')
    engine.script = [WRONG, BrokenError("no disk")]
    assert "no disk" in command(*RUN, "--repeat=3", status=3)


@pytest.mark.parametrize(
    ("entry", "report", "status"),
    [
        ('verdict = "wrong"', a_suite(a="wrong", b="wrong"), 0),
        ('verdict = "wrong"', a_suite(a="wrong", b="crash"), 1),
        ('verdict = "wrong"\ntest = "m.a"', a_suite(a="wrong", b="pass"), 0),
        ('verdict = "wrong"\ntest = "a"', a_suite(a="wrong", b="pass"), 0),
        ('verdict = "wrong"\ntest = "a"', a_suite(a="wrong", b="wrong"), 1),
        ('verdict = "wrong"\ntest = "a"', a_suite(a="crash"), 1),
        ('verdict = "wrong"\ntest = "a"', a_suite(a="pass"), 1),
        ('verdict = ["wrong", "pass"]\ntest = "a"', a_suite(a="pass"), 0),
        ('verdict = "wrong"\ntest = "a"', WRONG, 1),
        ('verdict = "wrong"\ntest = "a"', a_suite([WRONG.diagnosis], a="wrong"), 1),
        ('verdict = "wrong"', a_suite([Diagnosis(Cause.SETUP, "cut off")], a="wrong"), 3),
        ('verdict = "wrong"\ntest = ["a", ""]', a_suite([WRONG.diagnosis], a="wrong"), 0),
        ('verdict = "wrong"\ntest = ""', a_suite([WRONG.diagnosis], a="wrong"), 1),
        ('verdict = "wrong"\nrepro = "bug"', WRONG, 0),
        ('verdict = "wrong"\nrepro = "./bug.c"', WRONG, 0),
        ('verdict = "wrong"\nrepro = "other"', WRONG, 1),
        (f'verdict = "wrong"\ncell = "{CELL}0"', WRONG, 1),
        ('verdict = "wrong"\nmpi = "openmpi"', WRONG, 1),
    ],
)
def test_an_expectation_covers_only_what_it_names(command, engine, here, entry, report, status):
    expect(here, entry)
    engine.script = [report]
    command(*RUN, status=status)
    assert any(junit(command)) == bool(status)
    assert ("::error" in command("report", "--format=annotations")) == bool(status)
    assert [cell.as_expected for cell in api.load()] == [not status]


def test_the_printed_entries_accept_todays_failures_and_nothing_else(command, engine, here):
    today = [a_suite(a="wrong", b="pass"), CRASH, PASS]
    engine.script = [today[0], *today]
    command(*BOTH, "--repeat=2", status=1)
    entries = command("report", "--format=expect")
    found = [(e.get("test"), e["verdict"]) for e in tomllib.loads(entries)["expect"]]
    assert sorted(found, key=str) == [("m.a", "wrong"), (None, ["crash", "pass"])]
    (here / "matrix.toml").write_text(entries)
    command("run", "--resume")
    assert command("report", "--format=expect") == ""
    for number, script in enumerate([[a_suite(a="wrong", b="wrong")], [today[0], WRONG]]):
        engine.script = script
        command(*BOTH, f"--results=r{number}", status=1)
    (here / "matrix.toml").write_text("")
    command("run", "--resume", status=1)


@pytest.mark.parametrize(
    ("written", "status"),
    [
        ("Sums::adds", 0),
        ("adds", 0),
        ("adds[0.5]", 0),
        ("t.py::Sums::adds[0.5]", 0),
        ("adds[1]", 1),
    ],
)
def test_a_test_is_named_as_pytest_would_take_it(command, engine, here, written, status):
    failure = Diagnosis(Cause.TEST_FAILED, test="Sums::adds[0.5]")
    engine.script = [Report(failure, tests=(SuiteTestReport(failure.test, failure),))]
    expect(here, f'verdict = "wrong"\ntest = "{written}"')
    command(*RUN, status=status)


def test_a_new_failure_leads_and_is_not_called_known(command, engine, here):
    expect(here, 'verdict = "wrong"\ntest = "a"')
    engine.script = [a_suite(a="wrong", b="crash")]
    said = command(*RUN, status=1)
    assert "\ncrash, which was not expected: m.b: " in said and "known" not in said


def test_printed_entries_follow_the_file_and_not_its_name(command, engine, here):
    (here / "sub").mkdir()
    (here / "sub/bug.c").write_text("/* another */")
    (here / "matrix.toml").write_text("")
    engine.script = [WRONG] * 5
    command(*RUN, status=1)
    (here / "matrix.toml").write_text(command("report", "--format=expect"))
    command("run", "sub/bug.c", RUN[2], "--results=other", status=1)
    assert "1 unexpected" in command(*RUN, "sub/bug.c", "--results=both", status=1)


def test_failed_runs_a_failure_whose_entry_was_taken_out(command, engine, here):
    expect(here, 'verdict = "wrong"')
    engine.script = [WRONG, WRONG]
    command(*RUN)
    assert "No cell" in command("run", "--failed")
    expect(here)
    assert "wrong 2/2!" in command("run", "--failed", status=1)


def test_a_run_alone_excuses_a_limit_and_nothing_else(command, engine, monkeypatch):
    monkeypatch.setattr(resources, "Reservation", partial(resources.Reservation, shared=True))
    engine.script = [Report(SLOW, load_sensitive=True)]
    command(*RUN)
    assert "beside other cells it gave hang~" in command(*RUN)
    engine.script = [replace(CRASH, others=(SLOW,), load_sensitive=True)]
    assert "crash 1/2" in command(*RUN, "--results=other", status=1)


def test_an_unaltered_trial_that_fails_counts_and_an_altered_one_does_not(tmp_path):
    scripted, cell = ScriptedLab(tmp_path), a_cell()
    scripted.run([cell])
    scripted.script = lambda _: CRASH
    scripted.trials([replace(a_cell(content=b"smaller"), repeat=2)])
    assert scripted.results_of([cell])[0].rate == "pass"
    scripted.trials([replace(cell, repeat=3)])
    assert scripted.results_of([cell])[0].rate == "crash 1/2"


def test_a_broken_retry_is_red_for_every_reader(command, engine, here):
    command(*RUN, "--shard=1/1")
    shutil.copytree(here / "results", here / "old")
    engine.script = [BrokenError("node1 is gone")]
    command(*RUN, "--shard=1/1", status=3)
    assert junit(command) == (0, 1)
    assert "node1 is gone" in command("report", "--format=annotations")
    assert "1 no longer judged" in command("diff", "old", "results", status=3)
    assert "all as expected" not in command("merge", "results", "--results=whole")
    command("run", "--failed")
    command("diff", "old", "results")


@pytest.fixture
def interrupted(command, monkeypatch):
    def stop(*_):
        raise click.Abort  # a worker passes this on, and the command ends as after Ctrl-C

    def run(*words):
        with monkeypatch.context() as patch:
            patch.setattr(lab.Lab, "_record", stop)
            command(*words, status=130)

    return run


def test_cells_that_never_ran_are_a_gap_which_failed_fills(command, engine, interrupted):
    command(*BOTH, "--results=old")
    interrupted(*BOTH)
    assert junit(command) == (0, 2)
    assert "2 no longer judged" in command("diff", "old", "results", status=3)
    assert "2 cells: 2 pass" in command("run", "--failed")


def test_a_stale_pass_is_not_green_until_it_has_run_again(command, engine, here):
    command(*BOTH)
    (here / "bug.c").write_text("/* edited */")
    command(*RUN)
    assert "1 stale" in command("report", "--exit-code", status=3)
    assert "1 cell: 1 pass" in command("run", "--failed")
    command("report", "--exit-code")


def test_failed_passes_once_the_source_is_mended_and_then_renews_the_rest(command, engine, here):
    engine.script = [CRASH]
    command(*BOTH, status=1)
    (here / "bug.c").write_text("/* mended */")
    assert "1 cell: 1 pass" in command("run", "--failed")
    command("report", "--exit-code", status=3)
    assert "1 cell: 1 pass" in command("run", "--failed")
    command("report", "--exit-code")


@pytest.mark.parametrize(
    ("words", "error", "status"),
    [
        ([f"--mpi={MPICH}", f"--mpi={OPENMPI}"], HostLacksError, 3),
        ([f"--mpi={MPICH}", "--mpi=openmpi-5.0.1?"], HostLacksError, 0),
        ([f"--mpi={MPICH}", f"--mpi={OPENMPI}"], UnavailableError, 0),
        ([f"--mpi={MPICH}", "--env=single,two-node"], UnavailableError, 3),
        ([f"--mpi={MPICH}", "-n2,3"], HostLacksError, 0),
        ([f"--mpi={MPICH}", "-n2,3", "--strict"], HostLacksError, 3),
    ],
)
def test_what_was_named_must_run_and_shards_mean_the_same(
    command, engine, monkeypatch, words, error, status
):
    def plan(cell, *rest):
        if (cell.build.id, cell.environment, cell.ranks) != (MPICH, "single", 2):
            raise error("it lacks that")
        return plan_cell(cell, *rest)

    monkeypatch.setattr(worker, "plan_cell", plan)
    command("run", "bug.c", *words, status=status)
    command("report", "--exit-code", status=status)
    for index in "12":
        command.run(["run", "bug.c", *words, f"--shard={index}/2", f"--results={index}"], {}, "")
    command("merge", "1", "2", "--results=whole")
    command("report", "--exit-code", "--results=whole", status=status)


def shards(command, *words, second=(), statuses=(0, 0)):
    command(*BOTH, *words, "--shard=1/2", "--results=one", status=statuses[0])
    command(*BOTH, *words, *second, "--shard=2/2", "--results=two", status=statuses[1])


def test_shards_that_all_skip_make_a_red_whole(command, engine):
    engine.script = [SKIP, SKIP]
    shards(command)
    command("merge", "one", "two")
    command("report", "--exit-code", status=3)
    assert junit(command) == (0, 1)


@pytest.mark.parametrize(
    "option",
    [
        "--memory=1",
        f"--compare={MPICH}",
        "--tolerance=0.1",
        "--ignore=x",
        "--base-image=mine",
        "--strict",
    ],
)
def test_merge_refuses_shards_whose_options_differ(command, engine, option):
    shards(command, second=[option])
    assert "another grid" in command("merge", "one", "two", status=2)


def test_merge_refuses_other_expectations_or_platforms_but_not_other_kept_files(
    command, engine, here
):
    shards(command, second=["--keep=*.dat"])
    command("merge", "one", "two")
    engine.host = replace(HOST, platform="linux/arm64")
    command(*BOTH, "--shard=2/2", "--results=arm")
    command("merge", "one", "arm", status=2)
    engine.host = HOST
    expect(here, 'verdict = ["wrong", "pass"]')
    command(*BOTH, "--shard=2/2", "--results=two")
    command("merge", "one", "two", status=2)


def test_a_cancelled_shard_does_not_pass_for_its_last_run(command, engine, here, interrupted):
    shards(command)
    (here / "bug.c").write_text("/* it now crashes */")
    interrupted(*BOTH, "--shard=1/2", "--results=one")
    interrupted(*BOTH, "--shard=2/2", "--results=two")
    assert "is unfinished" in command("merge", "one", "two", status=2)
    assert "2 unfinished" in command("merge", "one", "two", "--partial")
    command("report", "--exit-code", status=3)


@pytest.mark.parametrize("retry", [("run", "--failed"), (*BOTH, "--failed"), ("run", "--resume")])
def test_a_retried_shard_stays_that_shard(command, engine, retry):
    engine.script = [BrokenError("no disk")]
    shards(command, statuses=(3, 0))
    command(*retry, "--results=one")
    assert "missing: shard 2/2" in command("merge", "one", status=2)
    assert "2 cells: 2 pass; all as expected" in command("merge", "one", "two")


def test_a_shard_that_was_retried_after_an_edit_needs_the_others_to_follow(command, engine, here):
    engine.script = [CRASH, CRASH]
    shards(command, statuses=(1, 1))
    (here / "bug.c").write_text("/* mended */")
    command("run", "--failed", "--results=one")
    assert "ran with another source of bug" in command("merge", "one", "two", status=2)
    command("run", "--failed", "--results=two")
    assert "all as expected" in command("merge", "one", "two")


def test_a_lost_shard_leaves_a_marked_gap_which_failed_fills(command, engine, here):
    shards(command)
    (here / "two/results.json").write_text("{")
    command("merge", "one", "two", status=2)
    command("merge", "one", "two", "--partial")
    for form in ("terminal", "markdown", "junit", "annotations", "html"):
        assert "shard 2/2 is missing" in command(
            "report", f"--format={form}", "--exit-code", status=3
        )
    command("run", "--failed")
    assert "2 cells: 2 pass" in command("report", "--exit-code")


def test_a_kept_file_that_an_artifact_dropped_is_a_warning(command, engine, here):
    engine.script = [PASS.with_kept({"out/.done": b"", "out/a": b"1"})]
    command(*RUN, "--keep=out", "--shard=1/1", "--results=one")
    next(here.rglob(".done")).unlink()
    assert "lost before the merge: out/.done" in command("merge", "one")
    assert [len(run["kept"]) for cell in command.cells() for run in cell["runs"]] == [1]


def test_moved_results_never_take_another_file(command, engine, here, monkeypatch):
    (here / "in.txt").write_text("1")
    engine.script = [CRASH]
    command(*RUN, "--stdin=in.txt", status=1)
    other = here / "b"
    other.mkdir()
    shutil.move(here / "results", other)
    (other / "bug.c").write_text("/* unrelated */")
    (other / "in.txt").write_text("2")
    moved = replace(command, folder=other)
    for rate in ("crash 1/2", "crash 1/3"):
        said = moved("run", "--failed", status=1)
        assert "is not the file that failed" in said and rate in said
    assert "is not the file that ran" in moved("run", "--resume", status=2)
    (other / "bug.c").write_text("/* bug */")
    assert "in.txt is not the file that ran" in moved("run", "--resume", status=2)
    assert str(here) not in json.dumps(moved.cells())


def test_diff_sees_a_rate_that_has_clearly_risen(command, engine):
    for name, failures in {"old": 1, "luck": 3, "new": 10}.items():
        engine.script = [CRASH] * failures
        command(*RUN, "--repeat=12", f"--results={name}", status=1)
    assert "1 unchanged" in command("diff", "old", "luck")
    assert "newly failing" in command("diff", "old", "new", status=1)
    assert not has_clearly_risen((10, 12), (1, 12))


def test_diff_sees_a_rare_crash_become_the_rule(command, engine):
    for name, crashes in {"old": 1, "new": 10}.items():
        engine.script = [CRASH] * crashes + [WRONG] * (12 - crashes)
        command(*RUN, "--repeat=12", f"--results={name}", status=1)
    command("diff", "old", "new", status=1)
    command("diff", "new", "old")


def test_a_fault_beside_a_known_failure_ends_with_a_sound_run(command, engine, here):
    expect(here, 'verdict = "wrong"')
    engine.script = [a_suite([Diagnosis(Cause.SETUP, "cut off")], a="wrong"), a_suite(a="wrong")]
    command(*RUN, status=3)
    assert "(wrong 2/2)" in command("run", "--resume")


def test_a_reference_that_fails_in_another_shard_fails_in_the_whole(command, engine):
    words = (*RUN[:2], f"--mpi={OPENMPI}", f"--compare={MPICH}")
    command(*words, "--shard=1/2", "--results=one")
    engine.script = [PASS, CRASH]
    command(*words, "--shard=2/2", "--results=two", status=3)
    command("merge", "one", "two")
    assert "crash 1/2!" in command("report", "--exit-code", status=1)
    assert "it died" in command("show", MPICH)


@pytest.mark.parametrize(
    "later", [RUN, ("check", *RUN[1:], "--set=check=mpi"), ("versions", *RUN[1:])]
)
def test_a_later_command_leaves_a_shard_and_a_gap_as_they_are(command, engine, later):
    shards(command)
    command("merge", "one", "--partial")
    for folder in ("one", "results"):
        command.run([*later, f"--results={folder}"], {}, "")
    assert "missing: shard 2/2" in command("merge", "one", "--results=whole", status=2)
    assert "shard 2/2 is missing" in command("report", "--exit-code", status=3)
    command(*BOTH, "--failed")
    assert "is missing" not in command("report")


def test_a_gap_is_filled_from_where_the_artifact_was_merged(command, engine, here):
    shards(command)
    (here / "parts").mkdir()
    shutil.move("one", "parts")
    command("merge", "parts/one", "--partial")
    assert "1 cell: 1 pass" in command("run", "--failed")
    command("report", "--exit-code")


def test_only_a_retry_with_other_terms_sets_a_shard_apart(command, engine):
    engine.script = [BrokenError("no disk")] * 2
    shards(command, statuses=(3, 3))
    command("run", "--failed", "--repeat=3", "--results=one")
    command("merge", "one", "two")
    command("run", "--failed", "--timeout=9", "--results=two")
    assert "two was retried with other limits" in command("merge", "one", "two", status=2)
