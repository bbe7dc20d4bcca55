from dataclasses import replace

import pytest

from matrix.lab.plan import plan_cell
from tests.builders import BUILDS, HOST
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
