import re

import pytest

from matrix.inputs.builds import catalogue
from tests.command import DEADLOCK, ENDINGS, MPICH, OPENMPI, PROGRAMS
from tests.real.finalize_race import run_and_spare_the_race

pytestmark = pytest.mark.docker


@pytest.mark.parametrize("mpi", [OPENMPI, MPICH])
def test_each_way_to_end_gets_its_verdict(command, mpi):
    command("run", ENDINGS, "--mpi", mpi)
    reasons = command.reasons()
    assert 'Assertion `!IS("assert")\' failed' in reasons["assert"]
    assert reasons["segfault"].startswith("rank 1 died of SIGSEGV")
    assert reasons["abort"] == "rank 1 called MPI_Abort with code 6: last words of the last rank"
    assert "invalid rank" in reasons["error"].lower()
    assert "ValueError: the sum is off" in reasons["python-raise"]
    assert reasons["hang"] == f"no end within 4 s, stuck: {DEADLOCK}"
    assert reasons["slow"].startswith("no end within 4 s, still moving")
    skipped = {variant for variant, verdict in command.verdicts().items() if verdict == "skip"}
    assert skipped == {"skip", "python-skip"}


def test_a_peer_on_another_node_does_not_take_the_blame(command):
    variants = "variant=segfault,exit-early,error,hang"
    command("run", ENDINGS, "--env", "two-node", "--set", variants)
    assert sorted(cell["verdict"] for cell in command.cells()) == sorted(
        ["crash", "wrong", "error", "hang"] * 2
    )


def test_every_language_runs_and_its_provenance_is_recorded(command):
    command("run", PROGRAMS / "hello", "--mpi", OPENMPI)
    assert list(command.verdicts().values()) == ["pass"] * 6
    ran = {cell["settings"]["variant"]: cell["provenance"] for cell in command.cells()}
    assert ran["c"]["package"] == "openmpi=5.0.11=hee33aa4_0"
    assert ran["c"]["compiler"].startswith("gcc 12")
    assert ran["c"]["image_id"].startswith("sha256:")
    assert ran["c"]["command"].endswith("-n 2 ./program")
    assert "mpi4py 4.1.2" in ran["python"]["compiler"]
    assert "ucx=1.22.0" in (command.folder / "results" / ran["c"]["packages"]).read_text()


def test_a_known_bug_is_red_beside_its_fix(command):
    command("run", "cart-sub-empty", "scatter-restart", "--mpi", "mpich-4.3.1", "--mpi", MPICH)
    assert command.verdicts(lambda cell: (cell["repro"], cell["mpi"])) == {
        ("cart-sub-empty", "mpich-4.3.1"): "wrong",
        ("scatter-restart", "mpich-4.3.1"): "error",
        ("cart-sub-empty", MPICH): "pass",
        ("scatter-restart", MPICH): "pass",
    }


@pytest.mark.slow
def test_the_reported_cases_pass_and_say_what_they_compared(command):
    compared = {
        "file-view": r"expected and got 1 to 6 from each of 2 ranks",
        "inflight-checkpoint": r"expected and got a count of [1-9]\d*, with the data as sent",
        "issend-flood": r"expected and got 1000 intact messages from each sender",
        "column-scatter": r"row 1: expected (0x[0-9a-f]{8}), got \1",
        "block-read": r"expected and got the data of all [1-9]\d* writes",
    }
    command("run", *compared, "--mpi", OPENMPI, "--env", "single")
    assert {cell["repro"] for cell in command.cells()} == set(compared)
    for cell in command.cells():
        log = command.log(cell)
        assert cell["verdict"] == "pass", cell["id"]
        assert re.search(compared[cell["repro"]], log), log
        assert "WRONG" not in log


@pytest.mark.slow
def test_each_way_to_end_gets_its_verdict_in_every_generation(command):
    builds = ["openmpi-3.1.0", "openmpi-4.1.6", "openmpi-5.0.0", "mpich-3.2.1", "mpich-4.1.1"]
    builds += ["mvapich", "intelmpi", "*-debian12"]
    axes = [*(f"--mpi={build}" for build in builds), "--env=single,two-node"]
    cells = run_and_spare_the_race(command, ENDINGS, *axes)
    assert len(command.cells()) == 17 * 10 * 2
    # A skip never counts as unexpected.
    languages = {build.id: build.languages for build in catalogue()}
    for cell in cells:
        variant = cell["settings"]["variant"]
        lacks_python = variant.startswith("python") and "python" not in languages[cell["mpi"]]
        should_skip = variant.endswith("skip") or lacks_python
        assert (cell["verdict"] == "skip") == should_skip, f"{cell['id']}: {cell['reason']}"
