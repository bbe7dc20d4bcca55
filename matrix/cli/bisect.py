from dataclasses import replace
from pathlib import Path

import click

from matrix.cli.executing import executing, run_options
from matrix.cli.selection import (
    SelectionOptions,
    WithProgramArguments,
    announce_projects,
    read_selection,
    selection_options,
)
from matrix.core.errors import Status, UsageError
from matrix.core.model.host import DEFAULT_ENGINE
from matrix.core.model.reproducer import Expectation
from matrix.core.paths import cache_lock
from matrix.core.text import one_line
from matrix.inputs.comparing import check_references_are_named, reference_cell
from matrix.inputs.expand import expand
from matrix.inputs.values import split_option
from matrix.investigate.bisect import Checkout, commit_named, copy_of, judge_commit, search
from matrix.lab import rerun
from matrix.lab.lab import LabOptions
from matrix.platforms.families import DEFAULT_FAMILIES
from matrix.results.folder import ResultsFolder


@click.command("bisect", cls=WithProgramArguments)
@click.option(
    "--source",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="A git checkout of Open MPI or MPICH. It is only read.",
)
@click.option("--good", required=True, metavar="REV", help="A commit that passes.")
@click.option("--bad", required=True, metavar="REV", help="A commit that fails.")
@click.option("--configure", default="", metavar="TEXT", help="Flags for the MPI's configure.")
@selection_options
@run_options
def command(
    source: Path,
    good: str,
    bad: str,
    configure: str,
    selected: SelectionOptions,
    options: LabOptions,
) -> Status:
    """Find the commit that broke a reproducer or, if --bad is the older one, that fixed it.

    After an interruption, the same command goes on where it stopped.
    """
    selection = read_selection(selected)
    if len(selection.asked.repro) != 1 or selection.asked.mpi:
        raise UsageError("name one reproducer and no --mpi: the builds come from --source")
    flags = split_option(configure)
    ends = commit_named(source, good), commit_named(source, bad)
    if ends[0] == ends[1]:
        raise UsageError("--good and --bad are the same commit")
    # The cell needs some build until each commit's build takes its place.
    grid = replace(selection.asked, mpi=DEFAULT_FAMILIES[:1])
    cells = expand(
        [grid], selection.matrix_file.builds, rerun.names_taken(ResultsFolder(options.results))
    )
    check_references_are_named(cells, "bisect runs one build at a time")
    if grid.compare:
        cells = [cell for cell in cells if reference_cell(cell).id != cell.id] or cells
    if len(cells) != 1:
        raise UsageError(
            f"bisect takes one cell, and this selects {len(cells)}; narrow it with --env, -n, --set"
        )
    announce_projects(cells, options.results)
    template = replace(cells[0], expectation=Expectation())
    options = replace(options, engine=options.engine or DEFAULT_ENGINE)
    with cache_lock(copy_of(source).name), executing(options, cells, selection) as lab:
        checkout, note = Checkout(source), lab.observer.note
        judge = judge_commit(checkout, template, flags, lab)
        try:
            answer = search(checkout, *ends, judge, template.repeat, note)
        except KeyboardInterrupt:
            note("Stopping. The same command goes on from here.")
            raise
        named = [f"{commit} {one_line(checkout.subject(commit))}" for commit in answer.commits]
    what = "The fixing commit" if answer.fixes else "The first bad commit"
    if len(named) > 1:
        click.echo(f"{what} is hidden by skipped ones, among:")
    else:
        click.echo(f"{what} is:")
    click.echo("\n".join(f"  {line}" for line in named))
    click.echo(f"Each commit ran {answer.runs} times or more; {options.results} has their cells.")
    return Status.AS_EXPECTED if len(named) == 1 else Status.UNEXPECTED
