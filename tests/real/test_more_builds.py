"""Builds that need an image of their own: other distributions, and a wheel with two launchers."""

import re
from dataclasses import replace

import pytest

from matrix.core.model.cell import Options
from matrix.platforms.distribution import DISTRIBUTIONS
from tests.command import ENDINGS, PROGRAMS, InProcessCommand
from tests.real.sabotage import launched_by, report_of
from tests.real.services import assert_shows

pytestmark = [pytest.mark.docker, pytest.mark.slow]


def test_a_bundle_of_debian_13_is_built_on_it(command, here, bundle):
    command("run", ENDINGS, "--mpi=openmpi-5.0.7-debian13", "--set=variant=segfault")
    (cell,) = command.cells()
    assert "the ranks have the C library of Debian 13" in cell["provenance"]["proved"]
    made = bundle()
    assert_shows(made["image"], "crash")
    assert "debian:13-slim" in (here / made["context"] / "Dockerfile").read_text()


@pytest.mark.parametrize("mpi", ["openmpi-5.0.7-debian13", "mpich-4.2.1-debian13"])
@pytest.mark.parametrize("env", ["aarch64", "big-endian"])
def test_debian_13_runs_under_emulation(command, mpi, env):
    variants = "--set=variant=c,cxx,mpi_f08,python"
    command("run", PROGRAMS / "hello", "--mpi", mpi, "--env", env, variants)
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


def test_gforker_gives_every_verdict():
    """This wheel has both launchers."""
    verdicts = {"segfault": "crash", "abort": "wrong", "error": "error", "talk": "pass"}
    verdicts["hang"] = "hang"

    def use_gforker(plan):
        _, *flags = plan.job["launcher"]["command"]
        return plan.session, launched_by(plan, "/opt/mpi/bin/mpiexec.gforker", *flags)

    for ending, verdict in verdicts.items():
        options = Options(args=(ending,), timeout=4)
        source = ENDINGS / "main.c"
        report = report_of(use_gforker, source=source, mpi="mpich-4.1.3-pypi", options=options)
        assert report.verdict == verdict, report.reason
