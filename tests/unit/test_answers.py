"""Stored answers in each report, and through `matrix.api`."""

import dataclasses
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from matrix import api
from matrix.core.model.answers import BisectAnswer, premises_of
from matrix.core.model.host import Ability
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.engines.local import LocalEngine
from matrix.investigate import shrink as shrinking
from matrix.lab.rerun import cell_as_it_ran
from matrix.lab.worker import Outcome, Worker
from matrix.reports import upstream
from matrix.reports.view import View
from matrix.results.folder import ResultsFolder, writing
from tests.builders import HOSTILE, a_bundle, a_finding
from tests.unit.test_investigations import BAD, CRASH, GOOD, OTHER, checked, drop_each_word

COMMIT = "0123456789" * 4
BUILDS = (f"--mpi={BAD}", f"--mpi={GOOD}", "--engine=local")


def run_of(cell):
    if cell.settings.get("check") == "asan" and cell.build.id == OTHER:
        return checked(cell, a_finding())
    if "check" in cell.settings:
        return checked(cell)
    is_needed = b"needed" in shrinking.source_of(cell) and "CURE" not in cell.variables
    return Report(CRASH if cell.build.id == BAD and is_needed else Diagnosis(Cause.PASSED))


@pytest.fixture(autouse=True)
def ran(here, monkeypatch):
    cells = []

    def outcomes(worker, cell):
        while True:
            cells.append(cell)
            yield Outcome(cell, run_of(cell))

    (here / "bug.c").write_text("idle\nneeded<b>\n")
    monkeypatch.setattr(Worker, "outcomes", outcomes)
    monkeypatch.setattr(shrinking, "cvise", drop_each_word)
    monkeypatch.setattr(LocalEngine, "abilities", LocalEngine.abilities | {Ability.IMAGES})
    return cells


@pytest.fixture
def investigated(command, here):
    command("versions", "bug.c", *BUILDS, status=1)
    command("shrink", BAD, "--engine=local")
    with writing(here / "results") as folder:
        cells = premises_of(folder.results.values())
        found = {"commit": COMMIT, "candidates": {COMMIT: HOSTILE}, "fixes": True, "runs": 2}
        ends = {"family": "mpich", "good": "a", "bad": "b"}
        folder.add_answer(BisectAnswer(repro="bug", cells=cells, **found, **ends))


def bug_report(name=BAD):
    folder = ResultsFolder(Path("results"))
    result = folder.find(name)
    cell = cell_as_it_ran(result, folder)
    return upstream.render(result, cell, View.of(folder), a_bundle("crash"))


def every_report(command, *words):
    forms = ("terminal", "markdown", "html")
    return [command("report", "--format", form, *words) for form in forms]


def test_every_report_shows_each_answer_until_the_source_changes(investigated, command, here):
    said = ("crashes in 4.3.1", "Shrunk from 2 lines, 2 ranks to 1 line, 1 rank", COMMIT)
    for text in [*every_report(command), command("show", BAD), bug_report()]:
        assert [each for each in said if each not in text] == []
        assert "\x1b" not in text
    (here / "bug.c").write_text("edited")
    command("run", "bug.c", f"--mpi={OTHER}", "--engine=local")
    for text in [*every_report(command), command("show", BAD)]:
        assert [each for each in said if each in text] == []


def test_the_words_of_an_answer_stay_text(investigated, command):
    _, markdown, page = every_report(command)
    assert "needed&lt;b&gt;" in page and "<script>hacked" not in page and "<img src=x" not in page
    for text in (markdown, bug_report()):
        rendered = MarkdownIt().render(text)
        assert (
            "needed&lt;b&gt;" in rendered and "<script>" not in rendered and "<img" not in rendered
        )


def test_the_report_of_the_small_program_has_the_answers_of_the_original(investigated, command):
    command("shrink", BAD, "--engine=local", "-o", "small.c")
    command("run", "small.c", *BUILDS, status=1)
    text = bug_report(f"small/{BAD}")
    assert COMMIT in text and text.count("needed<b>") == 1


def test_merge_keeps_the_answers_and_the_small_program(investigated, command, here):
    command("merge", "results", "--results=whole")
    shutil.rmtree(here / "results")
    assert all(COMMIT in text for text in every_report(command, "--results=whole"))
    whole = ResultsFolder(here / "whole")
    (small,) = (each for each in whole.answers if each.kind == "shrink")
    assert whole.content(small.source) == b"needed<b>" and whole.has(small.reproducer.archive)


def test_run_and_check_say_the_same_of_an_error_on_one_mpi(command, here):
    words = ["bug.c", f"--mpi={OTHER}", f"--mpi={GOOD}", "--set=check=asan", "--engine=local"]
    said = [command("run", *words, status=1)]
    stored = json.loads((here / "results/results.json").read_text())["answers"]
    said += [command("check", *words), *every_report(command)]
    assert all("No error of the program was found" in text for text in said)
    assert not any("is at fault" in text for text in said)
    assert json.loads((here / "results/results.json").read_text())["answers"] == stored != []


