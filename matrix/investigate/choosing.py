"""Chooses the cells of `run`, from the command line and from what the results folder holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from matrix.core.errors import UsageError
from matrix.core.model.cell import Cell, Grid, Shard
from matrix.core.model.result import Scope
from matrix.engines import ENGINES
from matrix.engines.local import LocalEngine
from matrix.inputs import shards
from matrix.inputs.builds import is_a_pattern, select
from matrix.inputs.comparing import check_references_are_named, reference_cell
from matrix.inputs.expand import ids_holding
from matrix.inputs.expectations import unmatched
from matrix.inputs.selection import Selection
from matrix.lab import rerun
from matrix.lab.lab import LabOptions
from matrix.lab.permissions import asks_for_the_host, with_remembered_privileges
from matrix.results.folder import ResultsFolder
from matrix.results.status import GridStatus

# Compute nodes seldom have a Docker daemon.
SLURM_ENGINE = "apptainer"


@dataclass(frozen=True)
class GridRequest:
    selection: Selection
    options: LabOptions
    failed: bool = False
    resume: bool = False
    strict: bool = False
    shard: Shard | None = None
    slurm: int | None = None
    sbatch: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.failed and (self.resume or self.shard or self.slurm):
            raise UsageError("--failed and --resume, --shard or --slurm do not go together")
        if (self.slurm and self.shard) or (self.sbatch and not self.slurm):
            raise UsageError("--sbatch needs --slurm, which makes its own shards")


@dataclass(frozen=True)
class GridRun:
    """A request, with what the results folder adds to it."""

    request: GridRequest
    cells: list[Cell]
    # These three are stored.
    grids: tuple[Grid, ...]
    shard: Shard | None
    scope: Scope
    goes_on: bool  # with the selection that the folder holds
    is_a_retry: bool  # of a shard whose digest was made before
    was_stale: frozenset[str] = frozenset()  # the ids of cells

    @property
    def is_a_shard(self) -> bool:
        return bool(self.shard and self.shard.count > 1)

    @property
    def answers_for_the_folder(self) -> bool:
        return self.request.failed and self.goes_on and not self.request.selection.asked.only


def choose_cells(request: GridRequest, note: Callable[[str], None]) -> GridRun:
    open_folder = ResultsFolder.existing if request.failed else ResultsFolder
    selection, options = request.selection, request.options
    earlier = open_folder(options.results)
    run = (_not_green if request.failed else _selected)(request, earlier, note)
    cells = run.cells
    if run.goes_on:
        cells = [with_remembered_privileges(c, earlier.path, selection.asked) for c in cells]
    if (request.failed or request.resume) and not options.engine:
        options = replace(options, engine=_stored_engine(cells, earlier, selection, note))
    if request.slurm and not options.engine:
        options = replace(options, engine=SLURM_ENGINE)
    stale = frozenset(name for name, result in earlier.results.items() if result.stale)
    return replace(run, request=replace(request, options=options), cells=cells, was_stale=stale)


def _selected(request: GridRequest, earlier: ResultsFolder, note: Callable[[str], None]) -> GridRun:
    selection, shard, scope = request.selection, request.shard, _scope_of(request, earlier)
    goes_on = request.resume and _resumes_stored_selection(selection, earlier)
    # `-k` then picks from what the folder holds, whose selection and shard stay whole.
    picks = goes_on and not earlier.selection[0].only
    if goes_on:
        asked = replace(selection.asked, only=()) if picks else selection.asked
        grids = tuple(grid.overridden_by(asked) for grid in earlier.selection)
        cells = _stored_cells(grids, selection, earlier)
        scope |= replace(earlier.scope, pending=(), lost=())
    else:
        grids = selection.grids()
        cells = rerun.cells_for(grids, selection.matrix_file.builds, earlier)
        _warn_of_unmatched_expectations(selection, cells, note)
    if request.resume and selection.names_no_cells and not request.slurm:
        shard = shard or earlier.shard
    if shard or request.slurm:
        check_references_are_named(cells, "no shard sees all the builds")
    known = [cell.id for cell in cells]
    if shard:
        cells, shard = shards.take(cells, shard)
    elif not goes_on and _leaves_a_part(grids, cells, earlier):
        return _retry(request, earlier, cells)
    scope = replace(scope, pending=tuple(cell.id for cell in cells))
    if picks:
        kept = ids_holding(selection.asked.only, known)
        cells = [cell for cell in cells if cell.id in kept]
    return GridRun(request, cells, grids, shard, scope, goes_on, is_a_retry=False)


def _warn_of_unmatched_expectations(
    selection: Selection, cells: list[Cell], note: Callable[[str], None]
) -> None:
    """Only a run of all the file's grids can tell. A part of them leaves many entries unused."""
    entries = selection.matrix_file.expectations or ()
    if selection.names_no_cells and not selection.asked.only:
        for number in unmatched(entries, cells):
            note(
                f"warning: [[expect]] {number} of {selection.matrix_file.path} matches no cell of"
                f" its grids: {entries[number - 1].reason}"
            )


