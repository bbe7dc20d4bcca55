"""What the commands that run cells have in common: the engine, the folder and the progress."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click
from rich.filesize import decimal

from matrix.cli.options import base_option, option_group, results_option
from matrix.cli.progress import Progress
from matrix.core.model.cell import Cell, Grid
from matrix.core.model.result import Scope
from matrix.core.text import plural
from matrix.engines import ENGINES
from matrix.engines.engine import Installer
from matrix.images.transfer import VARIABLE
from matrix.inputs.selection import Selection
from matrix.lab.lab import Lab, LabOptions, Observer, open_lab
from matrix.lab.permissions import (
    admit,
    check_projects,
    projects_of,
)
from matrix.lab.rerun import cells_for
from matrix.lab.tuning import unpassed_variables
from matrix.reports.html import write_page
from matrix.results.folder import ResultsFolder
from matrix.results.status import GridStatus, Shown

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
    click.option(
        "--image-folder",
        type=click.Path(path_type=Path),
        envvar="MPI_MATRIX_IMAGE_FOLDER",
        metavar="DIR",
        help="Load images from here, and leave only this command's here."
        "  [env: MPI_MATRIX_IMAGE_FOLDER]",
    ),
    results_option,
)


def selected_cells(grids: Sequence[Grid], selection: Selection, options: LabOptions) -> list[Cell]:
    return cells_for(grids, selection.matrix_file.builds, ResultsFolder(options.results))


@contextlib.contextmanager
def lab_with_page(
    options: LabOptions,
    observer: Observer,
    cells: Sequence[Cell] = (),
    selection: Selection | None = None,
    shown: Callable[[ResultsFolder], Shown] | None = None,
) -> Iterator[Lab]:
    """Open a Lab for the selection's cells. At the end, write the grid's page.

    That opens on what is `shown`, or else on the cells that the Lab was asked about.
    """
    check_projects(cells, options.results)

    def admit_cells(installer: Installer) -> None:
        if selection:
            admit(cells, selection, installer, options.engine, options.results)

    with open_lab(options, observer, admit_cells) as lab:
        if selection:
            named = os.path.abspath(selection.grid_flag[1]) if selection.grid_flag else ""
            lab.folder.grid_file = lab.folder.stored_origin(named)
        try:
            yield lab
        finally:
            write_page(lab.folder, shown(lab.folder) if shown else _asked_about(lab))


def _asked_about(lab: Lab) -> Shown | None:
    return GridStatus.of_cells(lab.folder, sorted(lab.asked), Scope()).shown if lab.asked else None


@contextlib.contextmanager
def executing(
    options: LabOptions,
    cells: Sequence[Cell] = (),
    selection: Selection | None = None,
    progress: Progress | None = None,
    shown: Callable[[ResultsFolder], Shown] | None = None,
) -> Iterator[Lab]:
    """Open a Lab that shows its progress."""
    progress = progress or Progress()
    for line in _what_travels(cells):
        progress.note(line)
    with lab_with_page(options, progress, cells, selection, shown) as lab, progress:
        yield lab
    click.echo(err=True)


def _what_travels(cells: Sequence[Cell]) -> Iterator[str]:
    """Say how much of each folder was taken, since a script may lie among private files."""
    for reproducer, folder in projects_of(cells):
        tree = reproducer.files
        taken = f"{plural(len(tree), 'file')} ({decimal(tree.size)})"
        if folder.exists():
            yield f"{reproducer.name} takes {taken} from {folder}; --exclude leaves some out."
        else:
            yield f"{reproducer.name} has {taken}."
        yield from (f"warning: {each}" for each in tree.warnings)
    if names := unpassed_variables(cells, os.environ):
        yield (
            f"Your environment sets {', '.join(names)}, which will not reach the ranks."
            f' To pass a variable on, add --var {names[0]}="${names[0]}".'
        )
