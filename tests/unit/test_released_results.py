"""Every reader opens a results folder that an earlier release wrote, with no daemon."""

import json
import re
import shutil

import pytest

from matrix import api
from matrix.core.model.result import Range
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.text import printable
from matrix.lab import rerun
from matrix.reports import upstream
from matrix.reports.view import View
from matrix.results.folder import ResultsFolder, writing
from matrix.results.releases import histories
from tests.builders import a_bundle
from tests.command import NO_DAEMON, ROOT

RELEASED = ROOT / "tests/released/0.1.0"
STORED = json.loads((RELEASED / "results/results.json").read_text())
WRONG = "cart/mpich-4.3.1/single/n2"
HANG = "endings/mpich-5.0.2/single/n2/variant=hang"
HANG_REASON = (
    "no end within 4 s, stuck: rank 0 in MPI_Barrier (main.c:43); rank 1 in MPI_Recv (main.c:39)"
)
of_each_release = pytest.mark.parametrize(
    "release", [RELEASED, RELEASED.with_name("0.2.0-grid")], ids=lambda path: path.name
)


@pytest.fixture
def release():
    return RELEASED


@pytest.fixture
def stored(release):
    return json.loads((release / "results/results.json").read_text())


@pytest.fixture(autouse=True)
def results(here, monkeypatch, release):
    shutil.copytree(release, here, dirs_exist_ok=True)
    for name, value in NO_DAEMON.items():
        monkeypatch.setenv(name, value)
    return here / "results"


