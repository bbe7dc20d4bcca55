from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from matrix.core.errors import UsageError
from matrix.inputs.builds import catalogue, select


def ids(selector):
    return [build.id for build in select(selector, catalogue())]


def test_conda_releases_are_all_pinned():
    conda = [build for build in catalogue() if build.origin.kind == "conda"]
    assert Counter(b.family for b in conda) == {"openmpi": 24, "mpich": 17, "mvapich": 2}
    assert all(build.origin.build and len(build.origin.sha256) == 64 for build in conda)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("openmpi", ["openmpi-5.0.11"]),
        (" MPICH ", ["mpich-5.0.2"]),
        ("intelmpi", ["intelmpi-2021.18.1-pypi"]),
        ("openmpi-4.1.4", ["openmpi-4.1.4"]),
        ("mvapich-4.1.0", ["mvapich-4.1"]),
        ("mpich-4.0.*", ["mpich-4.0.2", "mpich-4.0.2-debian12", "mpich-4.0.3"]),
        ("openmpi>5.0.8, <6", ["openmpi-5.0.9-pypi", "openmpi-5.0.10", "openmpi-5.0.11"]),
        ("openmpi>5.0.10", ["openmpi-5.0.11"]),
        ("openmpi-5.0.7", ["openmpi-5.0.7"]),
        ("openmpi-4.1.8", ["openmpi-4.1.8-pypi"]),
        ("intelmpi-2021.6.0", ["intelmpi-2021.6.0-pypi"]),
        ("*-debian13", ["openmpi-5.0.7-debian13", "mpich-4.2.1-debian13"]),
        ("*-next", ["openmpi-next", "mpich-next"]),
        ("mpich-debug", ["mpich-5.0.2-debug"]),
        ("openmpi-4.1.4-debian12-debug", ["openmpi-4.1.4-debian12-debug"]),
        ("mpich==3.3.2", ["mpich-3.3.2"]),
    ],
)
def test_selects(selector, expected):
    assert ids(selector) == expected


def test_a_newer_release_takes_after_the_newest_known():
    (build,) = select("mpich-5.1.0", catalogue())
    assert (build.id, build.gfortran, build.origin.build) == ("mpich-5.1.0", "15", "")


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("opnmpi-4.1.6", "nearest is 'openmpi-4.1.6'"),
        ("mpich-9.*", "no build matches"),
        ("openmpi>=9", "no build matches"),
        ("openmpi>=four", "not a range"),
        ("mpch>=4", "nearest is 'mpich'"),
        ("mpich-4.*-debug", "would compile 1. builds"),
        ("intelmpi-debug", "Intel MPI has no debug builds"),
        ("mpich-next-debug", "not a fixed release"),
        ("openmpi-4.1.4-hetero-debug", "not a prebuilt release"),
        ("mpich-5.9.9-debug", "no checksum for the source of mpich-5.9.9"),
        ("mine=/nonexistent", "no bin/mpicc"),
    ],
)
def test_refuses(selector, message):
    with pytest.raises(UsageError, match=message):
        ids(selector)


@given(st.sampled_from(catalogue()))
def test_an_id_selects_its_build_alone(build):
    assert select(build.id, catalogue()) == [build]


@given(st.text("openmpich-.<>=*,[]0123456789 ", max_size=14))
def test_any_text_selects_something_or_is_refused(text):
    try:
        assert ids(text)
    except UsageError as error:
        assert str(error)
