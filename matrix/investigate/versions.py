"""Runs every release. Fixes are back-ported and bugs return, so a binary search would mislead."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from matrix.core.children import Children
from matrix.core.errors import BrokenError
from matrix.core.model.answers import VersionsAnswer, premises_of
from matrix.core.model.build import Build, Conda, Wheels, release_of
from matrix.core.model.cell import Cell, Grid
from matrix.core.model.result import Result
from matrix.images.conda import CondaForge, NotOnCondaForgeError
from matrix.images.toolchain import platform_named
from matrix.inputs.builds import (
    catalogue,
    in_order,
    matcher,
    open_families,
    own_path,
    select,
    uncatalogued,
)
from matrix.investigate.compare import compare_with_the_best, learn_noise
from matrix.lab.lab import Lab
from matrix.lab.trials import RUNS_BESIDE_A_BOUNDARY, runs_to_trust
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION
from matrix.platforms.families import DEFAULT_FAMILIES
from matrix.results.cases import case_of, grouped, in_grid_order
from matrix.results.releases import History, has_run, histories

_FINAL_VERSION = re.compile(r"\d+(\.\d+)+")


def versions(lab: Lab, cells: Sequence[Cell], resume: bool = False) -> list[VersionsAnswer]:
    """Return an answer for each row of the grid in each environment."""
    (lab.resume if resume else lab.ensure)(cells)
    found = _confirm_boundaries(lab, compare_with_the_best(cells, lab))
    learn_noise(cells, lab)
    lab.folder.set_ranges([r for history in found for r in history.ranges], {c.id for c in cells})
    stored = in_grid_order(lab.folder.results[cell.id] for cell in cells)
    rows = grouped(stored, lambda result: (result.env, case_of(result)))
    return [lab.store(_answer(row)) for row in rows.values()]


def _answer(row: list[Result]) -> VersionsAnswer:
    judged = list(filter(has_run, row))
    return VersionsAnswer(
        repro=row[0].repro,
        cells=premises_of(row),
        failing=tuple(each.mpi for each in judged if each.verdict.is_failure),
        passing=tuple(each.mpi for each in judged if not each.verdict.is_failure),
    )


def with_every_release(grid: Grid, builds: Sequence[Build], note: Callable[[str], None]) -> Grid:
    """Replace each family's name in the selection by all its releases on conda-forge and PyPI.

    A range or a pattern gains the releases that it matches and the catalogue lacks.
    """
    asked = grid.mpi or DEFAULT_FAMILIES
    beyond = _releases_beyond_catalogue(asked, note)
    known = in_order([*builds, *beyond])
    selectors: list[str] = []
    for selector in asked:
        family = selector.strip().lower()
        releases = [
            b.id for b in known if b.family == family and isinstance(b.origin, Conda | Wheels)
        ]
        if not releases and not own_path(selector) and any(map(matcher(selector), beyond)):
            # By their ids, so that the stored selection can be resumed without the channel.
            releases = [build.id for build in select(selector, known)]
        selectors += releases or [selector]
    return replace(grid, mpi=tuple(selectors))


def _confirm_boundaries(lab: Lab, cells: list[Cell]) -> list[History]:
    """Repeat the cells beside each boundary until no boundary moves."""
    by_id, results = {cell.id: cell for cell in cells}, lab.folder.results
    asked = {cell.id: len(results[cell.id].runs) for cell in cells}
    while True:
        found = histories(lab.results_of(cells))
        wanted = {n: runs for each in found for n, runs in _runs_wanted(each).items()}
        more = {name: runs for name, runs in wanted.items() if runs > asked[name]}
        if not more:
            return found
        asked |= more
        lab.resume([replace(by_id[name], repeat=runs) for name, runs in more.items()])


def _runs_wanted(history: History) -> dict[str, int]:
    """Return the number of runs for each cell beside a boundary.

    One failure shows that a release is bad, but only many passes show that it is good.
    """
    to_be_sure = runs_to_trust(history.failure_rate, RUNS_BESIDE_A_BOUNDARY)
    return {
        cell.id: RUNS_BESIDE_A_BOUNDARY if cell.verdict.is_failure else to_be_sure
        for cell in history.beside_boundaries
    }


def _releases_beyond_catalogue(
    selectors: Sequence[str], note: Callable[[str], None]
) -> tuple[Build, ...]:
    """Return those that the selectors match and that can be installed, or none if offline."""
    matchers = [matcher(selector) for selector in selectors if open_families(selector)]
    families = {family for selector in selectors for family in open_families(selector)}
    with contextlib.closing(Children()) as children:
        # The catalogue's platform. On another one, a release that is missing there is a `skip`.
        conda = CondaForge(platform_named("linux/amd64"), DEFAULT_DISTRIBUTION.glibc, children)
        try:
            listed = [build for name in sorted(families) for build in _uncatalogued(name, conda)]
            wanted = in_order(b for b in listed if any(matches(b) for matches in matchers))
            usable = tuple(build for build in wanted if _can_be_installed(build, conda))
        except BrokenError as error:
            note(f"conda-forge does not answer, so only the catalogue's releases run ({error}).")
            return ()
    if usable:
        note(f"These releases are not in the catalogue, and run unpinned: {_ids(usable)}.")
    if unusable := [build for build in wanted if build not in usable]:
        note(f"conda-forge lists {_ids(unusable)} too, but lacks what that depends on.")
    return usable


def _uncatalogued(family: str, conda: CondaForge) -> list[Build]:
    known = {b.release for b in catalogue() if b.family == family and isinstance(b.origin, Conda)}
    if not known:
        return []
    versions = filter(_FINAL_VERSION.fullmatch, conda.releases(family))
    new = {release_of(version): version for version in versions if release_of(version) not in known}
    return [build for version in new.values() if (build := uncatalogued(family, version))]


def _can_be_installed(build: Build, conda: CondaForge) -> bool:
    try:
        conda.resolve_build(build, Conda())
    except NotOnCondaForgeError:
        return False
    return True


def _ids(builds: Sequence[Build]) -> str:
    return ", ".join(build.id for build in builds)
