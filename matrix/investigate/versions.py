"""Runs every release. Fixes are back-ported and bugs return, so a binary search would mislead."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from matrix.core.model.build import Build, Conda, Wheels
from matrix.core.model.cell import Cell
from matrix.core.model.grid import Grid
from matrix.inputs.builds import in_order
from matrix.inputs.selectors import matcher, own_path, select
from matrix.investigate.channel import releases_beyond_catalogue
from matrix.lab.execution import Execution
from matrix.platforms.families import DEFAULT_FAMILIES
from matrix.results.rates import runs_to_be_sure
from matrix.results.releases import History, histories

_RUNS_BESIDE_A_BOUNDARY = 4
_MOST_RUNS = 50


def with_every_release(grid: Grid, builds: Sequence[Build], note: Callable[[str], None]) -> Grid:
    """Replace each family's name in the selection by all its releases on conda-forge and PyPI.

    A range or a pattern gains the releases that it matches and the catalogue lacks.
    """
    asked = grid.mpi or DEFAULT_FAMILIES
    beyond = releases_beyond_catalogue(asked, note)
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


def settle(cells: list[Cell], execution: Execution) -> list[History]:
    """Repeat the cells beside each boundary until no boundary moves, and store the ranges."""
    by_id, results = {cell.id: cell for cell in cells}, execution.folder.results
    asked = {cell.id: len(results[cell.id].runs) for cell in cells}
    while True:
        found = histories(execution.results_of(cells))
        wanted = {n: runs for each in found for n, runs in _runs_wanted(each).items()}
        more = {name: runs for name, runs in wanted.items() if runs > asked[name]}
        if not more:
            break
        asked |= more
        execution.resume([replace(by_id[name], repeat=runs) for name, runs in more.items()])
    execution.folder.set_ranges([each for history in found for each in history.ranges], set(by_id))
    return found


def _runs_wanted(history: History) -> dict[str, int]:
    """Return the number of runs for each cell beside a boundary.

    One failure shows that a release is bad, but only many passes show that it is good.
    """
    to_be_sure = runs_to_be_sure(history.failure_rate, _RUNS_BESIDE_A_BOUNDARY, _MOST_RUNS)
    return {
        cell.id: _RUNS_BESIDE_A_BOUNDARY if cell.verdict.is_failure else to_be_sure
        for cell in history.beside_boundaries
    }
