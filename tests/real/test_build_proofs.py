"""Each test gives a stock build the name of a special one, which its proof must refuse."""

from dataclasses import replace

import pytest

from matrix.inputs.builds import catalogue, select
from matrix.lab.plan import plan_cell
from tests.builders import BUILDS, HOST
from tests.command import MPICH, OPENMPI
from tests.real.sabotage import launched_by, report_of

pytestmark = pytest.mark.docker


def report_under_the_name(named, mpi, **installed):
    def call_it_otherwise(plan):
        installation = replace(plan.installation, **installed)
        job = plan_cell(replace(plan.cell, build=named), HOST, lambda request: installation).job
        return plan.session, job

    return report_of(call_it_otherwise, mpi=mpi)


def test_debian_12_is_not_debian_13():
    report = report_under_the_name(replace(BUILDS[MPICH], distribution="debian13"), MPICH)
    assert report.verdict == "broken"
    assert "the C library of Debian 13: rank 0 has glibc '2.36'" in report.reason


@pytest.mark.parametrize("mpi", [OPENMPI, MPICH])
def test_a_stock_library_is_no_debug_build(mpi):
    (named,) = select(f"{mpi}-debug", catalogue())
    report = report_under_the_name(named, mpi)
    assert report.verdict == "broken"
    assert "source lines: rank 0 has library_source 'none'" in report.reason


def test_next_is_only_the_release_that_its_package_names():
    named = BUILDS["mpich-next"]
    assert report_under_the_name(named, MPICH, packages=("mpich=5.0.2-2",)).verdict == "pass"
    report = report_under_the_name(named, MPICH, packages=("mpich=5.1.0~b1-1",))
    assert report.verdict == "broken"
    assert "that of Debian unstable's package 5.1.0~b1-1" in report.reason


def test_a_rank_whose_input_is_closed_is_still_watched():
    """Intel MPI 2021.1 starts its ranks so."""

    def close_the_input(plan):
        command = plan.job["launcher"]["command"]
        return plan.session, launched_by(plan, *command, "sh", "-c", 'exec "$@" <&-', "sh")

    assert report_of(close_the_input).verdict == "pass"