def _leaves_a_part(grids: Sequence[Grid], cells: list[Cell], earlier: ResultsFolder) -> bool:
    """Return whether the folder is a part of a grid, and would still be one after these cells."""
    if earlier.scope.lost:
        return not _is_stored(grids, earlier)
    if not (earlier.shard and earlier.is_a_shard) or _is_stored(grids, earlier):
        return False
    references = {reference_cell(c).id for c in cells if c.options.comparing.reference}
    own, asked = set(earlier.shard.cells), {cell.id for cell in cells}
    return not own.isdisjoint(asked) and not (own <= asked and asked - own - references)


def _is_stored(grids: Sequence[Grid], earlier: ResultsFolder) -> bool:
    plain = [[replace(grid, expect=None) for grid in each] for each in (grids, earlier.selection)]
    return plain[0] == plain[1]


def _not_green(
    request: GridRequest, earlier: ResultsFolder, note: Callable[[str], None]
) -> GridRun:
    selection, status, scope = request.selection, GridStatus.of(earlier), earlier.scope
    troubled = {result.id for result in status.not_green}
    is_bare = selection.names_no_cells and not selection.grid_file
    found, is_whole = [], is_bare
    if not is_bare:
        found = rerun.cells_for(selection.grids(), selection.matrix_file.builds, earlier)
        is_whole = _is_stored(selection.grids(), earlier)
    elif scope.pending or scope.lost:
        asked = replace(selection.asked, only=())
        grids = [grid.overridden_by(asked) for grid in earlier.selection]
        try:
            found = _stored_cells(grids, selection, earlier)
        except UsageError as error:
            note(f"The cells that have not run cannot be made: {error}")
    pending = set(scope.pending)
    absent = [c for c in found if c.id in pending or (scope.lost and _is_lost(c, earlier))]
    absent = [cell for cell in absent if cell.id not in troubled]
    if found and is_whole:
        scope = replace(scope, lost=()) | Scope(pending=tuple(cell.id for cell in absent))
    if is_bare:
        kept = ids_holding(selection.asked.only, [*earlier.results, *scope.pending])
        again = [result for result in status.not_green if result.id in kept]
        cells = rerun.cells_today(again, earlier, selection.asked, note)
        if selection.asked.expect is not None:
            green = kept - troubled
            known = [each for each in status.results if each.id in green and each.sightings]
            today = rerun.cells_today(known, earlier, selection.asked, note)
            cells += [cell for cell in today if _is_no_longer_expected(cell, earlier)]
        cells += [cell for cell in absent if cell.id in kept]
    else:
        cells = [c for c in found if c.id in troubled or _is_no_longer_expected(c, earlier)]
        cells += absent
    scope |= _scope_of(request, earlier)
    return replace(_retry(request, earlier, cells), scope=scope, goes_on=is_bare)


def _is_no_longer_expected(cell: Cell, earlier: ResultsFolder) -> bool:
    if (stored := earlier.results.get(cell.id)) is None:
        return False
    today = replace(stored, allowed=cell.expectation.verdicts, expected_tests=cell.expected_tests)
    return not today.as_expected


def _is_lost(cell: Cell, earlier: ResultsFolder) -> bool:
    """The folder may hold a lost shard's cell from some earlier grid."""
    stored = earlier.results.get(cell.id)
    if stored is None:
        return True
    return stored.source.digest != cell.reproducer.digest or stored.options != cell.options


def _retry(request: GridRequest, earlier: ResultsFolder, cells: list[Cell]) -> GridRun:
    """The folder keeps its selection, and stays the shard that it was."""
    scope = earlier.scope | _scope_of(request, earlier)
    return GridRun(request, cells, earlier.selection, earlier.shard, scope, False, is_a_retry=True)


def _stored_cells(
    grids: Sequence[Grid], selection: Selection, earlier: ResultsFolder
) -> list[Cell]:
    cells = rerun.cells_for(grids, selection.matrix_file.builds, earlier)
    for path in rerun.other_files(cells, earlier):
        raise UsageError(
            f"{path} is not the file that ran, and {earlier.path} was made in another place."
            " To run the file as it is now, name it"
        )
    return cells


def _scope_of(request: GridRequest, earlier: ResultsFolder) -> Scope:
    """Return what the command line demands. A pattern may match builds that cannot run here."""
    asked = request.selection.asked
    known = rerun.builds_for([asked], request.selection.matrix_file.builds, earlier)
    exact = (selector for selector in asked.mpi if not is_a_pattern(selector))
    builds = tuple(build.id for selector in exact for build in select(selector, known))
    return Scope(builds=builds, environments=asked.env, strict=request.strict)


def _resumes_stored_selection(selection: Selection, earlier: ResultsFolder) -> bool:
    """Return whether `--resume` goes on with the selection that the results folder holds.

    `--grid FILE` normally selects the file's grids. It only supplies builds if it has no grids,
    or if the stored selection was started with it and did not finish.
    """
    if not (selection.names_no_cells and earlier.selection):
        return False
    if selection.grid_file is None or not selection.matrix_file.tables:
        return True
    return rerun.is_marked_unfinished(earlier, selection.grid_file)


def _stored_engine(
    cells: list[Cell], earlier: ResultsFolder, selection: Selection, note: Callable[[str], None]
) -> str | None:
    engine = rerun.engine_of(cells, earlier)
    if engine == LocalEngine.name and not asks_for_the_host(selection):
        note("These cells ran with no isolation. To run them so again, add --engine local.")
        return None
    return engine if engine in ENGINES else None
