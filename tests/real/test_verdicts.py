import pytest

from tests.command import MPICH, OPENMPI, PROGRAMS

pytestmark = pytest.mark.docker
ENDINGS = PROGRAMS / "endings"


@pytest.mark.parametrize("mpi", [OPENMPI, MPICH])
def test_each_way_to_end_gets_its_verdict(command, mpi):
    command("run", ENDINGS, "--mpi", mpi)
    reasons = {cell["settings"]["variant"]: cell["reason"] for cell in command.cells()}
    assert 'Assertion `!IS("assert")\' failed' in reasons["assert"]
    assert reasons["segfault"].startswith("rank 1 died of SIGSEGV")
    assert reasons["abort"] == "rank 1 called MPI_Abort with code 6: last words of the last rank"
    assert "invalid rank" in reasons["error"].lower()
    assert "ValueError: the sum is off" in reasons["python-raise"]
    stuck = "stuck: rank 0 in MPI_Barrier (main.c:43); rank 1 in MPI_Recv (main.c:39)"
    assert reasons["hang"] == f"no end within 4 s, {stuck}"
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


def test_the_founding_cases_pass(command):
    cases = ["file-view", "inflight-checkpoint", "issend-flood", "column-scatter", "block-read"]
    command("run", *cases, "--mpi", OPENMPI, "--env", "single")
    assert {cell["verdict"] for cell in command.cells()} == {"pass"}
    assert all("expected" in command.log(cell) for cell in command.cells())


@pytest.mark.slow
def test_each_way_to_end_gets_its_verdict_in_every_generation(command):
    builds = ["openmpi-3.1.0", "openmpi-4.1.6", "openmpi-5.0.0", "mpich-3.2.1", "mpich-4.1.1"]
    builds += ["mvapich", "intelmpi", "*-debian12"]
    command("run", ENDINGS, *(f"--mpi={build}" for build in builds), "--env=single,two-node")
    assert len(command.cells()) == 17 * 10 * 2
