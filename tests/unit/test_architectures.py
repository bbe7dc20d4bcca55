"""How each host runs the ranks of each architecture, and what is proved of them."""

from dataclasses import replace

import pytest

from matrix.core.errors import UnavailableError
from matrix.runner.steps.run_job import first_refuted
from tests.builders import HOST, a_cell, a_plan

DEBIAN = "mpich-4.0.2-debian12"
ARM = replace(HOST, platform="linux/arm64")


@pytest.mark.parametrize(
    ("env", "host", "starter", "on_crash", "timeout"),
    [
        ("i386", HOST, "start-i386", "trace", 60),
        ("i386", replace(HOST, emulated=True), "qemu-i386", "core", 300),
        ("i386", ARM, "qemu-i386", "core", 300),
        ("aarch64", HOST, "qemu-aarch64", "core", 300),
        ("aarch64", ARM, "", "trace", 60),
    ],
)
def test_qemu_runs_only_what_the_host_cannot(env, host, starter, on_crash, timeout):
    workload = a_plan(a_cell(DEBIAN, env), host).job["workload"]
    (group,) = workload["groups"]
    assert (group["starter"], group["on_crash"], workload["timeout"]) == (
        starter,
        on_crash,
        timeout,
    )


def test_a_host_of_the_architecture_runs_any_build_and_still_proves_its_machine():
    cell = a_cell("mpich-5.0.2", "aarch64")
    with pytest.raises(UnavailableError, match="no aarch64 version"):
        a_plan(cell)
    plan = a_plan(cell, ARM)
    assert plan.image_request == a_plan(replace(cell, environment="single"), ARM).image_request
    claims = [claim for claim in plan.job["probes"][0]["claims"] if claim["fact"] == "machine"]
    assert first_refuted(claims, [{"machine": "aarch64 8"}] * 2) == ""
    assert first_refuted(claims, [{"machine": "x86_64 8"}] * 2)


def test_the_name_of_a_32_bit_machine_is_not_enough():
    claims = a_plan(a_cell(DEBIAN, "i386")).job["probes"][0]["claims"]
    claims = [claim for claim in claims if claim["fact"] == "machine"]
    assert first_refuted(claims, [{"machine": "i686 4"}] * 2) == ""
    assert "pointers of 4 bytes" in first_refuted(claims, [{"machine": "i686 8"}] * 2)
