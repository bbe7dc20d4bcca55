import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from matrix.core.paths import GRID_FILE, SHIPPED
from matrix.inputs.shards import split
from matrix.reports import ci
from tests.builders import BUILDS, a_cell, hostile_view
from tests.command import HELLO

CELLS = st.lists(
    st.builds(
        a_cell,
        mpi=st.sampled_from(list(BUILDS)[:9]),
        env=st.sampled_from(["single", "nfs3", "big-endian"]),
        ranks=st.integers(1, 64),
    ),
    unique_by=lambda cell: cell.id,
    max_size=60,
)
# With no daemon these are all skipped, which takes no time and still leaves logs and sources.
GRID = ["bug.c", "--mpi=mpich-4.3.*", "--env=two-node"]


def ids(shards):
    return [sorted(cell.id for cell in shard) for shard in shards]


@given(CELLS, st.integers(1, 12), st.randoms())
def test_every_cell_is_in_one_shard_whatever_their_order(cells, count, random):
    shards = ids(split(cells, count))
    assert len(shards) == count
    assert sorted(name for shard in shards for name in shard) == sorted(c.id for c in cells)
    assert ids(split(random.sample(cells, len(cells)), count)) == shards


def test_a_builds_cells_stay_together():
    cells = [a_cell(mpi, ranks=ranks) for mpi in list(BUILDS)[:8] for ranks in (1, 2, 4)]
    assert [len({cell.build.id for cell in shard}) for shard in split(cells, 4)] == [2] * 4


def test_one_builds_large_grid_is_still_shared_evenly():
    cells = [a_cell(settings={"mount": str(number)}) for number in range(400)]
    assert list(map(len, split(cells, 4))) == [100] * 4


def test_a_costly_cell_gets_a_shard_to_itself():
    heavy, *light = list(BUILDS)[:5]
    cells = [a_cell(heavy, ranks=64, repeat=10), *map(a_cell, light)]
    assert sorted(map(len, split(cells, 2))) == [1, 4]


@pytest.fixture
def shard(command):
    shutil.copy(HELLO, command.folder / "bug.c")

    def run(which, folder, *more):
        command("run", *GRID, "--shard", which, "--results", folder, "--engine=local", *more)

    return run


def test_an_empty_shard_is_no_error_and_merges(command, shard):
    for index in range(1, 5):
        shard(f"{index}/4", f"s{index}")
    command("merge", "s4", "s1", "s2", "s3")
    shutil.rmtree(command.folder / "s1")
    listed = command("list", "cells", *GRID).split()
    assert sorted(cell["id"] for cell in command.cells()) == listed
    assert all("needs containers" in command.log(cell) for cell in command.cells())


def test_merge_names_what_is_wrong_and_writes_nothing(command, shard):
    shard("1/2", "one")
    shard("2/2", "two")
    shard("2/2", "longer", "--timeout=99")
    assert "missing: shard 2/2" in command("merge", "one", status=2)
    assert "shard 1/2 is given twice" in command("merge", "one", "two", "one", status=2)
    assert "longer is from another grid" in command("merge", "one", "longer", status=2)
    assert "one of the folders" in command("merge", "one", "two", "--results=one/", status=2)
    shutil.rmtree(command.folder / "two/cells")
    assert "two lacks cells/" in command("merge", "one", "two", status=2)
    file = command.folder / "two/results.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"cells": []}))
    assert "shard 2/2 in two is unfinished" in command("merge", "one", "two", status=2)
    assert not (command.folder / "results").exists()


@pytest.mark.parametrize("text", ["0/2", "3/2", "2", "1/0", "a/b", "1/1001"])
def test_a_bad_shard_is_refused(command, text):
    assert "--shard takes I/N" in command("run", "--shard", text, status=2)


def test_a_plan_covers_the_grid_within_the_services_limit(command):
    plan = json.loads(
        command("plan", "--format=github", "--shards=5", "--grid", SHIPPED / GRID_FILE)
    )["include"]
    assert [job["shard"] for job in plan] == [f"{index}/5" for index in range(1, 6)]
    assert sum(job["cells"] for job in plan) == len(command("list", "cells").split())
    assert "at most 256" in command("plan", "--format=github", "--shards=257", status=2)
    assert "at most 200" in command("plan", "--format=gitlab", "--shards=201", status=2)


def test_output_cannot_start_a_workflow_command_of_its_own():
    (line,) = ci.annotations(hostile_view()).splitlines()
    assert line.startswith("::error title=bug/mpich-5.0.2/single/n2::wrong: ")
