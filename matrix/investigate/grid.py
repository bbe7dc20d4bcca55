"""Runs the cells of `run`, here or in Slurm's jobs, and draws what follows from them."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from matrix.core.model.cell import Cell, Grid, Shard
from matrix.core.model.digest import digest
from matrix.core.model.result import Scope
from matrix.inputs import shards
from matrix.investigate.choosing import GridRun
from matrix.investigate.compare import compare
from matrix.lab import rerun
from matrix.lab.lab import Lab
from matrix.lab.slurm import recover_results, run_as_jobs
from matrix.results.checks import blame_answers
from matrix.results.folder import ResultsFolder
from matrix.results.status import GridStatus, Lack, Shown


def run_grid(lab: Lab, run: GridRun) -> GridStatus:
    request, folder, cells = run.request, lab.folder, run.cells
    grid_file = request.selection.grid_file
    if run.goes_on and not grid_file and request.selection.asked.expect is None:
        folder.grid_file = None  # the stored expectations still hold
    folder.select(run.grids, _shard_here(run, lab), run.scope | _named_earlier(folder, cells))
    folder.mark_pending(cell.id for cell in cells)
    folder.save()
    # A run of the file's own grids needs no mark: `--resume --grid` reads them again.
    if grid_file and (run.goes_on or replace(request.selection.asked, expect=None) != Grid()):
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
    return status_of(run, folder)


def status_of(run: GridRun, folder: ResultsFolder) -> GridStatus:
    if run.answers_for_the_folder:
        # The passes that today's edit has made stale were no part of the question.
        whole = GridStatus.of(folder)
        return replace(
            whole, results=[r for r in whole.results if not r.stale or r.id in run.was_stale]
        )
    return GridStatus.of_cells(folder, (cell.id for cell in run.cells), run.scope, run.is_a_shard)


def shown_by(run: GridRun, folder: ResultsFolder) -> Shown:
    """A bare `--failed` answers for the whole folder, but its green cells are no news."""
    status = status_of(run, folder)
    ids = {cell.id for cell in run.cells} | {result.id for result in status.not_green}
    return Shown([result for result in status.results if result.id in ids], status.gaps)


def _named_earlier(folder: ResultsFolder, cells: Sequence[Cell]) -> Scope:
    """What an earlier command named still has to run, unless this command selects it too."""
    selected = {name for cell in cells for name in (cell.id, cell.build.id, cell.environment)}
    lacking = (gap.skipped for gap in GridStatus.of(folder).gaps if gap.lack is Lack.HOST)
    return Scope(
        builds=tuple(name for name in folder.scope.builds if name not in selected),
        environments=tuple(name for name in folder.scope.environments if name not in selected),
        strict=any(result.id not in selected for each in lacking for result in each),
    )


def _shard_here(run: GridRun, lab: Lab) -> Shard | None:
    """Return the shard with this machine's part in its digest, or with what a retry changes."""
    shard, scope = run.shard, run.scope
    if shard is None:
        return None
    setup = lab.setup
    if not run.is_a_retry:
        own = tuple(digest(each, setup, length=8) for each in shard.terms)
        return replace(shard, grid=digest(shard.grid, setup, scope.strict), terms=own)
    were = dict(zip(shard.cells, shard.terms, strict=False))
    today = {cell.id: digest(shards.terms_of(cell), setup, length=8) for cell in run.cells}
    if all(were.get(name, terms) == terms for name, terms in today.items()):
        return shard
    # Shards that were all retried alike still belong together.
    asked = replace(run.request.selection.asked, repro=(), stdin="", repeat=None)
    return replace(shard, retried_with=digest(asdict(asked), setup))


def conclude(lab: Lab, cells: Sequence[Cell], is_a_shard: bool = False) -> None:
    """Compare cells that have run, and store what their checkers found."""
    compare(lab, cells, is_a_shard)
    if not is_a_shard:  # another shard's build may pass, which casts doubt on a finding
        store_blame(lab, cells)


def store_blame(lab: Lab, cells: Sequence[Cell]) -> None:
    for answer in blame_answers(lab.results_of(cells)):
        lab.store(answer)
