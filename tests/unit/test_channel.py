"""`versions` asks the channel for releases that the catalogue lacks."""

import pytest

from matrix.core.model.build import Conda, Wheels
from matrix.core.model.cell import Grid
from matrix.inputs.builds import catalogue, select
from matrix.investigate.versions import with_every_release
from tests.channel import make_channel

CATALOGUED = [
    b.id for b in catalogue() if b.family == "mpich" and isinstance(b.origin, Conda | Wheels)
]


@pytest.fixture
def selected(here, monkeypatch):
    packages = ["3.2.1-0", "3.2.2-0", "99.1-0", "99.2-external_0", "99.3rc1-0", "99.4-0, lost"]
    channel = make_channel(here / "channel", *(f"mpich-{each}" for each in packages))
    monkeypatch.setenv("MPI_MATRIX_CONDA_CHANNEL", channel)

    def run(*selectors):
        notes = []
        return list(with_every_release(Grid(mpi=selectors), catalogue(), notes.append).mpi), notes

    return run


def test_a_family_gains_the_releases_that_can_be_installed(selected):
    ids, notes = selected("mpich")
    assert ids == [CATALOGUED[0], "mpich-3.2.2", *CATALOGUED[1:], "mpich-99.1"]
    assert notes == [
        "These releases are not in the catalogue, and run unpinned: mpich-3.2.2, mpich-99.1.",
        "conda-forge lists mpich-99.4 too, but lacks what that depends on.",
    ]
    assert [build.id for name in ids for build in select(name, catalogue())] == ids


@pytest.mark.parametrize(
    ("selector", "ids"),
    [
        ("mpich<3.3", ["mpich-3.2.1", "mpich-3.2.2"]),
        ("mpich>=99,<99.4", ["mpich-99.1"]),
        ("mpich-3.2.*", ["mpich-3.2.1", "mpich-3.2.2"]),
    ],
)
def test_a_range_or_a_pattern_gains_those_that_it_matches(selected, selector, ids):
    assert selected(selector)[0] == ids


def test_intel_mpi_ranges_over_its_wheels(selected):
    ids, notes = selected("intelmpi")
    assert [name.split(".")[1] for name in ids] == [str(series) for series in range(1, 19)]
    assert not notes


def test_without_the_channel_the_catalogue_runs_and_one_line_says_so(selected, here, monkeypatch):
    monkeypatch.setenv("MPI_MATRIX_CONDA_CHANNEL", (here / "absent").as_uri())
    assert selected("mpich-3.2.1", "mine=/opt/mpi") == (["mpich-3.2.1", "mine=/opt/mpi"], [])
    ids, (note,) = selected("mpich")
    assert ids == CATALOGUED
    assert note.startswith("conda-forge does not answer, so only the catalogue's releases run")
