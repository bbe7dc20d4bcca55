import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from matrix.catalog.expand import expand
from matrix.catalog.selectors import unknown_build
from matrix.cli.options import base_option, engine_option, results_option
from matrix.cli.output import print_grid, results_flag, write_page
from matrix.cli.progress import Progress
from matrix.cli.selection import Selection, WithProgramArguments, read_selection, selection_options
from matrix.engines import connect
from matrix.errors import Status, UsageError
from matrix.images import installer_for
from matrix.model.cell import Cell
from matrix.model.grid import Grid
from matrix.model.result import Result
from matrix.model.verdict import Verdict
from matrix.run import again
from matrix.run.record import record
from matrix.run.schedule import default_jobs, run_cells
from matrix.runner.text import printable
from matrix.store.folder import ResultsFolder, writing


@click.command("run", cls=WithProgramArguments)
@selection_options
@click.option("--jobs", "-j", type=click.IntRange(1, 64), metavar="N", help="Cells at once.")
@click.option("--failed", is_flag=True, help="Run again the cells that were not as expected.")
@click.option("--resume", is_flag=True, help="Leave out the cells that have finished.")
@engine_option
@base_option
@results_option
def command(
    jobs: int | None,
    failed: bool,
    resume: bool,
    engine: str | None,
    base_image: str | None,
    results: Path,
    **given: Any,
) -> Status:
    """Run reproducers across MPI builds and environments, and print the grid.

    REPRO is a source file, a folder with repro.toml, or the name of a shipped reproducer.
    With none, the grids of ./matrix.toml are run, or else the shipped ones.
    """
    if failed and resume:
        raise UsageError("--failed and --resume do not go together")
    selection = read_selection(given)
    earlier = ResultsFolder.existing(results) if failed else ResultsFolder(results)
    grids, cells = _choose(selection, earlier, failed, resume, bool(given["grid"]))
    if not cells:
        click.echo(f"No cell of this selection has failed in {results}.")
        return Status.AS_EXPECTED
    pending = [cell for cell in cells if not (resume and again.is_finished(cell, earlier))]

    if failed or resume:
        engine = engine or again.engine_of(cells, earlier)
    extra = ["--base-image", base_image] if base_image else []
    extra += ["--grid", str(given["grid"])] if given["grid"] and selection.has_own_builds else []

    progress = Progress(len(pending))
    with connect(engine) as opened:
        if not opened.host.isolates:
            why = "" if engine else "No Docker daemon answers. "
            progress.note(f"{why}The local engine is in use: it isolates nothing.")
        installer = installer_for(opened, base_image, progress.building)
        for build in {cell.build.id: cell.build for cell in pending}.values():
            if not installer.exists(build):
                raise unknown_build(build.id, selection.project.builds)
        with writing(results) as folder, progress:
            folder.select(grids)
            try:
                run_cells(
                    pending,
                    opened,
                    installer,
                    jobs or default_jobs(opened.host),
                    on_activity=progress.running,
                    on_outcome=lambda done: progress.finished(record(done, opened.host, folder)),
                    on_tick=folder.save_if_due,
                )
            except KeyboardInterrupt:
                flags = [*(["--engine", engine] if engine else []), *extra, *results_flag(folder)]
                go_on = shlex.join(["mpi-matrix", "run", "--resume", *flags])
                progress.note(f"Stopping. Finished cells are saved; go on with: {go_on}")
                raise
            finally:
                page = write_page(folder)

    shown = [folder.results[cell.id] for cell in cells]
    click.echo(err=True)
    print_grid(shown, folder, extra)
    click.echo(f"The grid as a page: {printable(str(page))}", err=True)
    return status_of(shown)


def status_of(results: Sequence[Result]) -> Status:
    verdicts = {result.verdict for result in results}
    if Verdict.BROKEN in verdicts or verdicts == {Verdict.SKIP}:
        return Status.BROKEN
    return Status.AS_EXPECTED if all(r.as_expected for r in results) else Status.UNEXPECTED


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
