import re
from dataclasses import replace

import pytest

from matrix.core.errors import UnavailableError, UsageError
from matrix.core.model.cell import Grid
from matrix.inputs.builds import catalogue
from matrix.inputs.expand import expand
from matrix.platforms.environments import ENVIRONMENTS, checked_settings
from matrix.runner.errors import UnsupportedError
from matrix.runner.steps.run_job import first_refuted
from tests.builders import HOST, a_cell, a_plan


def job_of(mpi, **settings):
    return a_plan(a_cell(mpi, settings=settings)).job


@pytest.mark.parametrize(
    ("mpi", "name"),
    [("openmpi-3.1.4", "romio314"), ("openmpi-4.1.6", "romio321"), ("openmpi-5.0.8", "romio341")],
)
def test_romio_is_spelled_for_each_release(mpi, name):
    assert job_of(mpi, io="romio")["workload"]["groups"][0]["variables"] == {"OMPI_MCA_io": name}


def test_open_mpi_6_has_ompio_alone():
    six = replace(a_cell("openmpi-5.0.8").build, version="6.0.0")
    a_plan(replace(a_cell(settings={"io": "ompio"}), build=six))
    with pytest.raises(UnavailableError, match="no ROMIO from release 6"):
        a_plan(replace(a_cell(settings={"io": "romio"}), build=six))


def test_another_component_than_was_asked_for_is_refuted_and_none_is_a_skip():
    claims = [
        c for c in job_of("openmpi-5.0.8", io="romio")["probes"][0]["claims"] if c["fact"] == "io"
    ]
    assert "goes through ROMIO" in first_refuted(claims, [{"io": "ompio"}])
    with pytest.raises(UnsupportedError, match="has no ROMIO"):
        first_refuted(claims, [{"io": "none"}])


def test_what_cannot_exist_is_a_skip_with_its_reason():
    with pytest.raises(UnavailableError, match="MPICH has ROMIO alone"):
        a_plan(a_cell(settings={"io": "ompio"}), HOST)
    with pytest.raises(UnavailableError, match="x86-64 hosts only"):
        a_plan(
            a_cell(env="nfs3", settings={"guests": "uml"}), replace(HOST, platform="linux/arm64")
        )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("noca", "nearest is 'noac'"),
        ("rsize=big", "takes a number"),
        ("noac+nolock", "chosen by the environment"),
        ("sync; reboot", "unknown mount option"),
    ],
)
def test_a_bad_mount_option_is_refused(value, message):
    with pytest.raises(UsageError, match=message):
        checked_settings({"mount": [value]})


@pytest.mark.parametrize(
    ("asked", "shown", "holds"),
    [
        ("rsize=8192", "rw,rsize=8192", True),
        ("rsize=819", "rw,rsize=8192", False),
        ("sync", "rw,dirsync", False),
        ("actimeo=3", "acregmax=3,acdirmin=3,acdirmax=3", True),
        ("actimeo=0", "rw", False),
    ],
)
def test_a_mount_option_is_proved_by_what_the_kernel_shows(asked, shown, holds):
    cell = a_cell(env="nfs3", settings={"mount": asked})
    claim = ENVIRONMENTS["nfs3"].mount_claims(a_plan(cell).context)[-1]
    assert bool(re.search(claim["match"][0], shown)) == holds


def test_a_mount_option_is_left_out_where_there_is_no_nfs():
    grid = Grid(("lock-check",), ("mpich",), ("single", "nfs3"), settings={"mount": ("noac",)})
    assert [cell.settings for cell in expand([grid], catalogue(), {})] == [{}, {"mount": "noac"}]
    with pytest.raises(UsageError, match="only in: nfs3"):
        expand([replace(grid, env=("single",))], catalogue(), {})
