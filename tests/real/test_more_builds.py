"""Builds that need an image of their own: other distributions, debug builds and old sources."""

import re
from dataclasses import replace

import pytest

from matrix.distribution import DISTRIBUTIONS
from tests.command import HELLO, PROGRAMS, InProcessCommand
from tests.real.test_bundles import ENDINGS, assert_shows, bundle, shown_by

pytestmark = [pytest.mark.docker, pytest.mark.slow]
__all__ = ["bundle"]


def test_a_bundle_of_debian_13_is_built_on_it(command, here, bundle):
    command("run", ENDINGS, "--mpi=openmpi-5.0.7-debian13", "--set=variant=segfault")
    (cell,) = command.cells()
    assert "the ranks have the C library of Debian 13" in cell["provenance"]["proved"]
    made = bundle()
    assert_shows(made["image"], "crash")
    assert "debian:13-slim" in (here / made["context"] / "Dockerfile").read_text()


@pytest.mark.parametrize("mpi", ["openmpi-5.0.7-debian13", "mpich-4.2.1-debian13"])
def test_debian_13_is_big_endian_too(command, mpi):
    variants = "--set=variant=c,cxx,mpi_f08,python"
    command("run", PROGRAMS / "hello", "--mpi", mpi, "--env=big-endian", variants)
    assert set(command.verdicts().values()) == {"pass"}


def test_next_is_named_by_what_the_index_has(here, monkeypatch):
    """Debian 13 stands in for unstable, so that the test knows which release must come."""
    stable = DISTRIBUTIONS["debian13"]
    stand_in = replace(DISTRIBUTIONS["unstable"], codename=stable.codename, image=stable.image)
    monkeypatch.setitem(DISTRIBUTIONS, "unstable", stand_in)
    command = InProcessCommand(here)
    command("run", PROGRAMS / "hello", "--mpi=mpich-next", "--set=variant=c,python")
    assert command.verdicts() == {"c": "pass", "python": "pass"}
    ran = command.cells()[0]["provenance"]
    assert ran["package"].startswith("mpich=4.3.0+really4.2.1-")
    assert re.match(r"MPICH Version: 4\.2\.1", ran["library"])


@pytest.mark.parametrize("mpi", ["openmpi-4.1.4-debug", "mpich-4.0.2-debug"])
def test_gdb_shows_the_librarys_source_in_a_debug_bundle(command, bundle, mpi):
    command("run", ENDINGS, "--mpi", mpi, "--set=variant=hang")
    (cell,) = command.cells()
    assert "the library's own checks are on" in cell["provenance"]["proved"]
    image = bundle()["image"]
    script = "gdb -batch -ex 'list PMPI_Wtick' /opt/mpi/lib/libmpi.so"
    status, said = shown_by(image, "shell", "-c", script)
    assert status == 0
    assert re.search(r"^\d+\tdouble MPI_Wtick\(void\)", said, re.MULTILINE), said


def test_an_old_mpich_builds_with_fortran_and_runs_under_gforker(command, here):
    # As a debug build, it shares most of its objects with the one above.
    (here / "matrix.toml").write_text(
        '[build.old]\ndebian = "mpich"\ndebug = true\n'
        'configure = "--with-device=ch3:nemesis --with-pm=gforker"\n'
    )
    command("run", ENDINGS, "--mpi=old", "--set=variant=segfault,abort,error,hang,talk")
    assert command.verdicts() == {
        "segfault": "crash",
        "abort": "wrong",
        "error": "error",
        "hang": "hang",
        "talk": "pass",
    }
    said = command("run", PROGRAMS / "hello", "--mpi=old", "--set=variant=mpif-h")
    assert "1 pass" in said
    shown = " ".join(command("show", command.cells()[0]["id"]).split())
    assert "we added FFLAGS=-fallow-argument-mismatch" in shown
    assert "gforker, which uses one node only" in command(
        "run", HELLO, "--mpi=old", "--env=two-node"
    )
