"""`run`, and the command that each of its Slurm jobs runs."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from matrix.cli.executing import executing, run_options
from matrix.cli.options import Decorator, show_option, with_verbose
from matrix.cli.output import print_grid, suggest_a_check
from matrix.cli.progress import Progress
from matrix.cli.selection import (
    WithProgramArguments,
    read_selection,
    selection_options,
    shard_option,
    split_option,
)
from matrix.core.errors import Status, UsageError
from matrix.core.invocation import our_command
from matrix.core.model.host import DEFAULT_ENGINE
from matrix.core.text import printable
from matrix.inputs import limits
from matrix.inputs.selection import SelectionOptions
from matrix.investigate.choosing import SLURM_ENGINE, GridRequest, GridRun, choose_cells
from matrix.investigate.grid import conclude, run_grid, shown_by, status_of
from matrix.lab.lab import Lab, LabOptions
from matrix.lab.permissions import asks_for_the_host
from matrix.lab.slurm import read_cells
from matrix.reports.html import PAGE, write_page
from matrix.reports.rerun import results_flag
from matrix.reports.view import View
from matrix.results.folder import ResultsFolder, writing
from matrix.results.status import GridStatus


def _run_parameters(function: Callable[..., object]) -> Callable[..., object]:
    parameters: list[Decorator] = [
        selection_options,
        click.option("--failed", is_flag=True, help="Run again the cells that are not green."),
        click.option("--resume", is_flag=True, help="Leave out the cells that have finished."),
        click.option(
            "--strict",
            is_flag=True,
            help="Exit 3 if a cell is skipped because of this host or engine.",
        ),
        shard_option,
        click.option(
            "--slurm",
            type=click.IntRange(1, limits.SHARDS),
            metavar="N",
            help=f"Run as a Slurm job array of N shards. Its default engine is {SLURM_ENGINE}.",
        ),
        click.option(
            "--sbatch",
            default="",
            callback=lambda context, option, text: split_option(text),
            metavar="TEXT",
            help="Flags for sbatch.",
        ),
        show_option,
        run_options,
    ]
    for parameter in reversed(parameters):
        function = parameter(function)
    return function


@click.command("run", cls=WithProgramArguments)
@_run_parameters
def run(selected: SelectionOptions, show: tuple[str, ...], **modes: Any) -> Status:
    """Run reproducers across MPI builds and environments, and print the grid.

    REPRO is a source file, a shell script, a folder with repro.toml or with --command, a testlist
    of MPICH's suite, or the name of a shipped reproducer. With none, the grids of ./matrix.toml
    are run, or else the shipped ones.
    """
    progress = Progress()
    chosen = choose_cells(GridRequest(read_selection(selected), **modes), progress.note)
    request = chosen.request
    if request.failed and not chosen.cells:
        return _nothing_to_rerun(chosen)
    shown = partial(shown_by, chosen)
    with executing(request.options, chosen.cells, request.selection, progress, shown) as lab:
        try:
            status = run_grid(lab, chosen)
        except KeyboardInterrupt:
            go_on = _resume_command(request, selected, lab)
            progress.note(f"Stopping. Finished runs are saved; go on with: {go_on}")
            raise
    results = shown(lab.folder).results
    view = View.local(results, lab.folder, show)
    print_grid(replace(view, gaps=status.gaps))
    suggest_a_check(results, lab.folder)
    click.echo(f"The grid as a page: {printable(str(lab.folder.path / PAGE))}", err=True)
    return status.exit_status


def _nothing_to_rerun(chosen: GridRun) -> Status:
    folder = ResultsFolder(chosen.request.options.results)
    if folder.scope.lost != chosen.scope.lost:  # other commands have filled the gap
        with writing(folder.path) as folder:
            folder.select(chosen.grids, chosen.shard, chosen.scope)
            write_page(folder)
    status = status_of(chosen, folder)
    if not chosen.answers_for_the_folder or status.exit_status is Status.AS_EXPECTED:
        click.echo(f"No cell of this selection has failed in {folder.path}.")
        return Status.AS_EXPECTED
    click.echo(f"What {folder.path} lacks cannot be run again from what it holds.\n")
    print_grid(replace(View.local(status.not_green, folder), gaps=status.gaps))
    return status.exit_status


def parse_request(words: Sequence[str]) -> GridRequest:
    """Return what `mpi-matrix run` would do with these words. Raise UsageError for wrong ones."""

    @with_verbose
    @click.command(cls=WithProgramArguments, add_help_option=False)
    @_run_parameters
    def read(selected: SelectionOptions, show: object, **modes: Any) -> GridRequest:
        return GridRequest(selected.read(), **modes)

    try:
        with read.make_context("run", list(words)) as context:
            request: GridRequest = read.invoke(context)
    except click.ClickException as error:
        raise UsageError(error.format_message()) from None
    return request


@click.command("run-job", hidden=True)
@click.argument("file", type=click.Path(path_type=Path))
@run_options
def run_job(file: Path, options: LabOptions) -> Status:
    """Run exactly the cells of FILE, which `run --slurm` wrote, and so has checked."""
    cells = read_cells(file)
    with executing(replace(options, engine=options.engine or DEFAULT_ENGINE)) as lab:
        # Slurm starts a job again if its node fails, and the job then finds its earlier results.
        lab.resume(cells)
        conclude(lab, cells, is_a_shard=True)
    return GridStatus(lab.results_of(cells), is_a_shard=True).exit_status


def _resume_command(request: GridRequest, selected: SelectionOptions, lab: Lab) -> str:
    words, host = ["run", "--resume"], lab.engine.host
    if request.options.engine or not host.isolates:
        words += ["--engine", host.engine]
    if request.options.base_image:
        words += ["--base-image", request.options.base_image]
    words += request.selection.grid_flag
    if request.strict:
        words.append("--strict")
    if request.slurm:
        words.append(f"--slurm={request.slurm}")
    if request.sbatch:
        words.append(f"--sbatch={shlex.join(request.sbatch)}")
    words += results_flag(lab.folder)
    if host.isolates and asks_for_the_host(request.selection):
        words += selected.words()  # a results folder cannot permit what these words did
    return our_command(*words)
