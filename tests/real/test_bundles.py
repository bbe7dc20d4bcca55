import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.command import ENDINGS, HELLO, MPICH, OPENMPI
from tests.real.services import (
    assert_shows,
    debian_with_our_certificates,
    docker,
    registry,
    shown_by,
)

pytestmark = pytest.mark.docker
slow = pytest.mark.slow
CELLS = [
    ("wrong", ["cart-sub-empty", "--mpi=mpich-4.3.1"]),
    ("crash", [ENDINGS, "--mpi", OPENMPI, "--set=variant=segfault"]),
    ("hang", [ENDINGS, "--mpi", MPICH, "--set=variant=hang"]),
    ("wrong", ["lock-check", "--mpi", MPICH, "--env=nfs3-nolock"]),
    ("wrong", ["external32", "--mpi=mpich-4.0.2-debian12", "--env=big-endian"]),
]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with registry(tmp_path_factory.mktemp("registry")) as serving:
        yield serving


@pytest.mark.parametrize(
    ("verdict", "selection"),
    [
        CELLS[-1],
        pytest.param(
            "wrong",
            ["lock-check", "--mpi", MPICH, "--env=nfs3-nolock", "--set=guests=qemu"],
            marks=slow,
        ),
        pytest.param("pass", [HELLO, "--env=mixed-endian"], marks=slow),
        pytest.param(
            "error", ["long-double", "--mpi=mpich-4.0.2-debian12", "--env=i386"], marks=slow
        ),
        pytest.param("pass", [HELLO, "--mpi", MPICH, "--env=roce"], marks=slow),
        pytest.param(
            "hang",
            ["docker0", "--mpi=openmpi-4.1.6", "--set=network=docker0", "--set=variant=plain"],
            marks=slow,
        ),
        pytest.param("pass", [HELLO, "--env=aarch64", "--mpi=mpich-4.0.2-debian12"], marks=slow),
        pytest.param(
            "pass", [HELLO, "--env=big-endian", "--mpi=openmpi-4.1.4-debian12"], marks=slow
        ),
    ],
)
def test_a_bundle_shows_its_cell_with_no_flag_and_no_network(command, bundle, verdict, selection):
    command("run", *selection)
    made = bundle()
    assert made["run"] == f"docker run --rm {made['image']}"
    assert_shows(made["image"], verdict)


@slow
@pytest.mark.parametrize(("verdict", "selection"), CELLS)
@pytest.mark.needs("docker-registry")
def test_a_bundle_survives_an_archive_and_a_registry(command, bundle, address, verdict, selection):
    command("run", *selection)
    made = bundle("--save", "bug image.tar", "--push", "--tag", f"{address}/bugs")
    image = made["image"]
    assert made["run"] == f"docker run --rm {image}"
    docker("rmi", image)
    docker("load", "-i", command.folder / "bug image.tar")
    (command.folder / "bug image.tar").unlink()
    assert_shows(image, verdict)
    docker("rmi", image)
    assert made["pushed"] in docker("pull", image).stdout
    assert_shows(image, verdict)


def test_a_bundle_has_the_source_as_it_ran_and_nothing_of_this_machine(command, bundle):
    source = command.folder / "bad é.c"
    source.write_text(HELLO.read_text().replace("return MPI_Finalize()", "return !MPI_Finalize()"))
    private = {"MY_TOKEN": "hunter2", "ftp_proxy": "http://me:hunter2@127.0.0.1:9"}
    command("run", source, "--mpi", MPICH, status=1, env=private)
    source.write_text("edited since")
    made = bundle("--report", "report.md", env=private)
    image, report = made["image"], (command.folder / "report.md").read_text()

    script = "run-cell; sed -i 's/!MPI/MPI/' *.c; run-cell; which gdb; id -un"
    said = shown_by(image, "shell", "-c", script)[1]
    assert re.findall(r"verdict: (\w+)", said) == ["wrong", "pass"]
    assert said.split()[-2:] == ["/usr/bin/gdb", "mpi"]

    assert report.splitlines()[1] == f"docker run --rm {image}"
    assert "return !MPI_Finalize()" in report
    assert "HYDRA build details" in report
    (about,) = json.loads(docker("inspect", image).stdout)
    assert about["Config"]["Labels"]["org.opencontainers.image.title"] == command.cells()[0]["id"]
    files = [path for path in (command.folder / made["context"]).rglob("*") if path.is_file()]
    history = docker("history", "--no-trunc", image).stdout
    everything = [report, json.dumps(about["Config"]), history, *map(Path.read_text, files)]
    for secret in ("hunter2", str(command.folder), f"{Path.home()}/"):
        assert not any(secret in text for text in everything), secret


