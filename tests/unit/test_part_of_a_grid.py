"""`-k`, which keeps a grid's own cells, and `--env`, which moves them."""

import json

import pytest

from matrix.core.paths import SHIPPED
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.inputs.expand import expand
from matrix.inputs.selection import parse_selection
from matrix.lab.lab import Lab
from matrix.lab.worker import Outcome
from tests.command import MPICH, OPENMPI

GRIDS = f"""
[[grid]]
repro = ["good.c", "bad.c"]
mpi = ["{MPICH}", "{OPENMPI}"]

[[grid]]
repro = "good.c"
mpi = "mpich-4.3.1"
env = "lan"
ranks = 4
set = {{ network = ["clean", "slow"], transport = "tcp" }}
"""
LAN = "good/mpich-4.3.1/lan/n4/network={}/transport=tcp"


def ids_of(*words):
    selection = parse_selection(words)
    return [cell.id for cell in expand(selection.grids(), selection.matrix_file.builds, {})]


@pytest.fixture
def project(here, monkeypatch):
    monkeypatch.chdir(here)
    (here / "matrix.toml").write_text(GRIDS)
    for name in ("good.c", "bad.c"):
        (here / name).write_text(f"/* {name} */")


@pytest.fixture
def run(project, command, monkeypatch):
    """Return a function that gives the status of a run, and the ids of the cells that it ran."""
    ran, state = [], {}

    def execute(lab, cells, on_outcome, revisits=False):
        if state["interrupt"]:
            raise KeyboardInterrupt
        for cell in cells:
            ran.append(cell.id)
            cause = Cause.SIGNAL if cell.id.startswith("bad") else Cause.PASSED
            while on_outcome(Outcome(cell, Report(Diagnosis(cause)))):
                pass

    def run(line, interrupt=False):
        ran.clear()
        state["interrupt"] = interrupt
        return command.run(["run", "--engine=local", *line.split()], None, "")[0], sorted(set(ran))

    monkeypatch.setattr(Lab, "_execute", execute)
    return run


def test_cells_keep_what_their_grid_gives_them(project):
    assert ids_of("-k", "/lan/") == [LAN.format("clean"), LAN.format("slow")]
    assert ids_of("-k", "good", "-k", "=slow") == [LAN.format("slow")]


@pytest.mark.parametrize("name", ["run", "list cells", "plan --format github", "check good.c"])
def test_keeping_nothing_is_an_error(project, command, name):
    assert "no cell's id holds 'nfs'" in command(*name.split(), "-kgood", "-knfs", status=2)


def test_texts_that_hold_only_apart_are_all_named(project, command):
    assert "holds all of 'bad', 'lan'" in command("list", "cells", "-kbad", "-klan", status=2)


def test_planned_shards_split_what_is_kept(project, command):
    jobs = json.loads(command("plan", "--format=github", "--shards=2", "-k", "bad"))["include"]
    listed = [command("list", "cells", "--shard", j["shard"], *j["args"].split()) for j in jobs]
    assert sorted(listed) == [f"bad/{MPICH}/single/n2\n", f"bad/{OPENMPI}/single/n2\n"]


def test_failed_picks_among_the_stored_failures(run):
    assert run("-k single")[0] == 1
    assert run("--failed -k openmpi") == (1, [f"bad/{OPENMPI}/single/n2"])
    assert run("--failed -k good") == (0, [])
    assert run("--failed -k typo") == (2, [])


def test_resume_goes_on_with_the_part_or_with_another(run):
    assert run("-k =slow", interrupt=True) == (130, [])
    assert run("--resume") == (0, [LAN.format("slow")])
    assert run("--resume -k lan") == (0, [LAN.format("clean")])


@pytest.mark.parametrize("shard", ["", "--shard 1/2", "--shard 2/2"])
def test_resuming_a_part_forgets_nothing_of_the_rest(run, command, shard):
    whole = command("list", "cells", *shard.split()).split()
    run(shard, interrupt=True)
    assert run("--resume -k good")[1] == sorted(each for each in whole if "good" in each)
    assert run("--resume")[1] == sorted(each for each in whole if "good" not in each)


def test_another_environment_drops_only_the_settings_that_it_lacks(project, command):
    moved = "good/mpich-4.3.1/two-node/n4/transport=tcp"
    assert ids_of("--env=two-node", "-k", "4.3.1") == [moved]
    assert ids_of("--env=two-node,lan", "-k", "4.3.1") == [moved, *ids_of("-k", "/lan/")]
    assert "only in: lan" in command("run", "--env=two-node", "--set=network=slow", status=2)


@pytest.mark.parametrize("environment", ["single", "nfs3", "big-endian"])
@pytest.mark.parametrize("name", ["matrix.toml", "matrix-full.toml"])
def test_the_shipped_grids_move_to_another_environment(name, environment):
    ids = ids_of(f"--grid={SHIPPED / name}", f"--env={environment}")
    assert {each.split("/")[2] for each in ids} == {environment}
