"""The environments `lan` and `roce`."""

from dataclasses import replace

import pytest

from tests.command import CRASHES, DEADLOCK, ENDINGS, HELLO, MPICH, OPENMPI, PROGRAMS
from tests.real.sabotage import probe_groups, report_of

pytestmark = pytest.mark.docker
slow = pytest.mark.slow
ONE_SIDED = PROGRAMS / "one-sided/main.c"
COUNTED = "each node's RDMA device counts the packets of a message between the nodes"


def with_network(plan, network):
    cluster = plan.session.cluster
    setup = cluster["setup"] | {"network": network}
    return replace(plan.session, cluster=cluster | {"setup": setup}), plan.job


@slow
def test_docker0_hangs_a_correct_program_until_its_variables_name_the_network(command):
    command("run", "docker0", "--mpi=openmpi-4.1.6", "--set=network=docker0")
    assert command.verdicts() == {"plain": "hang", "remedy": "pass"}
    assert command.reasons()["plain"].endswith("stuck: ranks 0-1 in MPI_Sendrecv (main.c:13)")


@pytest.mark.parametrize(
    ("network", "claim"),
    [
        ("lossy", "packets between the nodes are lost, reordered and duplicated"),
        pytest.param("slow", "a round trip between the nodes takes at least 20 ms", marks=slow),
    ],
)
def test_an_impaired_network_is_proved(command, network, claim):
    command("run", HELLO, "--mpi", MPICH, "--env=lan", f"--set=network={network}")
    (cell,) = command.cells()
    assert cell["verdict"] == "pass"
    assert claim in cell["provenance"]["proved"]


@pytest.mark.parametrize(
    ("named", "actual", "refuted"),
    [
        ("lossy", {}, "has packets '0 lost, 0 reordered, 0 duplicated'"),
        pytest.param("slow", {}, "at least 20 ms", marks=slow),
        pytest.param("docker0", {}, "has an interface docker0", marks=slow),
        pytest.param(
            "clean",
            {"impairment": {"delay": 0, "lost": 0, "duplicated": 0.1, "late": 0}},
            "no packet between the nodes is lost",
            marks=slow,
        ),
    ],
)
def test_another_network_than_the_named_one_makes_the_cell_broken(named, actual, refuted):
    settings = {"network": named}
    report = report_of(lambda plan: with_network(plan, actual), env="lan", settings=settings)
    assert report.verdict == "broken"
    assert refuted in report.reason


@slow
def test_a_hang_and_a_crash_have_stacks_on_a_slow_network(command):
    where = ["--mpi", MPICH, "--env=lan", "--set=network=slow", "--timeout=15"]
    command("run", ENDINGS, CRASHES, *where, "--set", "variant=hang,in-mpi")
    said = command.reasons()
    assert said["hang"].endswith(f"stuck: {DEADLOCK}")
    assert "SIGSEGV in MPI_Reduce_local (main.c:35)" in said["in-mpi"]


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
def test_a_hang_and_a_crash_have_stacks_on_the_fabric(command):
    where = ["--mpi", MPICH, "--env=roce", "--timeout=1"]
    command("run", ENDINGS, CRASHES, *where, "--set", "variant=hang,in-mpi")
    said = command.reasons()
    assert said["hang"].endswith(f"stuck: {DEADLOCK}")
    assert "SIGSEGV in MPI_Reduce_local (main.c:35)" in said["in-mpi"]
