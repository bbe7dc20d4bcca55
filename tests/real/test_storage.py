from dataclasses import replace

import pytest

from matrix.platforms.environments import ENVIRONMENTS
from matrix.runner.steps.run_job import first_refuted
from tests.builders import a_cell, a_plan
from tests.command import MPICH, PROGRAMS
from tests.real.sabotage import probe_groups, reply_to, report_of

pytestmark = pytest.mark.docker
OPENMPI = "openmpi-4.1.6"
DIES = "(until [ -e /storage/die ]; do sleep 1; done; rpc.nfsd 0) &"
STORAGE = ["nfs3", "nfs4", "nfs3-nolock", "nfs3-nolockd", "nfs3-crossmount", "glusterfs"]


def with_setup(plan, setup):
    return replace(plan.session, cluster=plan.session.cluster | {"setup": setup})


@pytest.mark.slow
def test_broken_locks_lose_data_under_both_io_components(command):
    # The loss is a race, which one run may miss on a busy machine.
    settings = ["--set", "io=ompio,romio", "--set", "variant=interleaved", "--repeat=5"]
    command("run", "interleaved-write", "--mpi", OPENMPI, "--env=nfs3,nfs3-nolock", *settings)
    assert command.verdicts(lambda cell: (cell["env"], cell["provenance"]["io"])) == {
        ("nfs3", "ompio"): "pass",
        ("nfs3", "romio321"): "pass",
        ("nfs3-nolock", "ompio"): "wrong",
        ("nfs3-nolock", "romio321"): "wrong",
    }


@pytest.mark.slow
def test_a_cell_that_hangs_with_a_lock_does_not_affect_the_next(command):
    (command.folder / "hog.py").write_text(
        "import fcntl, os, signal\n"
        "from mpi4py import MPI\n"
        "file = open('/storage/one-lock', 'a')\n"
        "fcntl.lockf(file, fcntl.LOCK_EX)\n"
        "if os.environ['HOG'] == 'yes': signal.pause()\n"
        "assert os.listdir() == []\n"
        "file.close()\n"
    )
    axis = ["--var", "HOG=yes", "--var", "HOG=no", "--set", "mount=noac+rsize=8192"]
    command("run", "hog.py", "--mpi", MPICH, "--env=nfs3", "--timeout=20", "-j1", *axis, status=1)
    assert [cell["verdict"] for cell in command.cells()] == ["hang", "pass"]
    assert {"noac", "rsize=8192"} <= set(command.cells()[1]["provenance"]["mount"].split(","))


def test_a_mount_that_is_not_what_the_cell_says_makes_it_broken():
    def mount_with_nolock(plan):
        return with_setup(plan, ENVIRONMENTS["nfs3-nolock"].setup(plan.context)), plan.job

    report = report_of(mount_with_nolock, env="nfs3")
    assert report.verdict == "broken"
    assert "keeps the other out: rank 0 has locks 'overlap'" in report.reason


def facts_found_in(env):
    def with_the_probe_of_nfs(plan):
        (probe,) = a_plan(a_cell(env="nfs3")).job["probes"]
        probe_groups(plan)[0]["program"] = probe["workload"]["groups"][0]["program"]
        return plan.session, plan.job

    reply = reply_to(with_the_probe_of_nfs, env=env)
    assert reply.report.verdict == "pass", reply.report.reason
    (facts,) = reply.learned.proofs.values()
    return facts


def refuted_by(facts, env, **cell):
    claims = ENVIRONMENTS[env].contribute(a_plan(a_cell(env=env, **cell)).context).claims
    return {claim["fact"] for claim in claims if first_refuted([claim], facts)}


def test_two_containers_on_a_local_disk_fail_every_claim_of_nfs_but_locking():
    facts = facts_found_in("two-node")
    assert refuted_by(facts, "nfs3") == {"boot", "file_system", "mount"}
    assert refuted_by(facts, "nfs3-nolockd") == {"boot", "file_system", "mount", "locks"}


@pytest.mark.slow
@pytest.mark.parametrize("real", STORAGE)
def test_an_environment_passes_its_own_proof_and_fails_every_other(real):
    facts = facts_found_in(real)
    assert [claimed for claimed in STORAGE if not refuted_by(facts, claimed)] == [real]
    if real != "glusterfs":
        assert refuted_by(facts, real, settings={"mount": "noac"}) == {"mount"}


@pytest.mark.slow
@pytest.mark.parametrize("mpi", ["openmpi-3.1.4", "openmpi", "mpich-3.2.1", "mvapich", "intelmpi"])
def test_every_family_and_language_runs_on_nfs(command, mpi):
    variants = "variant=cxx,mpi,python"
    command("run", PROGRAMS / "hello", "--mpi", mpi, "--env", "nfs3", "--set", variants)
    assert list(command.verdicts().values()) == ["pass"] * 3


@pytest.mark.slow
def test_a_server_that_dies_under_a_cell_is_not_the_mpis_fault():
    def with_a_server_that_dies(plan):
        serve = ["../../../bin/sh", "-c", f"/opt/mpi-matrix/guests/nfs-server; {DIES}"]
        plan.job["workload"]["groups"][0]["start"] = [
            "sh",
            "-c",
            "echo > /storage/die; sleep 3; echo > file; sync",
        ]
        plan.job["workload"]["timeout"] = 10
        return with_setup(plan, plan.session.cluster["setup"] | {"serve": serve}), plan.job

    report = report_of(with_a_server_that_dies, env="nfs3")
    assert (report.verdict, report.reason) == (
        "broken",
        "the mount on node0 no longer answers",
    )