def test_a_failure_that_does_not_show_is_said_and_not_pushed(command, bundle):
    # Only a cell's root is read-only.
    look = "import os\nfrom mpi4py import MPI\nassert not os.statvfs('/').f_flag & os.ST_RDONLY\n"
    (command.folder / "elusive.py").write_text(look)
    command("run", "elusive.py", "--mpi", MPICH, status=1)
    made = bundle(
        "--push", "--tag=mpi-matrix-test/elusive", "--report=report.md", "--no-check", status=1
    )
    assert "The failure did not show" in made["all"]
    assert "pushed" not in made
    assert "it gave `pass` and not the `wrong`" in (command.folder / "report.md").read_text()


@slow
def test_an_image_that_fails_in_another_way_is_not_taken_for_the_cell(command, bundle):
    look = "import os\nfrom mpi4py import MPI\nin_a_cell = os.statvfs('/').f_flag & os.ST_RDONLY\n"
    look += "raise SystemExit('WRONG: the sum is 5' if in_a_cell else 'error: no parameters')\n"
    (command.folder / "other.py").write_text(look)
    command("run", "other.py", "--mpi", MPICH, "-n1", status=1)
    made = bundle("--report=report.md", "--no-check", status=1)
    assert "fails in another way" in made["all"]
    assert "error: no parameters" in (command.folder / "report.md").read_text()


def test_a_flaky_cells_bundle_repeats_until_it_fails(command, bundle):
    coin = "import os\nfrom mpi4py import MPI\nassert os.urandom(1)[0] % 2\n"
    (command.folder / "coin.py").write_text(coin)
    command("run", "coin.py", "--mpi", MPICH, "-n1", "--repeat=20", status=1)
    status, said = shown_by(bundle()["image"])
    runs = int(re.search(r"It failed in 1 of (\d+) runs here", said)[1])
    assert (status, said.count(": pass\n")) == (1, runs - 1)
    assert re.search(r"reported: +wrong \d+/20", said)


@pytest.mark.needs("docker-registry")
def test_a_refused_push_is_reported_as_failed(command, bundle):
    command("run", HELLO, "--mpi", MPICH)
    with registry(command.folder, read_only=True) as address:
        tag = f"{address}/bugs:1"
        assert "the push of" in bundle("--push", "--tag", tag, status=3)["all"]
    docker("rmi", tag)


@slow
@pytest.mark.parametrize(
    ("selection", "flag"),
    [
        (["inflight-checkpoint", "--set=variant=short"], "--cap-add=SYS_ADMIN"),
        ([HELLO, "-n64"], "--shm-size=4096m"),
    ],
)
def test_a_bundle_names_the_flags_that_it_lacks(command, bundle, selection, flag):
    command("run", *selection, "--mpi", MPICH)
    made = bundle()
    status, said = shown_by(made["image"])
    assert status == 3
    assert flag in said.splitlines()[0]
    assert made["run"] in said
    assert_shows(made["image"], "pass", flags=shlex.split(made["run"])[3:-1])


@pytest.mark.needs("docker-compose")
def test_a_two_node_bundle_comes_with_a_compose_file(command, bundle):
    command("run", ENDINGS, "--mpi", MPICH, "--env=two-node", "--set=variant=segfault")
    made = bundle()
    status, said = shown_by(made["image"])
    assert (status, "needs two containers" in said) == (3, True)
    file = command.folder / made["context"] / "compose.yaml"
    assert shown_by(made["image"], "compose") == (0, file.read_text())
    compose = ["docker-compose", "-p", f"mpi-matrix-test-{os.getpid()}", "-f", file]
    try:
        done = subprocess.run([*compose, "up", "--exit-code-from=node0"], capture_output=True)
    finally:
        subprocess.run([*compose, "down", "--volumes"], capture_output=True)
    assert (done.returncode, b"verdict: crash" in done.stdout) == (1, True), done


@slow
def test_the_build_context_makes_the_same_bundle_from_debian(command, bundle):
    command("run", "cart-sub-empty", "--mpi=mpich-4.3.1")
    made = bundle()
    with debian_with_our_certificates() as base:
        options = [f"--build-arg=BASE={base}", "--network=host", "-t", made["image"]]
        docker("rmi", made["image"])
        docker("build", *options, command.folder / made["context"])
        assert_shows(made["image"], "wrong")
