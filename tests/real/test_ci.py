"""The CI services cannot run here, so we lint our workflows and run the commands in our files."""

import json
import os
import shlex
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import yaml

from matrix import api
from matrix.engines import connect, installer_for
from matrix.images.layers import Layer, RunScript
from matrix.images.transfer import Registry
from tests.command import HELLO, MPICH, OPENMPI, PROGRAMS, ROOT
from tests.real.services import conda_program, docker, free_port, registry, running

BIN = Path(sys.executable).parent
GRID = [PROGRAMS / "endings", HELLO, "--mpi", OPENMPI, "--mpi", MPICH, "--set=variant=segfault"]
GRID += ["--var=TEXT=$HOME 'a' *"]
ARGS = shlex.join(map(str, GRID))


def shell(script, folder, **variables):
    variables = os.environ | variables | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=variables, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.decode()


def outputs_in(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines())


def test_two_grids_in_one_workflow_name_their_shards_apart(here):
    for name in "ab":
        step = shlex.quote(str(ROOT / "ci/github-step"))
        shell(f"{step} plan", here, ARGS=ARGS, SHARDS="", GITHUB_OUTPUT=name)
    assert outputs_in(here / "a")["prefix"] != outputs_in(here / "b")["prefix"]


def test_our_workflows_pass_actionlint(command):
    # The action is where the workflow's checkout would put it.
    shell(f"git init -q; cp -r {shlex.quote(str(ROOT))}/.github .", command.folder)
    (command.folder / ".mpi-matrix").symlink_to(ROOT)
    assert shell(conda_program("actionlint"), command.folder) == ""


@pytest.mark.docker
def test_the_actions_four_shards_give_what_one_run_gives(command, here):
    step, files = shlex.quote(str(ROOT / "ci/github-step")), ["OUTPUT", "STEP_SUMMARY"]
    given = {"ARGS": ARGS, **{f"GITHUB_{name}": str(here / name) for name in files}}
    shell(f"{step} plan", here, SHARDS="4", **given)
    for job in json.loads(outputs_in(here / "OUTPUT")["matrix"])["include"]:
        shell(f"{step} run", here, SHARD=job["shard"], **given)
    shell("find mpi-matrix-? -name '.*' -prune -exec rm -r {} +", here)  # as an artifact does
    shell(f"{step} report; rm -r mpi-matrix-?", here, **given)

    assert "4 cells: 2 pass, 2 crash" in (here / "STEP_SUMMARY").read_text()
    for name in ("junit.xml", "grid.html"):
        assert "last words of the last rank" in (here / "results" / name).read_text()
    command("run", *GRID, "--results=whole")
    assert command("diff", "whole", "results") == "4 cells: 4 unchanged\n"
    assert "verdict: crash" in command("shell", f"endings/{MPICH}", typed="run-cell", status=1)


@pytest.mark.docker
def test_the_gitlab_templates_commands_plan_run_and_merge(command, here):
    plan = yaml.safe_load((ROOT / "ci/gitlab.yml").read_text())["mpi-matrix plan"]["script"][-1]
    shell(plan, here, MPI_MATRIX_ARGS=ARGS, MPI_MATRIX_SHARDS="2")
    child = yaml.safe_load((here / "mpi-matrix.yml").read_text())
    for index in "12":
        script = "\n".join(child["mpi-matrix shard"]["script"])
        shell(script, here, CI_NODE_INDEX=index, CI_NODE_TOTAL="2")
    shell("\n".join(child["mpi-matrix report"]["script"]), here)
    assert [cell["options"]["variables"] for cell in command.cells()] == [
        {"TEXT": "$HOME 'a' *"}
    ] * 4
    assert (here / child["mpi-matrix report"]["artifacts"]["reports"]["junit"]).exists()


@pytest.mark.docker
@pytest.mark.needs("socat", "openssl")
def test_the_gitlab_shard_waits_for_a_tls_daemon_that_starts_late(command, here):
    daemon = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    if not daemon.startswith("unix://"):
        pytest.skip("the daemon is not on a Unix socket")
    child = yaml.safe_load(command("plan", "--format=gitlab", HELLO, "--mpi", MPICH))
    job, port = child["mpi-matrix shard"], free_port()
    variables = {
        name: value.replace("/certs", str(here)).replace("docker:2376", f"localhost:{port}")
        for name, value in job["variables"].items()
    }
    assert variables["DOCKER_HOST"] == f"tcp://localhost:{port}"
    # As the service does, this writes the client's files into its folder and then listens.
    service = f"""sleep 4; mkdir "$DOCKER_TLS_CERTDIR/client"; cd "$DOCKER_TLS_CERTDIR/client"
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem \\
            -addext subjectAltName=DNS:localhost
        cp cert.pem ca.pem
        files=cert=cert.pem,key=key.pem,cafile=ca.pem
        exec socat OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,$files \\
            UNIX-CONNECT:{daemon.removeprefix("unix://")}"""
    with running(["sh", "-ec", service], env=os.environ | variables):
        script = "\n".join(job["script"])
        said = shell(script, here, CI_NODE_INDEX="1", CI_NODE_TOTAL="1", **variables)
    assert "1 cell: 1 pass" in said


@pytest.mark.docker
@pytest.mark.needs("docker-registry")
def test_an_image_that_the_cache_has_is_not_built_and_none_is_pushed_unasked(here):
    said = []
    layer = Layer("test", (RunScript("test.sh", "echo built", (uuid.uuid4().hex,)),))

    def build_then_forget(cache):
        with connect("docker") as engine:
            installer = installer_for(engine, None, lambda _, line: said.append(line), cache)
            docker("rmi", installer.builder().build([layer]))
        return sum(line.endswith(": built") for line in said)

    with registry(here) as address:
        built = [build_then_forget(Registry(f"{address}/c", push)) for push in (False, True, False)]
    assert built == [1, 2, 2]


@pytest.mark.docker
def test_the_pytest_example_passes(here):
    example = shlex.quote(str(ROOT / "examples/test_with_pytest.py"))
    assert "2 passed" in shell(f"pytest -p no:cacheprovider {example}", here)


@pytest.mark.docker
def test_the_api_gives_its_own_selection_and_loads_the_whole(here):
    api.run(HELLO, mpi=MPICH)
    (cell,) = api.run(HELLO, mpi=[MPICH], ranks=3, options=["--", "an argument"])
    assert (cell.ranks, cell.verdict, cell.as_expected) == (3, "pass", True)
    assert "of 3" in cell.log.read_text()
    assert [each.ranks for each in api.load()] == [2, 3]
    with pytest.raises(api.MatrixError, match="unknown environment"):
        api.run(HELLO, env="nfs9")
