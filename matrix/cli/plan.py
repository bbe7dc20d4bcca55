"""The commands that split a grid and join its results: `list cells` and `merge`."""

from dataclasses import replace
from pathlib import Path

import click

from matrix.cli.list import json_option, print_rows
from matrix.cli.options import results_option
from matrix.cli.output import print_grid
from matrix.cli.selection import (
    WithProgramArguments,
    read_selection,
    selection_options,
    shard_option,
)
from matrix.core.errors import UsageError
from matrix.core.model.cell import Shard
from matrix.core.text import printable
from matrix.inputs.selection import SelectionOptions
from matrix.inputs.shards import take
from matrix.lab.rerun import cells_for, names_taken
from matrix.reports.html import write_page
from matrix.reports.view import View
from matrix.results.folder import ResultsFolder, writing
from matrix.results.merge import merge_parts, plan_merge
from matrix.results.parts import open_parts
from matrix.results.status import GridStatus


@click.command(cls=WithProgramArguments)
@selection_options
@shard_option
@results_option
@json_option
def cells(as_json: bool, results: Path, shard: Shard | None, selected: SelectionOptions) -> None:
    """The cells that `run` would run with the same selection."""
    selection = read_selection(selected)
    found = cells_for(selection.grids(), selection.matrix_file.builds, ResultsFolder(results))
    rows = [
        {
            "id": cell.id,
            "repro": cell.reproducer.name,
            "mpi": cell.build.id,
            "env": cell.environment,
            "ranks": cell.ranks,
            "settings": cell.settings,
            "expected": cell.expectation.verdicts[0],
        }
        for cell in (take(found, shard)[0] if shard else found)
    ]
    print_rows(rows, ["id"], as_json)


@click.command("merge")
@click.argument(
    "folders", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="DIR..."
)
@click.option(
    "--partial", is_flag=True, help="Do without lost or unfinished shards, and mark the gap."
)
@results_option
def merge(folders: tuple[Path, ...], partial: bool, results: Path) -> None:
    """Join the results folders of a grid's shards, with their logs, into --results."""
    if results.resolve() in {folder.resolve() for folder in folders}:
        raise UsageError(f"{results} is one of the folders to merge; name another with --results")
    parts, scope = open_parts(folders, partial, _warn)
    earlier = ResultsFolder(results)
    names = plan_merge(parts, earlier, names_taken(earlier))
    with writing(results) as whole:
        merged = merge_parts(parts, names, whole, scope)
        write_page(whole)
    gaps = GridStatus(merged, whole.scope).gaps
    print_grid(replace(View.local(merged, whole, with_answers=True), gaps=gaps))


def _warn(message: str) -> None:
    click.echo(f"warning: {printable(message)}", err=True)
