from dataclasses import replace

import pytest

from tests.command import HELLO, MPICH
from tests.real.sabotage import report_of
from tests.real.test_stacks import CRASHES, DEADLOCK, ENDINGS, reasons

pytestmark = pytest.mark.docker
slow = pytest.mark.slow


def with_network(plan, network):
    cluster = plan.session.cluster
    setup = cluster["setup"] | {"network": network}
    return replace(plan.session, cluster=cluster | {"setup": setup}), plan.job


def test_docker0_hangs_a_correct_program_until_its_variables_name_the_network(command):
    command("run", "docker0", "--mpi=openmpi-4.1.6", "--set=network=docker0")
    assert command.verdicts() == {"plain": "hang", "remedy": "pass"}
    assert reasons(command)["plain"].endswith("stuck: ranks 0-1 in MPI_Sendrecv (main.c:13)")


def test_a_slow_and_a_lossy_network_are_proved(command):
    command("run", HELLO, "--mpi", MPICH, "--env=lan", "--set=network=slow,lossy")
    proved = {cell["settings"]["network"]: cell["provenance"]["proved"] for cell in command.cells()}
    assert "a round trip between the nodes takes at least 20 ms" in proved["slow"]
    assert "packets between the nodes are lost, reordered and duplicated" in proved["lossy"]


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
def test_a_hang_and_a_crash_have_stacks(command):
    where = ["--mpi", MPICH, "--env=lan", "--set=network=slow", "--timeout=15"]
    command("run", ENDINGS, CRASHES, *where, "--set", "variant=hang,in-mpi")
    said = reasons(command)
    assert said["hang"].endswith(f"stuck: {DEADLOCK}")
    assert "SIGSEGV in MPI_Reduce_local (main.c:35)" in said["in-mpi"]
