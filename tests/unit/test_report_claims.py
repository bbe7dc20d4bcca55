"""Reports show each run that took place, and claim nothing that was not observed."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from matrix.cli.progress import Progress
from matrix.core.model.cell import Comparing, Options
from matrix.core.model.result import Provenance
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Movement, Verdict
from matrix.reports import ci, html, markdown, terminal, upstream
from matrix.reports.facts import other_run_files
from matrix.reports.grid import Mark, legend
from matrix.reports.view import View
from matrix.results.folder import writing
from tests.builders import a_bundle, a_cell, a_result, a_run


def timed_out(progress, **fields):
    return a_result(diagnosis=Diagnosis(Cause.TIMEOUT, timeout=5, progress=progress), **fields)


def view_of(results):
    return View(list(results), lambda name: f"text of {name}\n", lambda result: "rerun")


def in_terminal(view):
    return "\n".join(map(str, terminal.render(view, 200)))


def for_upstream(view, cell=None):
    result = view.results[0]
    image = a_bundle(result.verdict)
    return upstream.render(result, cell or a_cell(), view, image)


WITH_LOGS = [html.render, ci.junit, for_upstream]
ALL = [in_terminal, markdown.render, *WITH_LOGS]
FIRST_TRY = replace(timed_out(Movement.MOVING).runs[0], log="first.log", stacks="first.stacks")
LATER_TRY = a_run(Verdict.BROKEN, 0, "later.log", "the mirror is down")


@pytest.mark.parametrize("progress", [*Movement, None])
def test_only_a_job_that_was_seen_to_hang_has_the_plain_mark(progress):
    result = timed_out(progress)
    seen = progress in (Movement.STUCK, Movement.RANKS_EXITED)
    assert Mark.of(result).text == ("hang!" if seen else "hang~!")
    assert ("not seen to be stuck" in legend([result])) is not seen


def test_the_tilde_goes_with_the_other_marks():
    result = timed_out(Movement.MOVING)
    assert Mark.of(replace(result, allowed=(Verdict.HANG,))).text == "(hang~)"
    assert Mark.of(replace(result, stale=True)).text == "hang~?"
    assert Mark.of(replace(result, runs=(*a_result().runs, *result.runs))).text == "hang~ 1/2!"
    assert Mark.of(a_result("hang")).text == "hang!"


@pytest.mark.parametrize("render", ALL)
def test_every_format_marks_and_explains_a_job_that_ran_out_of_time(render):
    text = render(view_of([timed_out(Movement.MOVING)]))
    assert ("hang~: " if render is ci.junit else "hang~!") in text
    assert "not seen to be stuck" in text


def test_a_progress_line_has_the_tilde(capsys):
    Progress().finished(timed_out(Movement.MOVING))
    assert "hang~!" in capsys.readouterr().err


@pytest.mark.parametrize("render", ALL)
def test_the_runs_that_do_not_count_stay_visible(render):
    text = render(view_of([a_result(superseded=(FIRST_TRY,), failed_attempt=LATER_TRY)]))
    assert "beside other cells it gave hang~, so it ran again alone: no end within 5 s" in text
    assert "the verdict and its evidence are older: the mirror is down" in text
    if render in WITH_LOGS:
        for name in ("run-1.log", "text of first.log", "text of first.stacks", "text of later.log"):
            assert name in text


@pytest.mark.parametrize("render", WITH_LOGS)
def test_what_we_loaded_into_the_ranks_is_told(render):
    result = a_result(provenance=Provenance(preloaded=("a library makes idle ranks yield",)))
    assert "a library makes idle ranks yield" in render(view_of([result]))


def test_show_prints_every_run_and_what_was_preloaded(command, here):
    provenance = Provenance(preloaded=("idle ranks yield",))
    result = a_result(superseded=(FIRST_TRY,), failed_attempt=LATER_TRY, provenance=provenance)
    with writing(here / "results") as folder:
        for name in (result.runs[0].log, "first.log", "first.stacks", "later.log"):
            folder.write(name, f"text of {name}\n".encode())
        folder.add(result)
    said = command("show", result.id)
    assert "first try beside other cells it gave hang~" in said
    assert "later try a later try gave broken" in said
    assert "preloaded idle ranks yield" in said
    for name in ("first.log", "first.stacks", "later.log"):
        assert f"text of {name}" in said


@pytest.mark.parametrize("render", ALL)
def test_the_warning_of_a_pass_is_in_every_format(render):
    assert "nothing was tested" in render(view_of([a_result(warnings=("nothing was tested",))]))


def test_a_pass_with_a_warning_is_still_a_pass_in_junit():
    root = ElementTree.fromstring(ci.junit(view_of([a_result(warnings=("odd",))])))
    assert [child.tag for child in root.find("*/testcase")] == ["system-out"]


def test_warnings_that_quote_different_output_are_listed_once():
    results = [
        a_result(repro=f"bug{n}", warnings=(f"rank {n} speaks of an error: {'x' * n}",))
        for n in range(1, 31)
    ]
    results += [a_result(repro=name, warnings=(f"it does not know {name}",)) for name in "AB"]
    text = in_terminal(view_of(results))
    assert text.count("warning: ") == 3
    assert "and 29 more cells with one like it" in text
    assert text.endswith("32 cells: 32 pass; all as expected; 32 passed with a warning")


def test_the_top_of_the_upstream_report_says_what_kind_of_hang_it_is():
    slow, launcher, stuck = (
        for_upstream(view_of([timed_out(progress)])).partition("##")[0]
        for progress in (Movement.NOT_SEEN, Movement.RANKS_EXITED, Movement.STUCK)
    )
    assert "runs out of time" in slow and "not seen to be stuck" in slow and "hang" not in slow
    assert "Every rank exited, but the launcher did not" in launcher
    assert "That shows **hang**" in stuck and "stuck" not in stuck


def test_the_upstream_report_expects_what_the_output_was_checked_for():
    cell = a_cell()
    cell = replace(cell, reproducer=replace(cell.reproducer, require=("^ok$",), forbid=("BAD",)))
    result = a_result(diagnosis=Diagnosis(Cause.FORBIDDEN_OUTPUT, "BAD"))
    text = for_upstream(view_of([result]), cell)
    assert "Its output must match `^ok$`.\nIts output must not match `BAD`." in text


def test_the_upstream_report_of_a_compile_error_claims_no_launch():
    provenance = Provenance(compile="mpicc bug.c", command="mpiexec ./program")
    result = a_result(diagnosis=Diagnosis(Cause.COMPILE_ERROR, "no"), provenance=provenance)
    text = for_upstream(view_of([result]))
    assert "shell$ mpicc bug.c" in text and "it was never started" in text
    for claim in ("mpiexec ./program", "exits 0", "Hosts:", "Transport:", "Proved"):
        assert claim not in text


def test_the_first_of_many_replaced_runs_stands_for_all():
    result = a_result(superseded=(FIRST_TRY, replace(FIRST_TRY, log="second.log")))
    assert list(other_run_files(result).values()) == ["first.log", "first.stacks"]
    assert "second.log" in other_run_files(result, every_try=True).values()


def test_the_upstream_grid_has_nothing_beside_its_marks():
    result = a_result(options=Options(comparing=Comparing(aspects=("time",))))
    view = view_of([replace(result, runs=(replace(result.runs[0], mpi_seconds=2.0),))])
    assert "| pass 2" in markdown.render(view)
    assert "| pass |" in for_upstream(view)
