import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from matrix.catalog import shards
from matrix.catalog.expand import expand
from matrix.catalog.grids import load_project
from matrix.catalog.reproducers import load_reproducer, shipped_names
from matrix.cli.options import results_option
from matrix.cli.selection import (
    WithProgramArguments,
    read_selection,
    selection_options,
    shard_option,
)
from matrix.environments import ENVIRONMENTS
from matrix.model.grid import Shard
from matrix.run.again import names_taken
from matrix.runner.text import printable
from matrix.store.folder import ResultsFolder

json_option = click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
_ORIGINS = {
    "conda": "conda-forge",
    "debian": "Debian 12",
    "wheels": "PyPI",
    "install": "own install",
    "source": "source",
}


@click.group("list")
def command() -> None:
    """List builds, environments, reproducers or cells."""


@command.command()
@json_option
def builds(as_json: bool) -> None:
    """The catalogue, and the builds of ./matrix.toml."""
    rows = [
        {
            "id": build.id,
            "family": build.family,
            "version": build.version,
            "origin": _ORIGINS[build.origin.kind],
            "device": build.device,
            "fortran": list(build.fortran),
        }
        for build in load_project().builds
    ]
    _print(rows, ["id", "origin", "device", "fortran"], as_json)


@command.command()
@json_option
def envs(as_json: bool) -> None:
    """The environments."""
    rows = [{"name": each.name, "summary": each.summary} for each in ENVIRONMENTS.values()]
    _print(rows, ["name", "summary"], as_json)


@command.command()
@json_option
def repros(as_json: bool) -> None:
    """The shipped reproducers."""
    rows = [
        {
            "name": each.name,
            "title": each.title,
            "upstream": each.upstream,
            "variants": list(filter(None, each.variants)),
        }
        for each in map(load_reproducer, shipped_names())
    ]
    _print(rows, ["name", "title"], as_json)


@command.command(cls=WithProgramArguments)
@selection_options
@shard_option
@results_option
@json_option
def cells(as_json: bool, results: Path, shard: Shard | None, **given: Any) -> None:
    """The cells that `run` would run with the same selection."""
    selection = read_selection(given)
    found = expand(selection.grids(), selection.project.builds, names_taken(ResultsFolder(results)))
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
    _print(rows, ["id"], as_json)


def _print(rows: Sequence[dict[str, Any]], columns: list[str], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(rows, indent=1))
        return
    table = [[_text(row[column]) for column in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    click.echo(printable("\n".join(lines)))


def _text(value: str | list[str]) -> str:
    return value if isinstance(value, str) else " ".join(value)
