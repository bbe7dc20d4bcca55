import pytest

from tests.command import HELLO, MPICH, OPENMPI
from tests.real.finalize_race import run_and_spare_the_race
from tests.real.sabotage import probe_groups, report_of

pytestmark = pytest.mark.docker
PROOFS = {
    "shm": "messages stay off the network",
    "tcp": "messages arrive over TCP",
    "ucx": "messages go through UCX",
    "ofi": "messages go through libfabric",
}


def transport_of(cell):
    return cell["settings"]["transport"]


@pytest.mark.parametrize("mpi", [OPENMPI, MPICH])
def test_each_transport_is_proved(command, mpi):
    command("run", HELLO, "--mpi", mpi, "--set", f"transport={','.join(PROOFS)}")
    assert command.verdicts(transport_of) == dict.fromkeys(PROOFS, "pass")
    for cell in command.cells():
        assert PROOFS[transport_of(cell)] in cell["provenance"]["proved"]


def test_a_transport_that_the_build_lacks_is_skipped(command):
    command("run", HELLO, "--mpi", "openmpi-4.1.6", "--set", "transport=shm,ofi")
    assert command.verdicts(transport_of) == {
        "shm": "pass",
        "ofi": "skip",
    }


@pytest.mark.parametrize("mpi", [OPENMPI, MPICH])
def test_a_transport_that_is_not_in_use_makes_the_cell_broken(mpi):
    def without_its_variables(plan):
        probe_groups(plan)[0]["variables"] = {}
        return plan.session, plan.job

    report = report_of(without_its_variables, mpi=mpi, settings={"transport": "tcp"})
    assert report.verdict == "broken"
    assert PROOFS["tcp"] in report.reason


@pytest.mark.parametrize(
    ("mpi", "known", "misspelt"),
    [
        (OPENMPI, "OMPI_MCA_coll_tuned_priority", "OMPI_MCA_coll_tuned_prority"),
        (MPICH, "MPIR_CVAR_BCAST_MIN_PROCS", "MPIR_CVAR_BCAST_MIN_PROC"),
    ],
)
def test_a_pass_with_a_parameter_that_the_build_does_not_know_is_a_skip(
    command, mpi, known, misspelt
):
    words = ["run", HELLO, "--mpi", mpi, f"--var={known}=8", f"--var={misspelt}=8", "--repeat=2"]
    command(*words, status=3)
    (cell,) = command.cells()
    assert cell["warnings"] == []
    assert [run["verdict"] for run in cell["runs"]] == ["skip", "skip"]
    assert f"does not know {misspelt}," in cell["reason"]
    command(*words, "--resume", status=3)
    assert command.cells()[0]["runs"] == cell["runs"]


@pytest.mark.slow
def test_every_generation_proves_a_transport_or_skips_it(command):
    builds = ["openmpi-3.1.0", "openmpi-4.1.6", "openmpi", "mpich-3.2.1", "mpich-4.0.3", "mpich"]
    builds += ["mvapich", "intelmpi", "*mpi*-debian12"]
    axes = ["--env=single,two-node", "--set", f"transport={','.join(PROOFS)}"]
    cells = run_and_spare_the_race(command, HELLO, *(f"--mpi={build}" for build in builds), *axes)
    assert len(command.cells()) == 10 * 2 * len(PROOFS)
    assert {cell["verdict"] for cell in cells if cell["settings"]["transport"] == "tcp"} == {"pass"}
