"""The CI services cannot run here, so we lint our workflows and run the commands in our files."""

import glob
import io
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import uuid
from pathlib import Path

import pytest
import yaml

from matrix import api
from matrix.engines import connect, installer_for
from matrix.images.archive import add_file
from matrix.images.daemon import Daemon
from matrix.images.folder import ImageFolder
from matrix.images.layers import Layer, RunScript
from matrix.images.transfer import Registry, import_root
from tests.command import ENDINGS, HELLO, MPICH, OPENMPI, ROOT
from tests.real.ci_services import ACTIONS, GitHub, GitLab
from tests.real.services import conda_program, docker, free_port, registry, running

BIN = Path(sys.executable).parent
SERVICES = [GitHub, GitLab]


def shell(script, folder, **variables):
    variables = os.environ | variables | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=variables, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.decode()


def test_our_workflows_pass_actionlint(command):
    # The action is where the workflow's checkout would put it.
    shell(f"git init -q; cp -r {shlex.quote(str(ROOT))}/.github .", command.folder)
    (command.folder / ".mpi-matrix").symlink_to(ROOT)
    assert shell(conda_program("actionlint"), command.folder) == ""


def test_we_call_the_actions_as_the_stand_in_plays_them():
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    for file in [*ROOT.glob(".github/workflows/*.yml"), *ROOT.glob("examples/*.yml")]:
        jobs = yaml.safe_load(file.read_text())["jobs"].values()
        steps += [step for job in jobs for step in job.get("steps", ())]
    calls = [step for step in steps if step.get("uses", "").startswith("actions/")]
    assert {step["uses"] for step in calls} == ACTIONS.keys()
    assert all(step.get("with", {}).keys() <= ACTIONS[step["uses"]] for step in calls)


def project_in(folder, grid):
    """Return a project with a grid, and with a folder `results` of its own."""
    (folder / "project/results").mkdir(parents=True)
    (folder / "project/results/paper.txt").touch()
    (folder / "project/matrix.toml").write_text(grid)
    return folder / "project"


@pytest.mark.parametrize("kind", SERVICES)
def test_a_project_with_no_grid_gets_an_error(here, kind):
    (here / "project").mkdir()
    service = kind(here / "project", here / "service")
    assert service.call() == 2
    assert "nothing to plan" in service.log


@pytest.mark.parametrize("kind", SERVICES)
def test_a_grid_that_only_skips_or_loses_every_shard_is_red_and_published(here, kind):
    service = kind(project_in(here, f"[[grid]]\nrepro = '{HELLO}'\nmpi = '{MPICH}'"), here / "ci")
    assert service.call(args="--engine local --env two-node") == 3
    assert [cell.verdict for cell in api.load(service.results)] == ["skip"]
    assert service.call(lost=[1]) == 3
    assert "<error" in (service.results / "junit.xml").read_text()
    assert not (service.results / "paper.txt").exists()


@pytest.mark.docker
def test_results_survive_githubs_artifacts_a_lost_shard_and_a_second_call(command, here):
    project = project_in(here, "")
    names = [".done", "a:b*?.txt", 'd|"<>/c', "Case", "case"]
    script = f"mkdir -p out/'d|\"<>'; cd out; touch {shlex.join(names)}; cd ..; "
    (project / "go.sh").write_text(script + "mpicc main.c && mpiexec -n 2 ./a.out")
    shutil.copytree(HELLO.parent, project, dirs_exist_ok=True, ignore=lambda *_: ["repro.toml"])
    github, words = GitHub(project, here / "ci"), f"go.sh --mpi {MPICH} --mpi {OPENMPI} --keep out"
    assert github.call(args=words, cache=False, lost=[2]) == 3
    assert "1 pass" in github.summary and "::error" in github.log
    assert github.rerun([2]) == 0
    first = github.results
    assert github.call(args=words, cache=False, lost=[1, 2]) == 3
    assert first in github.artifacts.values() and first != github.results

    shell("tar -xf other-files.tar", first)
    assert [cell.verdict for cell in api.load(first)] == ["pass", "pass"]
    assert [len(list(first.rglob(f"out/{glob.escape(name)}"))) for name in names] == [2] * 5
    command("merge", first, "--results=copy")


@pytest.mark.slow
@pytest.mark.docker
@pytest.mark.parametrize("kind", SERVICES)
def test_only_a_new_failure_or_a_lost_shard_turns_a_pipeline_red(command, here, kind):
    grid = "[[grid]]\nrepro = '{}'\nargs = 'segfault'\nmpi = {}\n"
    project = project_in(here, grid.format("first.c", [MPICH, OPENMPI]))
    for name in ("first.c", "second.c"):
        shutil.copy(ENDINGS / "main.c", project / name)
    service, words = kind(project, here / "ci"), shlex.quote("--var=TEXT=$HOME 'a' *")
    assert service.call(args=words) == 1
    assert "last words of the last rank" in (service.results / "junit.xml").read_text()
    command("run", "--grid", project / "matrix.toml", *shlex.split(words), status=1)
    assert command("diff", "results", service.results) == "2 cells: 2 unchanged\n"
    cached = set(service.caches)
    assert len(cached) == 2

    with (project / "matrix.toml").open("a") as file:
        file.write(command("report", "--format=expect", "--results", service.results))
    assert service.call(args=words) == 0
    assert set(service.caches) == cached
    assert service.call(args=words, lost=[1]) == 3
    with (project / "matrix.toml").open("a") as file:
        file.write(grid.format("second.c", [MPICH]))
    assert service.call(args=words) == 1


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
        if name.startswith("DOCKER_")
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
def test_an_image_that_the_cache_has_is_not_built_and_none_is_pushed_unasked(here, monkeypatch):
    monkeypatch.setenv("MPI_MATRIX_REGISTRY_USER", "me")
    monkeypatch.setenv("MPI_MATRIX_REGISTRY_PASSWORD", "secret")
    said = []
    layer = Layer("test", (RunScript("test.sh", "echo built", (uuid.uuid4().hex,)),))

    def build_then_forget(cache):
        with connect("docker") as engine:
            installer = installer_for(engine, None, lambda _, line: said.append(line), cache)
            docker("rmi", installer.builder().build([layer]))
        return sum(line.endswith(": built") for line in said)

    with registry(here, login=("me", "secret")) as address:
        built = [build_then_forget(Registry(f"{address}/c", push)) for push in (False, True, False)]
    assert built == [1, 2, 2]


@pytest.mark.docker
def test_an_image_comes_back_from_a_folder_as_it_was(here):
    tag, root = f"mpi-matrix/test:{uuid.uuid4().hex}", io.BytesIO()
    with tarfile.open(fileobj=root, mode="w") as files:
        add_file(files, "name", tag.encode())
    root.seek(0)
    daemon, described = Daemon(), []
    import_root(daemon, root, tag, "amd64")
    for _ in range(2):
        folder = ImageFolder(here)
        folder.provide(daemon, [tag])
        folder.save()
        described.append([daemon.inspect(tag)[key] for key in ("RootFS", "Config")])
        docker("rmi", tag)
    assert described[0] == described[1]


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
