"""What later commands keep and reuse. The commands are real, and the engine is a fake."""

import json
import shutil
import signal
import threading
from dataclasses import replace

import pytest

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.cell import Options
from matrix.core.model.host import GIB, Ability
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.lab import fingerprint, lab, plan
from matrix.lab.resources import likely_memory
from matrix.results.folder import ResultsFolder
from tests.builders import HOST, INSTALLATION, a_cell, a_plan
from tests.command import MPICH
from tests.unit.test_schedule import Fake

RUN = ("run", "bug.c", f"--mpi={MPICH}")
WRONG = Report(Diagnosis(Cause.EXIT_STATUS, rank=0, status=1), "the evidence")


class Scripted(Fake):
    """This engine notes each job, and answers with the next step of its script, or a pass."""

    def __init__(self):
        super().__init__(self._answer)
        self.jobs, self.script, self.installation = [], [], INSTALLATION

    def exists(self, build):
        return True

    def install(self, request):
        return self.installation

    def _answer(self, job):
        self.jobs.append(job)
        step = self.script.pop(0) if self.script else Report(Diagnosis(Cause.PASSED))
        if isinstance(step, Exception):
            raise step
        return {
            "report": step() if callable(step) else step,
            "proofs": {probe["key"]: [{"size": "2"}] for probe in job["probes"]},
            "binaries": {job["workload"]["groups"][0]["program"]["key"]: "AA=="},
        }


@pytest.fixture
def engine(here, monkeypatch):
    fake = Scripted()
    (here / "bug.c").write_text("/* bug */")
    monkeypatch.setattr(lab, "connect", lambda name: fake)
    monkeypatch.setattr(lab, "installer_for", lambda *_: fake)
    return fake


def use_the_local_engine(engine):
    engine.host = replace(HOST, engine="local", abilities=frozenset({Ability.OWN_INSTALL}))


def test_a_proof_ends_with_the_runner_the_image_or_the_kernel(command, engine, monkeypatch):
    command(*RUN)
    command(*RUN)
    monkeypatch.setattr(plan, "tools_digest", lambda: "another runner")
    command(*RUN)
    engine.installation = replace(INSTALLATION, key="another image")
    command(*RUN)
    engine.host = replace(HOST, kernel="another")
    command(*RUN)
    assert [len(job["probes"]) for job in engine.jobs] == [1, 0, 1, 1, 1]
    assert [len(job["binaries"]) for job in engine.jobs] == [0, 1, 1, 0, 1]


def test_the_local_engine_reuses_nothing_from_an_earlier_command(command, engine):
    use_the_local_engine(engine)
    for _ in range(2):
        command(*RUN, "--repeat=2", "--engine=local")
    assert [(len(j["probes"]), len(j["binaries"])) for j in engine.jobs] == [(1, 0), (0, 1)] * 2


@pytest.mark.parametrize("change", ["--memory=0.25", "--timeout=9", "--base-image=mine"])
def test_resume_runs_again_after_a_change(command, engine, change):
    command(*RUN)
    command(*RUN, "--resume")
    assert len(engine.jobs) == 1
    for _ in range(2):
        command(*RUN, "--resume", change)
    assert len(engine.jobs) == 2


def test_resume_notices_another_runner_and_another_engine(command, engine, monkeypatch):
    command(*RUN)
    monkeypatch.setattr(fingerprint, "tools_digest", lambda: "another runner")
    command(*RUN, "--resume")
    use_the_local_engine(engine)
    command(*RUN, "--resume", "--engine=local")
    assert len(engine.jobs) == 3


def test_a_result_without_a_fingerprint_is_not_taken_for_finished(command, engine, here):
    command(*RUN)
    file = here / "results/results.json"
    file.write_text(file.read_text().replace('"fingerprint"', '"unknown"'))
    command(*RUN, "--resume")
    assert len(engine.jobs) == 2


@pytest.mark.parametrize(("cause", "runs"), [(Cause.UNAVAILABLE, 2), (Cause.SKIP_STATUS, 1)])
def test_resume_tries_a_skip_again_unless_the_program_chose_it(command, engine, cause, runs):
    engine.script = [Report(Diagnosis(cause, status=77))] * 2
    command(*RUN, status=3)
    command(*RUN, "--resume", status=3)
    assert len(engine.jobs) == runs


def test_resume_adds_runs_and_drops_none(command, engine):
    engine.script = [WRONG]
    command(*RUN, "--repeat=3", status=1)
    assert "wrong 1/3" in command(*RUN, "--resume", status=1)
    assert "wrong 1/5" in command(*RUN, "--resume", "--repeat=5", status=1)
    assert len(engine.jobs) == 5


