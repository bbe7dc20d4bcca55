"""`openmpi-next` and `mpich-next`, against an index that the test writes."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from matrix.core.children import Children
from matrix.core.errors import BrokenError, HostLacksError, UnavailableError, UsageError
from matrix.core.model.build import upstream_version
from matrix.core.model.image import ImageRequest
from matrix.core.model.result import Provenance
from matrix.engines.engine import ImageInstaller
from matrix.images import debian, resolver
from matrix.images.layers import tag_for
from matrix.images.toolchain import platform_named
from matrix.inputs.builds import catalogue, matcher, select
from matrix.investigate.bundle import check_same_release
from matrix.lab.fingerprint import RunTarget, fingerprint
from matrix.lab.plan import plan_cell
from matrix.platforms.distribution import DISTRIBUTIONS
from matrix.runner.steps.run_job import first_refuted
from tests.builders import BUILDS, HOST, INSTALLATION, a_cell, a_result

NEXT = BUILDS["openmpi-next"]
TODAY = {"libc6": "2.43-7", "python3": "3.14.8-1", "gcc": "4:16.1.0-3"}
TODAY |= dict.fromkeys(NEXT.origin.packages, "6.0.0~rc2-2")


class Designer(ImageInstaller):
    def install(self, request):
        raise NotImplementedError


def designer(base=None):
    return Designer(SimpleNamespace(host=HOST, children=Children()), print, base)


@pytest.fixture
def layers_with(monkeypatch):
    def design(versions):
        index = "".join(f"Package: {n}\nSource: s\nVersion: {v}\n\n" for n, v in versions.items())
        monkeypatch.setattr(debian, "current_index", lambda *_: index)
        resolver._versions.cache_clear()
        return designer().design(ImageRequest(NEXT)).layers

    yield design
    resolver._versions.cache_clear()


def plan_with(version):
    installation = replace(INSTALLATION, key=version, packages=(f"openmpi-bin={version}",))
    return plan_cell(a_cell("openmpi-next"), HOST, lambda request: installation)


@pytest.mark.parametrize(
    ("debians", "upstream"),
    [
        ("6.0.0~rc2-2", "6.0.0"),
        ("4:16.1.0-3", "16.1.0"),
        ("4.3.0+really4.2.1-1", "4.2.1"),
        ("5.0+ds-1+b2", "5.0"),
    ],
)
def test_the_release_within_debians_version(debians, upstream):
    assert upstream_version(debians) == upstream


@pytest.mark.parametrize("selector", ["all", "openmpi", "openmpi-*", "openmpi>=5"])
def test_a_wide_selector_runs_no_next_build_but_its_expectations_hold_there(selector):
    assert NEXT not in select(selector, catalogue())
    assert matcher(selector)(NEXT)
    assert not matcher("openmpi<6")(NEXT)


def test_the_image_follows_the_index(layers_with):
    def tags(versions):
        layers = layers_with(versions)
        return [tag_for(layers[:n], "base", platform_named(HOST.platform)) for n in (1, 2)]

    assert "openmpi-bin=6.0.0~rc2-2" in layers_with(TODAY)[-1].steps[0].arguments
    base, top = tags(TODAY)
    assert tags(TODAY | {"nano": "9"}) == [base, top]
    same_base, other_top = tags(TODAY | {"openmpi-bin": "6.0.0-1"})
    assert (same_base, other_top != top) == (base, True)
    assert tags(TODAY | {"python3": "3.15.0-1"})[0] != base


def test_a_package_that_has_left_is_named(layers_with):
    with pytest.raises(BrokenError, match="Debian unstable has no libopenmpi-dev for amd64 today"):
        layers_with({name: each for name, each in TODAY.items() if name != "libopenmpi-dev"})


def test_the_library_must_be_the_release_that_was_installed():
    claims = [
        c for c in plan_with("6.0.0~rc2-2").job["probes"][0]["claims"] if c["fact"] == "library"
    ]
    assert not first_refuted(claims, [{"library": "Open MPI v6.0.0rc2, package: Debian"}])
    refuted = first_refuted(claims, [{"library": "Open MPI v5.0.11"}])
    assert "that of Debian unstable's package 6.0.0~rc2-2" in refuted


def test_a_result_of_an_earlier_package_is_neither_resumed_nor_bundled():
    earlier, later = plan_with("6.0.0~rc2-2"), plan_with("6.0.0-1")
    target = RunTarget("docker", HOST.platform, None)
    assert len({fingerprint(p.cell, target, p.installation) for p in (earlier, later)}) == 2
    result = a_result(mpi=NEXT.id, provenance=Provenance(package="openmpi-bin=6.0.0~rc2-2"))
    check_same_release(result, earlier)
    with pytest.raises(UsageError, match="openmpi-next is no longer openmpi-bin=6"):
        check_same_release(result, later)


def test_the_users_base_does_not_stand_for_another_distribution():
    with pytest.raises(HostLacksError, match="needs Debian 13"):
        designer("mine:1").base_for(DISTRIBUTIONS["debian13"])


@pytest.mark.parametrize(
    ("mpi", "env", "reason"),
    [
        ("mpich-4.2.1-debian13", "nfs3", "Debian 13, for which we have no guests"),
        ("openmpi-5.0.7-debian13", "i386", "no 32-bit support"),
        ("mpich-next", "big-endian", "the host's architecture only"),
    ],
)
def test_what_another_distribution_lacks_is_a_skip(mpi, env, reason):
    with pytest.raises(UnavailableError, match=reason):
        plan_cell(a_cell(mpi, env), HOST, designer().design)
