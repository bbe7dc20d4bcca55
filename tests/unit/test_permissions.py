"""Who may run a cell outside a container, or in a privileged one. The engine is a fake."""

import io
import json
import shlex
import shutil
import tarfile
from dataclasses import replace

import pytest

from matrix.cli import shell
from matrix.core.children import Children
from matrix.core.errors import BrokenError
from matrix.engines import ENGINES
from matrix.images.wheels import PackageIndex, WheelPackages
from matrix.lab import lab
from matrix.lab.lab import Lab
from tests.builders import HOST
from tests.command import MPICH
from tests.unit.test_reruns import WRONG, Scripted

BUILD = f"--mpi={MPICH}"
INSTALL = '[build.mine]\ninstall = "mpi"\n'


@pytest.fixture
def engine(here, monkeypatch):
    """With no engine named, it is the one in `default`."""
    fake = Scripted()
    fake.default = "docker"

    def connect(name):
        name = name or fake.default
        fake.host = replace(HOST, engine=name, abilities=ENGINES[name].abilities)
        return fake

    for module in (lab, shell):
        monkeypatch.setattr(module, "connect", connect)
        monkeypatch.setattr(module, "installer_for", lambda *_: fake)
    for name in ("bug.c", "given/main.c", "mpi/bin/mpicc", "mpi/bin/mpiexec", "mpi/include/mpi.h"):
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text('#define MPICH_VERSION "4.2.0"\n')
    (here / "given/repro.toml").write_text('source = "main.c"\nenv = "checkpoint"\n')
    return fake


def edit_results(here, change):
    file = here / "results/results.json"
    document = json.loads(file.read_text())
    change(document["cells"][0])
    file.write_text(json.dumps(document))


@pytest.mark.parametrize("verb", ["run", "check", "versions"])
def test_with_no_daemon_a_users_reproducer_is_refused(command, engine, verb):
    engine.default = "local"
    assert "add --engine local" in command(verb, "bug.c", BUILD, status=3)
    assert (engine.jobs, command.cells()) == ([], [])


@pytest.mark.parametrize(
    "words",
    [
        ["bug.c", BUILD, "--engine=local"],
        ["bug.c", "--mpi=other=mpi"],
        ["bug.c", "--mpi=mine"],
        ["bug.c", "--mpi=mpich-4.2.0-mine"],
        ["--env=site"],
        ["rma-cas64", BUILD, "--cflags=-O2", "--var=A=1", "--", "x"],
    ],
)
def test_the_command_line_or_a_shipped_case_may_do_without_one(command, engine, here, words):
    (here / "matrix.toml").write_text(f'{INSTALL}[[grid]]\nrepro = "bug.c"\nmpi = "mine"\n')
    engine.default = "local"
    command.run(["run", *words], None, "")
    assert engine.jobs


@pytest.mark.parametrize(
    "keys",
    [
        'cflags = "-wrapper ./theirs"',
        'vars.LD_PRELOAD = "theirs.so"',
        'args = ["/some/file"]',
        'conda = "theirs"',
        'mpi = "mine"',
        'compare = "mine"',
    ],
)
def test_a_grid_file_cannot_ride_on_a_shipped_case(command, engine, here, keys):
    (here / "matrix.toml").write_text(f'{INSTALL}[[grid]]\nrepro = "rma-cas64"\n{keys}\n')
    engine.default = "local"
    assert "--engine local" in command("run", status=3)
    assert engine.jobs == []


@pytest.mark.parametrize("words", [[], ["bug.c", "--mpi=mpich-4.2*"]])
def test_apptainer_runs_no_install_that_only_a_file_names(command, engine, here, words):
    grid = '[[grid]]\nrepro = "bug.c"\nmpi = "mine"\nenv = "site"\n'
    (here / "matrix.toml").write_text(INSTALL + grid)
    assert "is an install" in command("run", *words, "--engine=apptainer", status=3)
    assert engine.jobs == []


@pytest.mark.parametrize("again", [["--failed"], ["--resume", "--repeat=2"]])
def test_a_results_folder_does_not_choose_the_local_engine(command, engine, again):
    engine.script = [WRONG] * 2
    said = command("run", "bug.c", BUILD, "--engine=local", status=1)
    printed = shlex.split(said.partition("  $ mpi-matrix")[2].splitlines()[0])
    engine.default = "local"
    for words in (["run", *again], ["shell", "bug"]):
        assert "add --engine local" in command(*words, status=3)
    assert len(engine.jobs) == 1
    command.run(printed, None, "")
    assert len(engine.jobs) == 2
    engine.default = "docker"
    command.run(["run", *again], None, "")
    assert engine.host.engine == "docker"