def test_an_interrupt_keeps_the_finished_runs(command, engine):
    released = threading.Event()

    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(30)
        return WRONG

    engine.script = [WRONG, WRONG, interrupt]
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        command(*RUN, "--repeat=5", "--shard=1/1", status=130)
    finally:
        released.set()
        signal.signal(signal.SIGINT, handler)
    assert "wrong 2/2 of 5" in command("report")
    assert "is unfinished" in command("merge", "results", "--results=whole", status=2)
    assert "wrong 2/5" in command("run", "--resume", status=1)
    assert command.cells()[0]["warnings"] == []


@pytest.mark.parametrize("again", ["--failed", "--resume"])
@pytest.mark.parametrize("fault", [BrokenError("no mirror"), UnavailableError("no mirror")])
def test_a_rerun_that_fails_leaves_the_evidence(command, engine, fault, again):
    engine.script = [WRONG, fault]
    command(*RUN, status=1)
    assert "broken: no mirror" in command("run", "--failed", status=3)
    (cell,) = command.cells()
    assert (cell["verdict"], cell["failed_attempt"]["reason"]) == ("wrong", "no mirror")
    assert command.log(cell) == "the evidence\n"
    assert "wrong 1/2" in command("run", again, status=1)
    (after,) = command.cells()
    assert after["failed_attempt"] is None
    assert not (command.folder / "results" / cell["failed_attempt"]["log"]).exists()


def test_failed_runs_a_deleted_source_from_its_copy(command, engine, here):
    engine.script = [WRONG]
    command(*RUN, status=1)
    (here / "bug.c").unlink()
    assert "bug runs from the copy" in command("run", "--failed", status=1)
    assert [run["verdict"] for run in command.cells()[0]["runs"]] == ["wrong", "pass"]


@pytest.mark.parametrize("second", [MPICH, "mpich-4.3.1"])
@pytest.mark.parametrize("merges", [[["a", "b"]], [["b"], ["a"], ["a"]]])
def test_merge_keeps_two_sources_of_one_name(command, engine, here, second, merges):
    engine.script = [WRONG]
    command(*RUN, "--results=a", status=1)
    (here / "bug.c").write_text("/* another */")
    command("run", "bug.c", f"--mpi={second}", "--results=b")
    for folders in merges:
        command("merge", *folders)
    shutil.rmtree(here / "a")
    cells = {cell["verdict"]: cell for cell in command.cells()}
    assert [cell["stale"] for cell in command.cells()] == [False, False]
    assert cells["wrong"]["repro"] != cells["pass"]["repro"]
    assert command.log(cells["wrong"]) == "the evidence\n"


def test_a_cell_of_two_grids_gets_the_most_that_either_asks(command, engine, here):
    grid = f'[[grid]]\nrepro = "bug.c"\nmpi = "{MPICH}"\n'
    (here / "matrix.toml").write_text(f"{grid}timeout = 7\n{grid}timeout = 9\nrepeat = 5\n")
    assert "pass 5/5" in command("run")
    assert command.cells()[0]["timeout"] == 9


def test_a_run_that_was_repeated_alone_stays_with_its_stacks(command, engine, here):
    together = threading.Barrier(2)

    def time_out():
        together.wait(30)
        return Report(Diagnosis(Cause.TIMEOUT, timeout=1), stacks="polling", load_sensitive=True)

    engine.script = [time_out, time_out]
    assert "gave `hang`" in command(*RUN, "-n1,2", "-j2")
    folder = ResultsFolder(here / "results")
    stacks = [folder.text(each.superseded[0].stacks) for each in folder.results.values()]
    assert stacks == ["polling"] * 2


def test_a_cell_reserves_its_limit_only_if_it_asked_for_much():
    def reserved(memory):
        return likely_memory(a_plan(a_cell(options=Options(memory=memory))), load=2)

    assert 12 * reserved(None) < replace(HOST, memory=8 * GIB).usable_memory
    assert (reserved(0.25), reserved(6)) == (GIB // 4, 6 * GIB)


def test_the_recorded_timeout_is_the_one_that_was_applied(command, engine):
    words = ["run", "bug.c", "--env=big-endian", "--mpi=mpich-*-debian12"]
    command(*words)
    command(*words, "--resume")
    (job,) = engine.jobs
    assert command.cells()[0]["timeout"] == job["workload"]["timeout"] > 60


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("runs", "[" * 100_000, "nested too deeply"),
        ("ranks", "9" * 5000, "5,000 digits"),
        ("timeout", "1e999", "the number '1e999'"),
        ("runs", "[]", "has no runs"),
        ("verdict", '"hang"', "none of its runs"),
        ("env", '"moon"', "unknown environment 'moon'"),
        ("build", '{"family": "x", "version": "1", "origin": {}}', "unknown MPI family 'x'"),
    ],
    ids=range(7),
)
def test_a_damaged_results_file_is_refused_with_the_cause(command, engine, field, value, cause):
    command(*RUN)
    document = {"schema": 1, "cells": [command.cells()[0] | {field: "@"}]}
    (command.folder / "results/results.json").write_text(json.dumps(document).replace('"@"', value))
    assert cause in command("report", status=2)
    assert cause in command("run", "--failed", status=2)
