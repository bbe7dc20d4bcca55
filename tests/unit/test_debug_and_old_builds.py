"""What a debug build and an old source are compiled with, and what must be proved of them."""

import tomllib
from dataclasses import replace

import pytest

from ci.refresh_locks import PLATFORM
from matrix.core.children import Children
from matrix.core.errors import UnavailableError
from matrix.core.model.build import FromSource
from matrix.core.model.cell import Options
from matrix.core.model.image import ImageRequest
from matrix.core.paths import CONTAINERS
from matrix.images.conda import CondaForge
from matrix.images.planner import ImagePlanner
from matrix.images.resolver import PackageResolver
from matrix.inputs.builds import catalogue, select, source_build
from matrix.lab.probes import contribution_of_build
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION
from matrix.reports.facts import provenance_facts
from matrix.runner.steps.run_job import first_refuted
from tests.builders import a_cell, a_plan, a_result
from tests.unit.test_source_builds import defined

LENIENT = "-fallow-argument-mismatch"


def named(selector):
    (build,) = select(selector, catalogue())
    return build


def compiled(release, *configure):
    source = FromSource("download", "anywhere", configure=configure)
    return source_build("mine", *release.split("-"), source)


def script_arguments(build):
    resolver = PackageResolver(CondaForge(PLATFORM, DEFAULT_DISTRIBUTION.glibc, Children()))
    design = ImagePlanner(resolver, DEFAULT_DISTRIBUTION).design(ImageRequest(build))
    return " ".join(design.layers[-1].steps[0].script.arguments)


@pytest.mark.parametrize(
    ("release", "arguments"),
    [
        (
            "openmpi-1.4.2",
            "/opt/mpi --enable-contrib-no-build=vt CFLAGS=-fcommon"
            f" FFLAGS={LENIENT} FCFLAGS={LENIENT}",
        ),
        (
            "mpich-1.0.6",
            "--serial /opt/mpi --with-pm=gforker CFLAGS=-fcommon"
            f" FFLAGS={LENIENT} F90FLAGS={LENIENT}",
        ),
        ("mpich-4.0.3", f"/opt/mpi FFLAGS={LENIENT} FCFLAGS={LENIENT}"),
        ("mpich-4.1.0", "/opt/mpi"),
        ("openmpi-4.0.4", "/opt/mpi"),
    ],
)
def test_only_an_old_source_is_compiled_leniently(release, arguments):
    assert script_arguments(compiled(release)) == arguments


def test_the_users_flags_join_ours_and_their_options_replace_ours():
    arguments = script_arguments(compiled("mpich-1.2.1", "CFLAGS=-O1", "--with-pm=hydra"))
    assert "CFLAGS=-fcommon -O1 " in arguments
    assert "gforker" not in arguments


def test_the_record_says_what_was_added():
    facts = provenance_facts(replace(a_result(), build=compiled("mpich-4.0.2", "--quiet")))
    assert facts["configure"] == f"./configure FFLAGS={LENIENT} FCFLAGS={LENIENT} --quiet"
    assert facts["lenient"].endswith(f"we added FFLAGS={LENIENT} FCFLAGS={LENIENT}")
    assert "lenient" not in provenance_facts(replace(a_result(), build=compiled("mpich-4.2.0")))


@pytest.mark.parametrize(
    "build", [compiled("mpich-1.0.6"), compiled("mpich-4.2.0", "--with-pm=gforker:hydra")]
)
def test_gforker_runs_on_one_node_and_takes_no_flag_of_hydras(build):
    assert a_plan(replace(a_cell(), build=build)).job["launcher"]["command"][1:] == ["-n", "2"]
    with pytest.raises(UnavailableError, match="gforker, which uses one node only"):
        a_plan(replace(a_cell(env="two-node"), build=build))
    with pytest.raises(UnavailableError, match="-iface"):
        a_plan(replace(a_cell(options=Options(launcher_args=("-iface", "lo"))), build=build))


def test_a_debug_build_takes_debians_source_where_there_is_one():
    old, new, other = map(named, ["mpich-4.0.2-debug", "mpich-4.2.1-debug", "mpich-4.3.0-debug"])
    assert (old.origin.form, old.distribution) == ("debian", "")
    assert (new.origin.form, new.distribution) == ("debian", "debian13")
    assert other.origin.location.endswith("/4.3.0/mpich-4.3.0.tar.gz")
    assert other.origin.sha256.startswith("5e041329")


def test_a_debug_build_keeps_its_source_and_the_device_of_its_release():
    arguments = script_arguments(named("mpich-4.0.2-debug"))
    assert arguments.startswith("--keep-source /opt/mpi ")
    assert {"--enable-g=most", "--with-device=ch3:nemesis"} <= set(arguments.split())
    assert "--with-device=ch4:ucx" in script_arguments(named("mpich-4.0.2-debian12-debug"))


def test_every_conda_release_with_open_source_has_its_tarballs_checksum():
    checksums = tomllib.loads((CONTAINERS / "tarballs.toml").read_text())
    releases = [b for b in catalogue() if b.origin.kind == "conda" and b.family != "mvapich"]
    assert set(checksums) >= {build.id for build in releases}


def test_a_table_can_ask_for_a_debug_build(here):
    arguments = script_arguments(defined(here, 'debian = "openmpi"\ndebug = true'))
    assert arguments == "--keep-source /opt/mpi --enable-debug CFLAGS=-g -O0"


@pytest.mark.parametrize(
    ("release", "facts", "refuted"),
    [
        ("openmpi-4.1.4", {"library_source": "none", "guarded_objects": "yes"}, "source lines"),
        ("openmpi-4.1.4", {"library_source": "/a.c", "guarded_objects": "no"}, "own checks"),
        ("mpich-4.0.2", {"library_source": "/a.c", "library": "configure: -g"}, "own checks"),
        ("mpich-4.0.2", {"library_source": "/a.c", "library": "configure: --enable-g=none"}, "own"),
    ],
)
def test_a_library_without_lines_or_checks_is_no_debug_build(release, facts, refuted):
    claims = contribution_of_build(named(f"{release}-debug")).claims
    assert refuted in first_refuted(list(claims), [facts])