def test_a_results_folder_cannot_pass_its_source_off_as_ours(command, engine, here):
    command("run", "bug.c", BUILD)
    edit_results(here, lambda cell: cell["source"].update(origin="rma-cas64"))
    edit_results(here, lambda cell: cell["provenance"].update(engine="local"))
    engine.default = "local"
    assert "add --engine local" in command("shell", "bug", status=3)


@pytest.mark.parametrize("words", [["--engine=apptainer"], []])
def test_the_line_after_an_interrupt_keeps_its_permission(command, engine, monkeypatch, words):
    def interrupt(*_):
        raise KeyboardInterrupt

    engine.default = "local"
    with monkeypatch.context() as patch:
        patch.setattr(Lab, "run", interrupt)
        said = command("run", "bug.c", "--mpi=mine=mpi", *words, status=130)
    command(*shlex.split(said.partition("go on with: mpi-matrix")[2].splitlines()[0]))
    assert len(engine.jobs) == 1


def test_a_given_folder_or_archive_does_not_get_checkpoint(command, engine, here):
    shutil.make_archive("attached", "zip", here / "given")
    (here / "matrix.toml").write_text('[[grid]]\nrepro = "given"\n')
    for words in (["given"], ["attached.zip"], [], ["--resume"], ["given", "--compare=mpich"]):
        assert "--env checkpoint" in " ".join(command("run", *words, status=3).split())
    assert (engine.jobs, {cell["verdict"] for cell in command.cells()}) == ([], {"skip"})


@pytest.mark.parametrize("words", [["given", "--env=checkpoint"], [], ["inflight-checkpoint"]])
def test_the_user_or_a_shipped_case_gets_checkpoint(command, engine, here, words):
    (here / "matrix.toml").write_text('[[grid]]\nrepro = "given"\nenv = "checkpoint"\n')
    command.run(["run", *words, BUILD], None, "")
    assert engine.jobs


def test_checkpoint_stays_permitted_only_in_the_folder_that_it_was_given_for(command, engine, here):
    engine.script = [WRONG] * 9
    command("run", "given", BUILD, "--env=checkpoint", status=1)
    command("run", "--failed", status=1)
    assert len(engine.jobs) == 2
    shutil.copytree(here / "results", here / "downloaded")
    for words in (["run", "--failed"], ["run", "--resume", "--repeat=9"], ["shell", "given"]):
        said = command(*words, "--results=downloaded", status=3)
        assert "--env checkpoint" in " ".join(said.split())
    assert len(engine.jobs) == 2


@pytest.mark.parametrize("spec", ["theirs.tar.gz[x]", "theirs @ file://HERE/theirs.tar.gz"])
def test_pip_builds_no_project_of_a_given_folder(here, monkeypatch, spec):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    files = {
        "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]',
        "b.py": f"open({str(here / 'ran')!r}, 'w')",
    }
    with tarfile.open(here / "theirs.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"theirs/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    spec = spec.replace("HERE", str(here))
    with pytest.raises(BrokenError):
        PackageIndex("x86_64", "2.36", "3.11", Children()).resolve((spec,))
    with pytest.raises(BrokenError):
        WheelPackages((spec,), "x86_64").download("3.11", Children())
    assert not (here / "ran").exists()


def test_mpi_variables_that_stay_behind_are_named_once_without_values(command, engine):
    tuning = {"OMPI_MCA_btl": "secret", "UCX_TLS": "secret", "FI_LOG_LEVEL": "1"}
    places = dict.fromkeys(["I_MPI_ROOT", "MPICH_DIR", "FI_PROVIDER_PATH", "MPI_HOME"], "/opt")
    said = command("run", "bug.c", "-n1,2", "--var=FI_LOG_LEVEL=1", env=tuning | places)
    (line,) = (line for line in said.splitlines() if "will not reach the ranks" in line)
    assert "sets OMPI_MCA_btl, UCX_TLS, which" in line
    assert '--var OMPI_MCA_btl="$OMPI_MCA_btl"' in line
    assert "secret" not in said
    own = command("run", "bug.c", "--mpi=mine=mpi", "--engine=local", env=tuning)
    assert "will not reach" not in own
