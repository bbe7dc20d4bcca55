"""A new setting or architecture is one file or entry, and one line in a table."""

from dataclasses import replace

import pytest

from matrix.core.errors import UsageError
from matrix.core.paths import CONTAINERS
from matrix.core.protocol.cluster import ContainerSpec
from matrix.platforms.environments import ENVIRONMENTS, checked_settings
from matrix.platforms.environments.architectures import environments_of_architectures
from matrix.platforms.settings import SETTINGS
from matrix.runner.steps.run_job import first_refuted
from tests.allocator_setting import Allocator
from tests.builders import a_cell, a_plan

RISCV = """
[riscv64]
platform = "linux/riscv64"
triple = "riscv64-linux-gnu"
debian = "riscv64"
qemu = "qemu-riscv64"
byte_order = "little"
machine = "riscv64"
pointer_bytes = 8
"""


def test_a_new_setting_gets_its_own_image_binary_and_proof(monkeypatch):
    monkeypatch.setitem(SETTINGS, "allocator", Allocator())
    assert checked_settings({"Allocator": ["JEMALLOC"]}) == {"allocator": ("jemalloc",)}
    with pytest.raises(UsageError, match="nearest is 'jemalloc'"):
        checked_settings({"allocator": ["jemaloc"]})

    plain, added = a_plan(a_cell()), a_plan(a_cell(settings={"allocator": "jemalloc"}))
    assert added.image_request.key != plain.image_request.key
    assert added.job["probes"][0]["key"] != plain.job["probes"][0]["key"]
    (before,), (after,) = (plan.job["workload"]["groups"] for plan in (plain, added))
    assert after["program"]["key"] != before["program"]["key"]
    assert "-ljemalloc" in after["program"]["compile"]
    assert after["variables"]["MALLOC_CONF"] == "narenas:3"


def test_a_little_endian_architecture_becomes_an_environment_with_its_own_proof(monkeypatch):
    table = (CONTAINERS / "architectures.toml").read_text() + RISCV
    found = {each.name: each for each in environments_of_architectures(table)}
    assert list(found)[-3:] == ["big-endian", "riscv64", "mixed-endian"]
    monkeypatch.setitem(ENVIRONMENTS, "riscv64", found["riscv64"])

    plan = a_plan(a_cell("mpich-4.0.2-debian12", "riscv64"))
    assert plan.image_request.foreign.debian == "riscv64"
    assert "qemu-riscv64" in plan.job["workload"]["groups"][0]["start"]
    claims = [claim for claim in plan.job["probes"][0]["claims"] if claim["fact"] == "machine"]
    assert first_refuted(claims, [{"machine": "riscv64 8"}] * 2) == ""
    assert "are riscv64 processes" in first_refuted(claims, [{"machine": "x86_64 8"}] * 2)


@pytest.mark.parametrize(
    ("need", "word"),
    [
        ({"capabilities": ("NET_ADMIN",)}, "NET_ADMIN"),
        ({"security": ("seccomp=unconfined",)}, "seccomp=unconfined"),
        ({"sysctls": {"net.core.somaxconn": "9"}}, "net.core.somaxconn"),
        ({"extra_hosts": {"second": "127.0.0.2"}}, "127.0.0.2"),
    ],
)
def test_a_containers_need_reaches_the_sdk_the_flags_and_compose(need, word):
    spec = ContainerSpec(memory=1).joined(replace(ContainerSpec(), **need))
    for rendered in (spec.sdk_arguments(), spec.flags(), spec.compose_keys()):
        assert word in str(rendered)
