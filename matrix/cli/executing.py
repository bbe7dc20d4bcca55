"""What the commands that run cells have in common: the engine, the folder and the progress."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from matrix.cli.options import base_option, option_group, results_option
from matrix.cli.progress import Progress
from matrix.cli.selection import Selection
from matrix.core.errors import Status
from matrix.core.model.cell import Cell
from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict
from matrix.engines import ENGINES
from matrix.engines.engine import Installer
from matrix.engines.local import LocalEngine
from matrix.images.transfer import VARIABLE
from matrix.inputs.builds import unknown_build
from matrix.lab.lab import Lab, LabOptions, open_lab
from matrix.lab.permissions import asks_for_the_host, refuse_unisolated, remember_privileges
from matrix.lab.tuning import unpassed_variables
from matrix.reports.html import write_page
from matrix.results.folder import ResultsFolder

# This is not in `options`, since the engines import the Docker SDK and most commands need none.
engine_option = click.option(
    "--engine",
    type=click.Choice(list(ENGINES), case_sensitive=False),
    help="Default: Docker. The local engine isolates nothing.",
)
run_options = option_group(
    "options",
    LabOptions,
    click.option("--jobs", "-j", type=click.IntRange(1, 64), metavar="N", help="Cells at once."),
    engine_option,
    base_option,
    click.option(
        "--image-cache",
        envvar=VARIABLE,
        metavar="REPOSITORY",
        help=f"Pull images from here before building them.  [env: {VARIABLE}]",
    ),
    click.option(
        "--push-images",
        is_flag=True,
        envvar="MPI_MATRIX_PUSH_IMAGES",
        help="Push images to the image cache.  [env: MPI_MATRIX_PUSH_IMAGES]",
    ),
    results_option,
)


@contextlib.contextmanager
def executing(
    options: LabOptions, cells: Sequence[Cell], selection: Selection | None
) -> Iterator[Lab]:
    """Connect to the engine and lock the results folder. At the end, write the grid's page.

    A Slurm job has no selection: the command that sent it has checked its cells.
    """
    progress = Progress()

    def admit(installer: Installer) -> None:
        if selection:
            if options.engine != LocalEngine.name and not permits_the_host(selection):
                refuse_unisolated(cells, installer.engine.host, selection.asked)
            remember_privileges(cells, options.results)
            _say_which_variables_stay_behind(cells, progress)
            _check_builds_exist(cells, selection, installer, options.results)

    with open_lab(options, progress, admit) as lab, progress:
        try:
            yield lab
        finally:
            write_page(lab.folder)
    click.echo(err=True)


def permits_the_host(selection: Selection) -> bool:
    return asks_for_the_host(selection.asked, selection.matrix_file.builds)


def _check_builds_exist(
    cells: Sequence[Cell], selection: Selection, installer: Installer, results: Path
) -> None:
    builds = {cell.build.id: cell.build for cell in cells}
    unlisted = [build for build in builds.values() if build not in selection.matrix_file.builds]
    # A build that has results exists, and asking again could need the network.
    stored = {r.mpi for r in ResultsFolder(results).results.values()} if unlisted else set()
    for build in unlisted:
        if build.id not in stored and not installer.exists(build):
            raise unknown_build(build.id, selection.matrix_file.builds)


def _say_which_variables_stay_behind(cells: Sequence[Cell], progress: Progress) -> None:
    if names := unpassed_variables(cells, os.environ):
        progress.note(
            f"Your environment sets {', '.join(names)}, which will not reach the ranks."
            f' To pass a variable on, add --var {names[0]}="${names[0]}".'
        )


def status_of(results: Sequence[Result]) -> Status:
    """Return the exit status for these results.

    It is BROKEN too if every cell was skipped, or if a comparison could not be made.
    """
    verdicts = {result.verdict for result in results}
    if Verdict.BROKEN in verdicts or verdicts == {Verdict.SKIP}:
        return Status.BROKEN
    if not all(result.as_expected for result in results):
        return Status.UNEXPECTED
    if any(result.lacks_its_comparison for result in results):
        return Status.BROKEN
    return Status.AS_EXPECTED
