"""Offers a shell the values that an option or an argument can take."""

from collections.abc import Iterable
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from matrix.core.errors import MatrixError
from matrix.inputs.grids import load_matrix_file
from matrix.inputs.reproducers import shipped_names
from matrix.inputs.settings import all_settings
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.families import FAMILIES


def builds(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    try:
        known = [build.id for build in load_matrix_file().builds]
    except MatrixError:  # the command itself will say what is wrong with the file
        known = []
    return _beginning_with(typed, [*FAMILIES, *known])


def environments(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    return _beginning_with(typed, ENVIRONMENTS)


def settings(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    pairs = [f"{key}={value}" for key, each in all_settings().items() for value in each.choices]
    return _beginning_with(typed, pairs)


def reproducers(
    context: click.Context, argument: click.Parameter, typed: str
) -> list[CompletionItem]:
    """A shell takes either names or files, so the user's files come first."""
    names = _beginning_with(typed, shipped_names())
    if names and not any(each.name.startswith(typed) for each in Path().iterdir()):
        return list(map(CompletionItem, names))
    return [CompletionItem(typed, type="file")]


def _beginning_with(typed: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith(typed)]