def test_the_api_runs_in_this_process_and_prints_nothing(ran, capfd):
    with api.Lab(engine="local") as lab:
        cells = lab.select("bug.c", mpi=[BAD, GOOD], ranks=3)
        failed, passed = lab.run(cells)
        assert isinstance(cells[0], api.CellSpec) and isinstance(failed, api.Cell)
        assert (failed.signature.calls, passed.signature, len(ran)) == (("MPI_Wait",), None, 2)
        assert lab.run(cells, resume=True) == [failed, passed] and len(ran) == 2
        alike, cured = (
            lab.select("bug.c", mpi=BAD, options=[f"--var={n}=1"])[0] for n in ("A", "CURE")
        )
        assert [lab.reproduces(each, like=failed) for each in (alike, cured)] == ["yes", "no"]
        assert not lab.reproduces(cured, like=failed)
        answers = [
            api.check(lab, cells),
            api.versions(lab, [failed, passed]),
            api.shrink(lab, failed),
        ]
        assert lab.answers == answers
        with pytest.raises(dataclasses.FrozenInstanceError):
            answers[0].blame = "program"
    assert api.run("bug.c", mpi=GOOD, options=["--engine=local"])[0].verdict == "pass"
    assert capfd.readouterr() == ("", "")
    assert "Shrunk from" in Path("results/grid.html").read_text()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda lab: lab.select("bug.c", options=["--nonsense"]), "No such option"),
        (lambda lab: api.versions(lab, lab.select("bug.c", ranks=[2, 3])), "only in their build"),
        (lambda lab: api.versions(lab, []), "only in their build"),
        (lambda lab: api.check(lab, []), "one reproducer"),
        (lambda lab: lab.run("bug.c"), "cells are needed"),
        (lambda lab: api.shrink(lab, lab.select("bug.c")), "not a list"),
        (lambda lab: api.bug_report(lab, "bug"), "the answer of `api.bundle`"),
        (lambda lab: lab.select(["bug.c"]), "each reproducer as an argument"),
        (lambda lab: lab.select("bug.c", options="--var A=1"), "a list of words"),
        (lambda lab: api.shrink(lab, lab.run(lab.select("bug.c", mpi=GOOD))[0]), "takes a failure"),
        (lambda lab: api.Lab(engine="podman"), "'podman' is not one of"),
        (lambda lab: api.Lab().answers, "only inside `with"),
        (lambda lab: api.run("bug.c", options=["--engine=local"]), "another run is writing"),
    ],
)
def test_bad_input_to_the_api_is_named(call, said):
    with api.Lab(engine="local") as lab, pytest.raises(api.MatrixError, match=re.escape(said)):
        call(lab)


def test_with_no_daemon_the_api_runs_nobodys_program_unasked(command, monkeypatch, ran):
    command("run", "bug.c", *BUILDS, status=1)
    ran.clear()
    monkeypatch.setattr(LocalEngine, "abilities", LocalEngine.abilities - {Ability.IMAGES})
    monkeypatch.setattr("matrix.lab.lab.connect", lambda name: LocalEngine())
    with api.Lab() as lab:
        for call in (lambda: lab.select("bug.c"), lambda: api.shrink(lab, BAD)):
            with pytest.raises(api.MatrixError, match="--engine local"):
                call()
    assert ran == []


def test_shrink_leaves_the_stored_original_as_it_was(command, here):
    (here / "case").mkdir()
    (here / "case/main.py").write_text("needed")
    (here / "case/repro.toml").write_text('source = "main.py"\nvars = { IDLE = "1" }\n')
    command("run", "case", *BUILDS, status=1)
    assert "IDLE" not in command("shrink", BAD, "--engine=local").rpartition("$")[2]
    folder = ResultsFolder(here / "results")
    assert cell_as_it_ran(folder.find(BAD), folder).variables == {"IDLE": "1"}


def test_a_program_that_could_not_be_shrunk_is_not_called_so(command, here):
    (here / "bug.c").write_text("needed")
    command("run", "bug.c", *BUILDS, "-n1", status=1)
    command("shrink", BAD, "--engine=local")
    assert "No smaller program was found than its 1 line, 1 rank." in command("report")


def test_the_line_that_shrink_prints_runs_the_stored_program(command, ran):
    command("run", "bug.c", *BUILDS, status=1)
    line = command("shrink", BAD, "--engine=local").rpartition("$ mpi-matrix")[2].splitlines()[0]
    command(*shlex.split(line), "--engine=local", status=1)
    assert shrinking.source_of(ran[-1]) == b"needed<b>"
    assert not any(cell["stale"] for cell in command.cells())


def test_show_has_no_empty_heading_for_an_answer_that_the_grid_shows(command, here):
    command("run", "bug.c", *BUILDS, status=1)
    with writing(here / "results") as folder:
        cells = premises_of([folder.find(GOOD)])
        folder.add_answer(api.CompareAnswer(repro="bug", cells=cells, groups=(), certain=True))
    assert "--- answers" not in command("show", GOOD)
