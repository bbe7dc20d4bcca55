import shlex
from dataclasses import replace
from pathlib import Path

import click

from matrix.cli.executing import executing, permits_the_host, run_options, status_of
from matrix.cli.options import show_option
from matrix.cli.output import is_verbose, print_grid, suggest_a_check, write_file
from matrix.cli.selection import (
    Selection,
    SelectionOptions,
    WithProgramArguments,
    announce_projects,
    read_selection,
    selection_options,
    shard_option,
)
from matrix.core.errors import Status, UsageError
from matrix.core.model.cell import Cell, Grid, Shard
from matrix.core.protocol.diagnosis import Cause, Verdict
from matrix.core.text import plural, printable
from matrix.engines import ENGINES
from matrix.engines.local import LocalEngine
from matrix.inputs import limits, shards
from matrix.inputs.comparing import check_references_are_named
from matrix.inputs.expand import expand
from matrix.inputs.values import split_option
from matrix.investigate.compare import compare
from matrix.lab import rerun
from matrix.lab.lab import LabOptions
from matrix.lab.permissions import with_remembered_privileges
from matrix.lab.slurm import recover_results, run_as_jobs
from matrix.reports.html import PAGE
from matrix.reports.view import results_flag
from matrix.results.folder import ResultsFolder

# Compute nodes seldom have a Docker daemon.
_SLURM_ENGINE = "apptainer"


@click.command("run", cls=WithProgramArguments)
@selection_options
@click.option("--failed", is_flag=True, help="Run again the cells that were not as expected.")
@click.option("--resume", is_flag=True, help="Leave out the cells that have finished.")
@click.option(
    "--strict", is_flag=True, help="Exit 3 if a cell is skipped because of this host or engine."
)
@shard_option
@click.option(
    "--slurm",
    type=click.IntRange(1, limits.SHARDS),
    metavar="N",
    help=f"Run as a Slurm job array of N shards. The default engine is then {_SLURM_ENGINE}.",
)
@click.option("--sbatch", default="", metavar="TEXT", help="Flags for sbatch.")
@click.option("--write-ids", type=click.Path(path_type=Path), hidden=True)  # for matrix.api
@show_option
@run_options
def command(
    show: tuple[str, ...],
    failed: bool,
    resume: bool,
    strict: bool,
    shard: Shard | None,
    slurm: int | None,
    sbatch: str,
    write_ids: Path | None,
    selected: SelectionOptions,
    options: LabOptions,
) -> Status:
    """Run reproducers across MPI builds and environments, and print the grid.

    REPRO is a source file, a shell script, a folder with repro.toml or with --command, a testlist
    of MPICH's suite, or the name of a shipped reproducer. With none, the grids of ./matrix.toml
    are run, or else the shipped ones.
    """
    if failed and (resume or shard or slurm):
        raise UsageError("--failed and --resume, --shard or --slurm do not go together")
    if (slurm and shard) or (sbatch and not slurm):
        raise UsageError("--sbatch needs --slurm, which makes its own shards")
    sbatch_flags = split_option(sbatch)
    selection = read_selection(selected)
    earlier = ResultsFolder.existing(options.results) if failed else ResultsFolder(options.results)
    resumes_stored = resume and _resumes_stored_selection(selection, earlier)
    grids, cells = _choose(selection, earlier, failed, resumes_stored)
    if failed and not cells:
        click.echo(f"No cell of this selection has failed in {options.results}.")
        return Status.AS_EXPECTED
    if resume and selection.names_no_cells and not slurm:
        shard = shard or earlier.shard
    if shard or slurm:
        check_references_are_named(cells, "no shard sees all the builds")
    if shard:
        cells, shard = shards.take(cells, shard)

    announce_projects(cells, options.results)
    if (failed or resume) and not options.engine:
        options = replace(options, engine=_stored_engine(cells, earlier, selection))
    if slurm and not options.engine:
        options = replace(options, engine=_SLURM_ENGINE)
    build_flags = _build_flags(selection, options)

    with executing(options, cells, selection) as lab:
        folder = lab.folder
        folder.select(grids, shard)
        folder.save()
        # A run of the file's own grids needs no mark: `--resume --grid` reads them again.
        if selection.grid_file and (resumes_stored or selection.asked != Grid()):
            rerun.mark_unfinished(folder, selection.grid_file)
        else:
            rerun.clear_unfinished(folder)
        try:
            pending = cells
            if resume:
                recover_results(cells, lab)
                pending = lab.unfinished(cells)
            if slurm:
                run_as_jobs(pending, slurm, _job_flags(options), sbatch_flags, lab)
            else:
                lab.run(pending)
                compare(lab, cells, is_a_shard=bool(shard and shard.count > 1))
        except KeyboardInterrupt:
            flags = [*build_flags, "--strict"] if strict else build_flags
            if not lab.engine.host.isolates:
                options = replace(options, engine=lab.engine.host.engine)
            go_on = _resume_command(options, flags, slurm, sbatch, folder)
            if lab.engine.host.isolates and permits_the_host(selection):
                go_on += f" {shlex.join(selected.words())}"
            lab.observer.note(f"Stopping. Finished runs are saved; go on with: {go_on}")
            raise
        rerun.clear_unfinished(folder)

    shown = lab.results_of(cells)
    print_grid(shown, folder, build_flags, measures=show)
    suggest_a_check(shown, folder)
    click.echo(f"The grid as a page: {printable(str(folder.path / PAGE))}", err=True)
    if write_ids:
        write_file(write_ids, "\n".join(result.id for result in shown))
    lacking = [r for r in shown if r.diagnosis and r.diagnosis.kind is Cause.HOST_LACKS]
    if strict and lacking:
        _say(f"--strict: this host or engine could not run {plural(len(lacking), 'cell')}.")
        return Status.BROKEN
    # A shard whose cells were all skipped is no failure, since other shards may have run some.
    if shard and shard.count > 1 and all(result.verdict is Verdict.SKIP for result in shown):
        return Status.AS_EXPECTED
    return status_of(shown)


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


