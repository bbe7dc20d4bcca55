"""What the commands that select cells share: their options, completion and notices."""

import fcntl
import functools
import os
import re
import stat
import sys
import termios
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from matrix.core.errors import MatrixError, UsageError
from matrix.core.model.cell import Shard
from matrix.core.options import split_words
from matrix.inputs import limits
from matrix.inputs.grids import load_matrix_file
from matrix.inputs.reproducers import shipped_names
from matrix.inputs.selection import Selection, SelectionOptions, split_program_args, with_parameters
from matrix.platforms.environments import ENVIRONMENTS, all_settings
from matrix.platforms.families import FAMILIES


def _complete_builds(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    try:
        known = [build.id for build in load_matrix_file().builds]
    except MatrixError:  # the command itself will say what is wrong with the file
        known = []
    return _beginning_with(typed, [*FAMILIES, *known])


def _complete_environments(
    context: click.Context, option: click.Parameter, typed: str
) -> list[str]:
    return _beginning_with(typed, ENVIRONMENTS)


def _complete_settings(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    pairs = [f"{key}={value}" for key, each in all_settings().items() for value in each.choices]
    return _beginning_with(typed, pairs)


def _complete_reproducers(
    context: click.Context, argument: click.Parameter, typed: str
) -> list[CompletionItem]:
    """A shell takes either names or files, so the user's files come first."""
    names = _beginning_with(typed, shipped_names())
    if names and not any(each.name.startswith(typed) for each in Path().iterdir()):
        return list(map(CompletionItem, names))
    return [CompletionItem(typed, type="file")]


def _beginning_with(typed: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith(typed)]


class WithProgramArguments(click.Command):
    """Keeps the words after `--` for the user's program, as `args`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ours, theirs = split_program_args(args)
        rest = super().parse_args(ctx, ours)
        ctx.params["args"] = theirs
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- PROGRAM ARGS]"]


def selection_options(function: Callable[..., object]) -> Callable[..., object]:
    """Give a command the options that select cells, which it receives as `selected`."""

    @functools.wraps(function)
    def with_selected(**values: Any) -> object:
        selected = SelectionOptions.taken_from(values)
        return function(selected=selected, **values)

    completers = {
        "repro": _complete_reproducers,
        "mpi": _complete_builds,
        "env": _complete_environments,
        "settings": _complete_settings,
    }
    return with_parameters(with_selected, completers)


def split_option(text: str) -> tuple[str, ...]:
    """Split an option's value as a shell would. Raise UsageError if that cannot be done."""
    try:
        return split_words(text)
    except ValueError as error:
        raise UsageError(str(error)) from None


def read_selection(selected: SelectionOptions) -> Selection:
    if selected.typed["stdin"] is None and _input_is_waiting():
        click.echo("warning: no rank gets what is piped in; add `--stdin -` for that", err=True)
    return selected.read()


def _read_shard(context: click.Context, option: click.Parameter, text: str | None) -> Shard | None:
    if text is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,9})/(\d{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= limits.SHARDS:
        raise UsageError(
            f"--shard takes I/N, with I from 1 to N and N up to {limits.SHARDS}, not {text!r}"
        )
    return Shard(int(found[1]), int(found[2]))


shard_option = click.option(
    "--shard", callback=_read_shard, metavar="I/N", help="Only the Ith of N parts, from 1."
)


def _input_is_waiting() -> bool:
    """Look without reading or waiting: CI gives an idle pipe, and a shell's loop owns its input."""
    if sys.stdin is None:
        return False
    try:
        number = sys.stdin.fileno()
        about = os.fstat(number)
        if stat.S_ISREG(about.st_mode):
            return about.st_size > os.lseek(number, 0, os.SEEK_CUR)
        if stat.S_ISFIFO(about.st_mode) or stat.S_ISSOCK(about.st_mode):
            return any(fcntl.ioctl(number, termios.FIONREAD, bytes(4)))
    except (OSError, ValueError):
        pass
    return False
