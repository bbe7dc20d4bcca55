"""The `list` command. It imports the readers of users' files late, since they are slow to load."""

from pathlib import Path

import click

from matrix.cli.listing import json_option, print_rows
from matrix.cli.options import with_verbose
from matrix.core.model.build import Build, Debian
from matrix.core.paths import GRID_FILE
from matrix.inputs.builds import catalogue
from matrix.inputs.text import find_file
from matrix.platforms.distribution import distribution_of
from matrix.platforms.environments import ENVIRONMENTS

_ORIGINS = {
    "conda": "conda-forge",
    "wheels": "PyPI",
    "install": "own install",
    "source": "source",
}


class _Lists(click.Group):
    """This group imports `list cells` only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*self.commands, "cells"])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "cells":
            from matrix.cli.list_cells import cells

            return with_verbose(cells)
        found = super().get_command(ctx, cmd_name)
        return with_verbose(found) if found else None


@click.group("list", cls=_Lists)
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
            "origin": _origin_of(build),
            "device": build.device,
            "fortran": list(build.fortran),
        }
        for build in _known_builds()
    ]
    print_rows(rows, ["id", "origin", "device", "fortran"], as_json)


@command.command()
@json_option
def envs(as_json: bool) -> None:
    """The environments."""
    rows = [{"name": each.name, "summary": each.summary} for each in ENVIRONMENTS.values()]
    print_rows(rows, ["name", "summary"], as_json)


@command.command()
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


def _origin_of(build: Build) -> str:
    if isinstance(build.origin, Debian):
        return distribution_of(build).title
    return _ORIGINS[build.origin.kind]


def _known_builds() -> tuple[Build, ...]:
    if find_file(Path.cwd(), GRID_FILE) is None:
        return catalogue()
    from matrix.inputs.grids import load_matrix_file

    return load_matrix_file().builds