def _choose(
    selection: Selection, earlier: ResultsFolder, failed: bool, resumes_stored: bool
) -> tuple[tuple[Grid, ...], list[Cell]]:
    """Return the grids to store as the selection, and the cells to show."""
    if failed and selection.names_no_cells and not selection.grid_file:
        cells = rerun.failed_cells(earlier, selection.asked, _say)
        return earlier.selection, _as_permitted(cells, selection, earlier)
    if resumes_stored:
        grids = tuple(grid.overridden_by(selection.asked) for grid in earlier.selection)
    else:
        grids = selection.grids()
    cells = expand(grids, selection.matrix_file.builds, rerun.names_taken(earlier))
    if failed:
        cells = [cell for cell in cells if rerun.has_failed(cell, earlier)]
    return grids, _as_permitted(cells, selection, earlier) if resumes_stored else cells


def _as_permitted(cells: list[Cell], selection: Selection, earlier: ResultsFolder) -> list[Cell]:
    return [with_remembered_privileges(cell, earlier.path, selection.asked) for cell in cells]


def _stored_engine(cells: list[Cell], earlier: ResultsFolder, selection: Selection) -> str | None:
    engine = rerun.engine_of(cells, earlier)
    if engine == LocalEngine.name and not permits_the_host(selection):
        _say("These cells ran with no isolation. To run them so again, add --engine local.")
        return None
    return engine if engine in ENGINES else None


def _say(message: str) -> None:
    click.echo(printable(message), err=True)


def _build_flags(selection: Selection, options: LabOptions) -> list[str]:
    """Return the flags that a later command needs in order to get the same builds."""
    flags = []
    if options.base_image:
        flags += ["--base-image", options.base_image]
    if selection.grid_file and selection.has_own_builds:
        flags += ["--grid", str(selection.grid_file)]
    return flags


def _job_flags(options: LabOptions) -> list[str]:
    """Return the flags that tell a Slurm job how to run its cells."""
    values = {
        "engine": options.engine,
        "base-image": options.base_image,
        "image-cache": options.image_cache,
        "jobs": options.jobs,
    }
    flags = [f"--{name}={value}" for name, value in values.items() if value]
    if is_verbose():
        flags.append("--verbose")
    return flags


def _resume_command(
    options: LabOptions,
    flags: list[str],
    slurm: int | None,
    sbatch: str,
    folder: ResultsFolder,
) -> str:
    words = ["mpi-matrix", "run", "--resume"]
    if options.engine:
        words += ["--engine", options.engine]
    words += flags
    if slurm:
        words.append(f"--slurm={slurm}")
    if sbatch:
        words.append(f"--sbatch={sbatch}")
    return shlex.join([*words, *results_flag(folder)])
