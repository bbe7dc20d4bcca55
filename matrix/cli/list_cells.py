from pathlib import Path

import click

from matrix.cli.listing import json_option, print_rows
from matrix.cli.options import results_option
from matrix.cli.selection import (
    SelectionOptions,
    WithProgramArguments,
    read_selection,
    selection_options,
    shard_option,
)
from matrix.core.model.grid import Shard
from matrix.inputs import shards
from matrix.inputs.expand import expand
from matrix.lab.rerun import names_taken
from matrix.results.folder import ResultsFolder


@click.command(cls=WithProgramArguments)
@selection_options
@shard_option
@results_option
@json_option
def cells(as_json: bool, results: Path, shard: Shard | None, selected: SelectionOptions) -> None:
    """The cells that `run` would run with the same selection."""
    selection = read_selection(selected)
    found = expand(
        selection.grids(), selection.matrix_file.builds, names_taken(ResultsFolder(results))
    )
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
        for cell in (shards.take(found, shard)[0] if shard else found)
    ]
    print_rows(rows, ["id"], as_json)
