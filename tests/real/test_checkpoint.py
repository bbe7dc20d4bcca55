from dataclasses import replace

import pytest

from matrix.core.errors import BrokenError
from matrix.platforms.environments.checkpoint import PRIVILEGES
from tests.command import HELLO, MPICH, OPENMPI
from tests.real.sabotage import reply_to, report_of

pytestmark = pytest.mark.docker
NAPS = "import os, time\nfrom mpi4py import MPI\n{}\ntime.sleep(2)\nMPI.COMM_WORLD.Barrier()\n"


@pytest.mark.slow
def test_a_message_in_flight_survives_in_both_families(command):
    command("run", "inflight-checkpoint", "--set", "variant=short")
    assert command.verdicts(lambda cell: cell["mpi"]) == {OPENMPI: "pass", MPICH: "pass"}
    for cell in command.cells():
        assert "each rank is a new process after the restore" in cell["provenance"]["proved"]


def test_an_unchanged_program_is_restored_and_one_that_ends_too_soon_is_no_pass(command):
    birth = "open('/proc/self/stat').read().split()[21]"
    (command.folder / "naps.py").write_text(
        NAPS.format(f"born = {birth}; print('up')") + f"assert born != {birth}\n"
    )
    common = ["--mpi", MPICH, "--env=checkpoint", "--set", "checkpoint-on=up"]
    command("run", "naps.py", HELLO, *common, status=3)
    cells = {cell["repro"]: cell for cell in command.cells()}
    assert cells.pop("naps")["verdict"] == "pass"
    (short,) = cells.values()
    assert short["verdict"] == "broken"
    assert "checkpoint" in short["reason"]


@pytest.mark.slow
def test_a_failure_of_criu_is_not_the_mpis(command):
    never_accepted = "import socket; server = socket.create_server(('127.0.0.1', 0))\n"
    never_accepted += "client = socket.create_connection(server.getsockname()); print('up')"
    (command.folder / "waits.py").write_text(NAPS.format(never_accepted))
    common = ["--mpi", MPICH, "--env=checkpoint", "--set", "checkpoint-on=up"]
    assert "CRIU's dump failed" in command("run", "waits.py", *common, status=3)


def reply_without(capability):
    def sabotage(plan):
        fewer = tuple(name for name in PRIVILEGES.capabilities if name != capability)
        container = replace(plan.session.container, capabilities=fewer)
        return replace(plan.session, container=container), plan.job

    return reply_to(sabotage, mpi=OPENMPI, env="checkpoint")


def test_a_host_that_cannot_checkpoint_gives_a_skip():
    report = reply_without("SYS_ADMIN").report
    assert report.verdict == "skip"
    assert report.reason.startswith("this host cannot checkpoint")


@pytest.mark.slow
@pytest.mark.parametrize("capability", PRIVILEGES.capabilities)
def test_no_capability_can_be_spared(capability):
    if capability in ("CHOWN", "SETGID", "SETUID"):  # the runner needs these before CRIU does
        with pytest.raises(BrokenError, match="not permitted"):
            reply_without(capability)
    else:
        reply = reply_without(capability)
        report = reply.report
        assert report.verdict in ("broken", "skip")
        assert not reply.learned.proofs
        assert "CRIU" in report.reason


def test_a_job_that_was_never_restored_fails_the_proof():
    def with_no_checkpoint(plan):
        plan.job["probes"][0]["workload"]["cue"] = None
        return plan.session, plan.job

    report = report_of(with_no_checkpoint, env="checkpoint")
    assert report.verdict == "broken"
    assert "each rank is a new process" in report.reason
