"""Each test makes a set-up differ from its name, which its proof must refuse."""

from dataclasses import replace

import pytest

from matrix.cli.main import execute
from matrix.inputs.builds import catalogue, select
from matrix.lab.plan import plan_cell
from matrix.platforms.settings import SETTINGS
from tests.allocator_setting import Allocator
from tests.builders import BUILDS, HOST
from tests.command import HELLO, MPICH, OPENMPI
from tests.real.sabotage import launched_by, probe_groups, report_of

pytestmark = pytest.mark.docker


def refuted(sabotage, **cell):
    report = report_of(sabotage, **cell)
    assert report.verdict == "broken"
    return report.reason


def test_ranks_that_all_land_on_one_node_are_not_two_node():
    def launch_on_one_node(plan):
        return plan.session, launched_by(plan, "mpiexec", "-n", "2")

    assert "two nodes" in refuted(launch_on_one_node, env="two-node")


def test_another_release_is_not_the_named_build():
    def call_it_otherwise(plan):
        named = replace(plan.cell, build=BUILDS["mpich-5.0.1"])
        return plan.session, plan_cell(named, HOST, lambda request: plan.installation).job

    assert "the library is mpich-5.0.1" in refuted(call_it_otherwise)


def test_ranks_that_each_run_alone_are_not_a_world():
    def cut_off_from_the_launcher(plan):
        probe_groups(plan)[0]["start"][:0] = ["env", "-i"]
        return plan.session, plan.job

    assert "the world's size is 2" in refuted(cut_off_from_the_launcher)


def test_a_missing_compiler_is_not_the_programs_fault():
    def lose_the_compiler(plan):
        return plan.session, plan.job | {"environment": {"MPICH_CC": "no-such-gcc"}}

    assert "cannot compile our own probe.c" in refuted(lose_the_compiler)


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


def test_one_file_and_one_table_line_give_a_setting_its_own_image_and_proof(command, monkeypatch):
    monkeypatch.setitem(SETTINGS, "allocator", Allocator())
    grid = f"[[grid]]\nrepro = '{HELLO}'\nmpi = '{MPICH}'\n"
    with_it = f"{grid}set.allocator = 'jemalloc'\n"
    overruled = f"{with_it}vars.MALLOC_CONF = 'narenas:2'\n"
    (command.folder / "matrix.toml").write_text(grid + with_it + overruled)

    # In this process, where the table has the line. One worker meets the three cells in turn.
    assert execute(["run", "--jobs=1"]) == 3
    plain, added, refuted = sorted(command.cells(), key=lambda cell: len(cell["id"]))
    assert (plain["verdict"], added["verdict"]) == ("pass", "pass")
    assert added["image"] != plain["image"]
    assert "jemalloc has three arenas" in added["provenance"]["proved"]
    assert "-ljemalloc" in added["provenance"]["compile"]
    assert "MALLOC_CONF=narenas:3" in added["provenance"]["command"]
    assert "could not prove that jemalloc has three arenas" in refuted["reason"]
