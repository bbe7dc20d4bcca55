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
@pytest.mark.parametrize(
    ("mpi", "lacks"),
    [
        ("openmpi-3.1.0", {"ucx", "ofi"}),
        ("openmpi-4.1.6", {"ucx", "ofi"}),
        ("openmpi-4.1.4-debian12", set()),
        ("openmpi", set()),
        ("mpich-3.2.1", {"ucx", "ofi"}),
        ("mpich-4.0.3", {"ucx", "ofi"}),
        ("mpich-4.0.2-debian12", {"ofi"}),
        ("mpich", set()),
        ("mvapich", set()),
        ("intelmpi", {"ucx"}),
    ],
)
def test_every_generation_proves_each_transport_that_it_has(command, mpi, lacks):
    axes = ["--env=single,two-node", "--set", f"transport={','.join(PROOFS)}"]
    cells = run_and_spare_the_race(command, HELLO, "--mpi", mpi, *axes)
    assert len(command.cells()) == 2 * len(PROOFS)
    for cell in cells:
        transport = transport_of(cell)
        is_absent = transport in lacks or (transport, cell["env"]) == ("shm", "two-node")
        assert cell["verdict"] == ("skip" if is_absent else "pass"), cell["id"]
