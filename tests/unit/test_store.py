import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from matrix.core.errors import UsageError
from matrix.core.model.cell import Options
from matrix.core.model.result import StoredSource
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Movement, Place, RanksAt
from matrix.results.folder import ResultsFolder, writing
from matrix.results.merge import cells_of, take_in
from matrix.results.parts import open_parts
from tests.builders import BUILDS, a_result, a_run


def stored(path, *results):
    with writing(path) as folder:
        for result in results:
            folder.add(result)
    return ResultsFolder(path).results


@given(st.text(), st.sampled_from(list(BUILDS)), st.none() | st.tuples(st.text()))
def test_a_result_comes_back_as_it_went_in(tmp_path_factory, text, mpi, args):
    result = a_result("wrong", mpi, reason=text, options=Options({"A": text}, args=args))
    assert stored(tmp_path_factory.mktemp("results"), result) == {result.id: result}


def test_a_run_replaces_its_own_cells_and_an_edit_makes_the_others_stale(here):
    old, other, unrelated = a_result("hang"), a_result(mpi="mpich-3.2.1"), a_result(repro="else")
    stored(here, old, other, unrelated)
    after = stored(here, a_result(source=StoredSource("bug", "d2", "")))
    assert [(r.verdict, r.stale) for r in after.values()] == [
        ("pass", False),
        ("pass", True),
        ("pass", False),
    ]
    assert not stored(here, old)[other.id].stale


@pytest.mark.parametrize(
    "content", ["[1]", "{", '{"schema": 2, "cells": []}', '{"schema": 1, "cells": [{}]}']
)
def test_a_file_that_we_cannot_read_is_refused_and_left(here, content):
    (here / "results.json").write_text(content)
    with pytest.raises(UsageError):
        stored(here, a_result())
    assert [(path.name, path.read_text()) for path in here.iterdir()] == [("results.json", content)]


def test_files_that_are_not_ours_are_never_deleted(here):
    (here / "notes.txt").write_text("mine")
    result = a_result()
    stored(here, replace(result, runs=(a_run(result.verdict, 1, "cells/../notes.txt"),)))
    stored(here, result)
    assert (here / "notes.txt").read_text() == "mine"


def test_a_path_in_the_results_cannot_lead_outside(here):
    with pytest.raises(UsageError, match="outside"):
        ResultsFolder(here).text("../secret")


def test_two_runs_do_not_share_a_folder(here):
    with writing(here), pytest.raises(UsageError, match="another run"):
        stored(here, a_result())


def test_the_fixed_fields_are_there(here):
    stored(here, a_result("hang"))
    document = json.loads((here / "results.json").read_text())
    fixed = {"id", "repro", "mpi", "env", "ranks", "settings", "verdict", "expected", "reason"}
    assert document["schema"] == 1
    assert document["cells"][0].keys() >= fixed | {"image", "runs"}
    assert document["cells"][0]["runs"][0].keys() >= {"verdict", "seconds", "log", "stacks"}


def test_a_diagnosis_comes_back_as_it_went_in(here):
    places = (RanksAt((0, 1), Place("MPI_Recv", "poll", "main.c:3")), RanksAt((2,), None))
    hang = Diagnosis(Cause.TIMEOUT, timeout=4, progress=Movement.STUCK, places=places)
    (result,) = stored(here, a_result(diagnosis=hang)).values()
    assert result.diagnosis == hang
    assert result.diagnosis.progress is Movement.STUCK


def store_a_run_with_all_its_files(path):
    result = a_result("crash")
    names = [f"cells/{result.id}/run-1.{end}" for end in ("log", "stacks", "outputs.json")]
    run = a_run(result.verdict, 1, names[0], stacks=names[1], outputs=names[2])
    with writing(path) as folder:
        for name in names:
            folder.write(name, name.encode())
        folder.add(replace(result, runs=(run,)))
    return names


def test_a_replaced_cell_takes_its_stacks_and_outputs_with_it(here):
    names = store_a_run_with_all_its_files(here)
    stored(here, a_result())
    assert [(here / name).exists() for name in names] == [True, False, False]


def test_merge_copies_every_file_of_a_run_and_misses_a_lost_one(here):
    names = store_a_run_with_all_its_files(here / "part")
    part = ResultsFolder(here / "part")
    with writing(here / "whole") as whole:
        take_in(part, whole, cells_of(part))
    assert [whole.text(name) for name in names] == names
    part.file(names[2]).unlink()
    with pytest.raises(UsageError, match=r"lacks .*run-1\.outputs\.json"):
        open_parts([part.path], False, print)
