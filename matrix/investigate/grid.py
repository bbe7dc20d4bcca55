"""Chooses the cells of `run`, here or in Slurm's jobs, and draws what follows from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from matrix.core.errors import UsageError
from matrix.core.model.cell import Cell, Grid, Shard
from matrix.core.model.result import Result
from matrix.engines import ENGINES
from matrix.engines.local import LocalEngine
from matrix.inputs import shards
from matrix.inputs.comparing import check_references_are_named
from matrix.inputs.expand import expand, ids_holding
from matrix.inputs.selection import Selection
from matrix.investigate.compare import compare
from matrix.lab import rerun
from matrix.lab.lab import Lab, LabOptions
from matrix.lab.permissions import asks_for_the_host, with_remembered_privileges
from matrix.lab.slurm import recover_results, run_as_jobs
from matrix.results.checks import blame_answers
from matrix.results.folder import ResultsFolder

# Compute nodes seldom have a Docker daemon.
SLURM_ENGINE = "apptainer"


@dataclass(frozen=True)
class GridRequest:
    selection: Selection
    options: LabOptions
    failed: bool = False
    resume: bool = False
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
    grids: tuple[Grid, ...]  # to store as the selection
    resumes_stored: bool

    @property
    def is_a_shard(self) -> bool:
        return bool(self.request.shard and self.request.shard.count > 1)


def choose_cells(request: GridRequest, note: Callable[[str], None]) -> GridRun:
    selection, options, shard = request.selection, request.options, request.shard
    open_folder = ResultsFolder.existing if request.failed else ResultsFolder
    earlier = open_folder(options.results)
    resumes_stored = request.resume and _resumes_stored_selection(selection, earlier)
    reruns_stored = request.failed and selection.names_no_cells and not selection.grid_file
    # `-k` then picks from what the folder holds, whose selection and shard stay whole.
    picks = reruns_stored or (resumes_stored and not earlier.selection[0].only)
    if reruns_stored:
        grids, cells = earlier.selection, rerun.failed_cells(earlier, selection.asked, note)
    else:
        asked = replace(selection.asked, only=()) if picks else selection.asked
        stored = (grid.overridden_by(asked) for grid in earlier.selection)
        grids = tuple(stored) if resumes_stored else selection.grids()
        builds = rerun.builds_for(grids, selection.matrix_file.builds, earlier)
        cells = expand(grids, builds, rerun.names_taken(earlier))
        if request.failed:
            cells = [cell for cell in cells if rerun.has_failed(cell, earlier)]
    if reruns_stored or resumes_stored:
        cells = [with_remembered_privileges(c, earlier.path, selection.asked) for c in cells]
    if request.resume and selection.names_no_cells and not request.slurm:
        shard = shard or earlier.shard
    if shard or request.slurm:
        check_references_are_named(cells, "no shard sees all the builds")
    known = earlier.results if reruns_stored else [cell.id for cell in cells]
    if shard:
        cells, shard = shards.take(cells, shard)
    if picks and selection.asked.only:
        kept = ids_holding(selection.asked.only, known)
        cells = [cell for cell in cells if cell.id in kept]
    if (request.failed or request.resume) and not options.engine:
        options = replace(options, engine=_stored_engine(cells, earlier, selection, note))
    if request.slurm and not options.engine:
        options = replace(options, engine=SLURM_ENGINE)
    return GridRun(replace(request, options=options, shard=shard), cells, grids, resumes_stored)


def run_grid(lab: Lab, run: GridRun) -> list[Result]:
    request, folder, cells = run.request, lab.folder, run.cells
    grid_file = request.selection.grid_file
    folder.select(run.grids, request.shard)
    folder.save()
    # A run of the file's own grids needs no mark: `--resume --grid` reads them again.
    if grid_file and (run.resumes_stored or request.selection.asked != Grid()):
        rerun.mark_unfinished(folder, grid_file)
    else:
        rerun.clear_unfinished(folder)
    pending = cells
    if request.resume:
        recover_results(cells, lab)
        pending = lab.unfinished(cells)
    if request.slurm:
        run_as_jobs(pending, request.slurm, request.sbatch, lab)
        store_blame(lab, cells)
    else:
        lab.run(pending)
        conclude(lab, cells, run.is_a_shard)
    rerun.clear_unfinished(folder)
    return lab.results_of(cells)


def conclude(lab: Lab, cells: Sequence[Cell], is_a_shard: bool = False) -> None:
    """Compare cells that have run, and store what their checkers found."""
    compare(lab, cells, is_a_shard)
    if not is_a_shard:  # another shard's build may pass, which casts doubt on a finding
        store_blame(lab, cells)


def store_blame(lab: Lab, cells: Sequence[Cell]) -> None:
    for answer in blame_answers(lab.results_of(cells)):
        lab.store(answer)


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
