"""The `list` command. It imports the readers of users' files late, since they are slow to load."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from matrix.cli.main import load_command
from matrix.cli.options import with_verbose
from matrix.core.model.build import Build, Debian
from matrix.core.paths import GRID_FILE
from matrix.core.text import printable
from matrix.inputs.builds import catalogue
from matrix.inputs.files import find_file
from matrix.platforms.distribution import distribution_of
from matrix.platforms.environments import ENVIRONMENTS

json_option = click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
_ORIGINS = {"conda": "conda-forge", "wheels": "PyPI", "install": "own install", "source": "source"}


class _Lists(click.Group):
    """Imports `list cells` only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*self.commands, "cells"])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "cells":
            return load_command("plan:cells")
        found = super().get_command(ctx, cmd_name)
        return with_verbose(found) if found else None


@click.group("list", cls=_Lists)
def lists() -> None:
    """List builds, environments, reproducers or cells."""


@lists.command()
@json_option
def builds(as_json: bool) -> None:
    """The catalogue, and the builds of ./matrix.toml."""
    rows = [
        {
            "id": build.id,
            "family": build.family,
            "version": build.version,
            "origin": _origin_of(build),
            "device": build.device,
            "fortran": list(build.fortran),
        }
        for build in _known_builds()
    ]
    print_rows(rows, ["id", "origin", "device", "fortran"], as_json)


@lists.command()
@json_option
def envs(as_json: bool) -> None:
    """The environments."""
    rows = [{"name": each.name, "summary": each.summary} for each in ENVIRONMENTS.values()]
    print_rows(rows, ["name", "summary"], as_json)


@lists.command()
@json_option
def repros(as_json: bool) -> None:
    """The shipped reproducers."""
    from matrix.inputs.reproducers import load_reproducer, shipped_names

    rows = [
        {
            "name": each.name,
            "title": each.title,
            "upstream": each.upstream,
            "variants": list(filter(None, each.variants)),
        }
        for each in map(load_reproducer, shipped_names())
    ]
    print_rows(rows, ["name", "title"], as_json)


def print_rows(rows: Sequence[dict[str, Any]], columns: list[str], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(rows, indent=1))
        return
    table = [[_text(row[column]) for column in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    click.echo(printable("\n".join(lines)))


def _text(value: str | list[str]) -> str:
    return value if isinstance(value, str) else " ".join(value)


def _origin_of(build: Build) -> str:
    if isinstance(build.origin, Debian):
        return distribution_of(build).title
    return _ORIGINS[build.origin.kind]


def _known_builds() -> tuple[Build, ...]:
    if find_file(Path.cwd(), GRID_FILE) is None:
        return catalogue()
    from matrix.inputs.grids import load_matrix_file

    return load_matrix_file().builds
