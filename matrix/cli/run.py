import shlex
from typing import Any

import click

from matrix.catalog.expand import expand
from matrix.cli.executing import Means, executing, execution_options, status_of
from matrix.cli.output import PAGE, print_grid, results_flag
from matrix.cli.selection import Selection, WithProgramArguments, read_selection, selection_options
from matrix.errors import Status, UsageError
from matrix.model.cell import Cell
from matrix.model.grid import Grid
from matrix.run import again
from matrix.runner.text import printable
from matrix.store.folder import ResultsFolder


@click.command("run", cls=WithProgramArguments)
@selection_options
@click.option("--failed", is_flag=True, help="Run again the cells that were not as expected.")
@click.option("--resume", is_flag=True, help="Leave out the cells that have finished.")
@execution_options
def command(failed: bool, resume: bool, **given: Any) -> Status:
    """Run reproducers across MPI builds and environments, and print the grid.

    REPRO is a source file, a folder with repro.toml, a testlist of MPICH's suite, or the name of
    a shipped reproducer. With none, the grids of ./matrix.toml are run, or else the shipped ones.
    """
    if failed and resume:
        raise UsageError("--failed and --resume do not go together")
    selection, means = read_selection(given), Means.of(given)
    earlier = ResultsFolder.existing(means.results) if failed else ResultsFolder(means.results)
    grids, cells = _choose(selection, earlier, failed, resume, bool(given["grid"]))
    if not cells:
        click.echo(f"No cell of this selection has failed in {means.results}.")
        return Status.AS_EXPECTED
    pending = [cell for cell in cells if not (resume and again.is_finished(cell, earlier))]

    if failed or resume:
        means.engine = means.engine or again.engine_of(cells, earlier)
    extra = ["--base-image", means.base_image] if means.base_image else []
    extra += ["--grid", str(given["grid"])] if given["grid"] and selection.has_own_builds else []

    with executing(means, pending, selection.project.builds) as execution:
        folder = execution.folder
        folder.select(grids)
        try:
            execution.run(pending)
        except KeyboardInterrupt:
            flags = [*(["--engine", means.engine] if means.engine else []), *extra]
            go_on = shlex.join(["mpi-matrix", "run", "--resume", *flags, *results_flag(folder)])
            execution.observer.note(f"Stopping. Finished cells are saved; go on with: {go_on}")
            raise

    shown = [folder.results[cell.id] for cell in cells]
    print_grid(shown, folder, extra)
    click.echo(f"The grid as a page: {printable(str(folder.path / PAGE))}", err=True)
    return status_of(shown)


def _choose(
    selection: Selection, earlier: ResultsFolder, failed: bool, resume: bool, named_grid: bool
) -> tuple[tuple[Grid, ...], list[Cell]]:
    """With no selection, `--failed` and `--resume` take theirs from the results folder."""
    from_results = selection.names_no_cells and not named_grid
    if failed and from_results:
        return earlier.selection, again.failed_cells(earlier, selection.asked)
    if resume and from_results and earlier.selection:
        grids = tuple(grid.overridden_by(selection.asked) for grid in earlier.selection)
    else:
        grids = selection.grids()
    cells = expand(grids, selection.project.builds, again.names_taken(earlier))
    return grids, [cell for cell in cells if not failed or again.has_failed(cell, earlier)]
