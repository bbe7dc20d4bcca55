import pytest

from tests.command import HELLO, MPICH, OPENMPI, PROGRAMS
from tests.real.sabotage import probe_groups, report_of
from tests.real.test_stacks import CRASHES, DEADLOCK, ENDINGS, reasons

pytestmark = pytest.mark.docker
slow = pytest.mark.slow
ONE_SIDED = PROGRAMS / "one-sided/main.c"
COUNTED = "each node's RDMA device counts the packets of a message between the nodes"


def test_one_sided_calls_cross_the_fabric(command):
    command("run", ONE_SIDED, "--mpi", MPICH, "--env=roce")
    (cell,) = command.cells()
    assert cell["verdict"] == "pass"
    assert {COUNTED, "messages go through UCX"} <= set(cell["provenance"]["proved"])


@slow
def test_messages_that_take_tcp_make_the_cell_broken():
    def over_tcp(plan):
        probe_groups(plan)[0]["variables"] |= {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0"}
        return plan.session, plan.job

    report = report_of(over_tcp, env="roce")
    assert report.verdict == "broken"
    assert COUNTED in report.reason
    assert "too few" in report.reason


@slow
@pytest.mark.parametrize(
    ("mpi", "ranks"), [(OPENMPI, 8), (MPICH, 8), ("openmpi-4.1.4-debian12", 3)]
)
def test_both_libraries_carry_one_sided_calls(command, mpi, ranks):
    command("run", ONE_SIDED, "--mpi", mpi, "--env=roce", "-n", ranks, "--set=transport=ucx,ofi")
    assert [cell["verdict"] for cell in command.cells()] == ["pass"] * 2


@slow
def test_open_mpi_4_takes_its_openib_transport(command):
    command("run", ONE_SIDED, "--mpi=openmpi-4.1.6", "--env=roce")
    (cell,) = command.cells()
    assert cell["verdict"] == "pass"
    assert COUNTED in cell["provenance"]["proved"]


@slow
def test_a_build_that_cannot_use_verbs_is_a_skip_with_the_reason(command):
    builds = ["--mpi=openmpi-4.1.4-debian12", "--mpi=mpich-4.0.3"]
    command("run", HELLO, *builds, "--env=roce", "--set=transport=openib", status=3)
    said = {cell["mpi"]: cell["reason"] for cell in command.cells()}
    assert said["openmpi-4.1.4-debian12"].endswith("no transport through openib with rdmacm")
    assert said["mpich-4.0.3"].endswith("with no verbs")


@slow
def test_a_hang_and_a_crash_have_stacks(command):
    where = ["--mpi", MPICH, "--env=roce", "--timeout=1"]
    command("run", ENDINGS, CRASHES, *where, "--set", "variant=hang,in-mpi")
    said = reasons(command)
    assert said["hang"].endswith(f"stuck: {DEADLOCK}")
    assert "SIGSEGV in MPI_Reduce_local (main.c:35)" in said["in-mpi"]