def without_new_fields(now, stored):
    """Return `now` with only the keys that `stored` has, at every depth."""
    if isinstance(stored, dict):
        return {key: without_new_fields(now[key], value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [without_new_fields(*pair) for pair in zip(now, stored, strict=True)]
    return now


def files_in(folder):
    paths = [path for path in folder.glob("*/**/*") if path.is_file()]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@of_each_release
@pytest.mark.parametrize("form", ["terminal", "markdown", "junit", "annotations"])
def test_a_report_is_what_the_release_printed(command, release, form):
    assert command("report", "--format", form) == (release / f"reports/{form}.txt").read_text()


def test_the_page_has_each_cell_with_its_evidence(command):
    page = command("report", "--format", "html")
    assert 'class="wrong failure unexpected">wrong 4/4!</a>' in page
    assert page.count('class="hang failure">(hang)</a>') == 2
    data = json.loads(re.search(r'type="application/json">(.*)</script>', page)[1])
    assert data["cells"].keys() == {cell["id"] for cell in STORED["cells"]}
    texts = [data["texts"][number] for part in data["cells"][HANG] for number in part]
    shown = dict(zip(texts[::2], texts[1::2], strict=True))
    assert (shown["reason"], shown["device"]) == (HANG_REASON, "ch4:ucx")
    assert shown["Stacks"] == (RELEASED / f"results/cells/{HANG}/run-1.stacks").read_text()


def test_show_prints_the_facts_and_the_stacks(command):
    said = command("show", HANG)
    assert "verdict   hang, after 4.023 s\n" in said
    assert f"reason    {HANG_REASON}\n" in said
    assert "launch    /opt/mpi/bin/mpiexec -n 2 ./program hang\n" in said
    assert "main.c:39:13" in said


def test_diff_finds_the_one_cell_that_was_fixed(command, here):
    document = json.loads(json.dumps(STORED))
    (cell,) = [cell for cell in document["cells"] if cell["id"] == WRONG]
    for record in [cell, *cell["runs"]]:
        record.update(verdict="pass", reason="")
    (here / "fixed").mkdir()
    (here / "fixed/results.json").write_text(json.dumps(document))
    assert command("diff", "results", "fixed") == (
        f"fixed\n  {WRONG}  wrong 4/4! -> pass 4/4\n\n12 cells: 1 fixed, 11 unchanged\n"
    )
    assert command("diff", "fixed", "results", status=1).startswith(f"newly failing\n  {WRONG}")


@of_each_release
def test_merge_keeps_every_cell_range_and_file(command, here, results, stored):
    command("merge", "results", "--results", "whole")
    merged = json.loads((here / "whole/results.json").read_text())
    for key in ("cells", "ranges"):
        assert without_new_fields(merged[key], stored[key]) == stored[key]
    assert files_in(here / "whole") == files_in(results)


def test_list_cells_keeps_a_stored_name_for_its_own_source(command, here):
    assert command("list", "cells", "cart.c", "--mpi", "mpich-4.3.1").split() == [WRONG]
    (here / "other").mkdir()
    (here / "other/cart.c").write_text("int main(void) { return 0; }\n")
    (other,) = command("list", "cells", "other/cart.c", "--mpi", "mpich-4.3.1").split()
    assert re.fullmatch(r"cart-[0-9a-f]+/mpich-4.3.1/single/n2", other)


def test_the_api_loads_every_cell():
    cells = {cell.id: cell for cell in api.load()}
    verdicts = {cell["id"]: cell["verdict"] for cell in STORED["cells"]}
    assert {name: cell.verdict for name, cell in cells.items()} == verdicts
    assert [name for name, cell in cells.items() if not cell.as_expected] == [WRONG]
    assert isinstance(cells[HANG], api.Cell)
    assert (cells[HANG].reason, cells[HANG].settings) == (HANG_REASON, {"variant": "hang"})
    assert "WRONG: rank 1 got a communicator of 0 ranks" in cells[WRONG].log.read_text()


def test_the_upstream_report_has_the_failure_the_range_and_the_source(results):
    folder = ResultsFolder(results)
    result = folder.results[WRONG]
    view = View(list(folder.results.values()), folder.text, lambda result: "")
    image = a_bundle()
    text = upstream.render(result, rerun.cell_as_it_ran(result, folder), view, image)
    assert "That shows **wrong** on MPICH 4.3.1" in text
    assert "conda-forge's package `mpich=4.3.1=h74c0cd0_102`" in text
    assert "**Actual:** wrong 4/4: `rank 1 exited with status 1: WRONG: rank 1 got" in text
    assert "in 4.3.1; passes in 5.0.2 (not run: 4.3.2, 5.0.0 and 5.0.1)\n" in text
    assert (RELEASED / "cart.c").read_text().strip() in text


def test_each_cell_comes_back_as_it_ran_without_its_live_source(here, results):
    shutil.rmtree(here / "endings")
    (here / "cart.c").unlink()
    folder = ResultsFolder(results)
    cells = {name: rerun.cell_as_it_ran(result, folder) for name, result in folder.results.items()}
    assert [cell.id for cell in cells.values()] == [cell["id"] for cell in STORED["cells"]]
    hang, wrong = cells[HANG], cells[WRONG]
    assert (hang.args, hang.timeout, hang.expectation.verdicts) == (("hang",), 4, ("hang",))
    assert (wrong.repeat, wrong.build.origin.build) == (4, "h74c0cd0_102")


def test_the_stored_range_follows_from_the_stored_cells(results):
    folder = ResultsFolder(results)
    (history,) = histories(result for result in folder.results.values() if result.repro == "cart")
    assert list(folder.ranges) == [Range("cart", "mpich", "4.3.1", "4.3.1", (WRONG,))]
    assert history.ranges == list(folder.ranges)


@of_each_release
def test_writing_the_folder_again_loses_nothing(release, results, stored):
    (results / "results.json").write_text(json.dumps(stored, indent=1))
    with writing(results) as folder:
        for result in list(folder.results.values()):
            folder.add(result)
    text = (results / "results.json").read_text()
    assert text.startswith('{"schema": 1,'), "the file was not written again"
    assert without_new_fields(json.loads(text), stored) == stored
    assert files_in(results) == files_in(release / "results")


@of_each_release
def test_every_cell_can_be_shown_and_rebuilt_from_the_folder_alone(command, here, results, stored):
    for source in [path for path in here.rglob("*") if path.is_file()]:
        if not source.is_relative_to(results):
            source.unlink()
    folder = ResultsFolder(results)
    assert list(folder.results) == [cell["id"] for cell in stored["cells"]]
    for name, result in folder.results.items():
        assert printable(folder.text(result.runs[0].log)) in command("show", name)
        assert rerun.cell_as_it_ran(result, folder).id == name


@pytest.mark.parametrize("missing", [{}, {"diagnosis": None}], ids=["absent", "null"])
def test_a_run_without_a_diagnosis_gets_an_opaque_one(results, stored, missing):
    (cell,) = [cell for cell in stored["cells"] if cell["id"] == HANG]
    (run,) = cell["runs"]
    run |= missing
    earlier = {"run": run, "changed": "source", "count": 1, "out_of": 1}
    cell |= {"superseded": [run], "failed_attempt": run, "earlier_failures": [earlier]}
    (results / "results.json").write_text(json.dumps(stored))
    hang = ResultsFolder(results).results[HANG]
    runs = [*hang.runs, *hang.superseded, hang.failed_attempt, hang.earlier_failures[0].run]
    assert {run.diagnosis for run in runs} == {Diagnosis(Cause.OPAQUE_HANG, HANG_REASON)}
    assert hang.diagnosis.verdict == "hang"
