from dataclasses import replace

from matrix.core import paths
from matrix.core.model.build import Conda
from matrix.core.model.image import ImageRequest
from matrix.engines import connect, installer_for
from tests.builders import a_cell
from tests.command import HELLO, MPICH, OPENMPI, PROGRAMS


def test_the_local_engine_runs_every_language_and_skips_the_rest_with_a_reason(command):
    builds = ["--mpi", OPENMPI, "--mpi", "mpich-4.0.2-debian12"]
    said = command("run", PROGRAMS / "hello", *builds, "--env=single,two-node", "--engine=local")
    assert "it isolates nothing" in said
    for cell in command.cells():
        can_run = (cell["mpi"], cell["env"]) == (OPENMPI, "single")
        assert cell["verdict"] == ("pass" if can_run else "skip")
        assert can_run or "containers" in cell["reason"]


def test_the_users_own_install_stands_beside_a_catalogue_build(command):
    with connect("local") as engine:
        own = installer_for(engine, None, lambda *_: None).install(
            ImageRequest(a_cell(OPENMPI).build)
        )
    builds = ["--mpi", f"mine={own.prefix}", "--mpi", MPICH]
    command("run", HELLO, *builds, "--engine", "local", env=own.variables)
    assert command.verdicts(lambda cell: cell["mpi"]) == {f"{OPENMPI}-mine": "pass", MPICH: "pass"}


def test_a_release_is_found_by_its_name_alone():
    cell = a_cell(MPICH)
    unpinned = replace(cell, build=replace(cell.build, origin=Conda()))
    with connect("local") as engine:
        installer = installer_for(engine, None, lambda *_: None)
        assert installer.exists(unpinned.build)
        installation = installer.install(ImageRequest(unpinned.build))
    assert any(package.startswith("mpich=5.0.2=") for package in installation.packages)
    assert installation.prefix.startswith(str(paths.cache()))
