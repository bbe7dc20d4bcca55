"""Options that several commands share."""

import dataclasses
import functools
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from matrix.core.errors import MatrixError, known_name
from matrix.core.protocol.comparison import MEMORY, TIME
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

results_option = click.option(
    "--results",
    type=click.Path(path_type=Path),
    default="results",
    metavar="DIR",
    help="The results folder.  [default: results]",
)
base_option = click.option(
    "--base-image",
    envvar="MPI_MATRIX_BASE_IMAGE",
    metavar="IMAGE",
    help=f"Build on this {DEFAULT_DISTRIBUTION.title} image.  [env: MPI_MATRIX_BASE_IMAGE]",
)


def _complete_cells(context: click.Context, argument: click.Parameter, typed: str) -> list[str]:
    from matrix.results.folder import ResultsFolder  # imported late, so that `--help` stays quick

    try:
        cells = ResultsFolder(context.params.get("results") or Path("results")).results
    except MatrixError:
        return []
    # The folder may be somebody else's, and a shell puts what we offer on its line unquoted.
    return [cell for cell in cells if cell.startswith(typed) and shlex.quote(cell) == cell]


cell_argument = click.argument("cell", shell_complete=_complete_cells)


def _read_measures(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> tuple[str, ...]:
    names = (name for text in texts for name in text.split(","))
    return tuple(known_name("measure", name, (TIME, MEMORY)) for name in names)


show_option = click.option(
    "--show",
    multiple=True,
    callback=_read_measures,
    metavar="time,memory",
    help="Show these beside each verdict.",
)


def option_group(parameter: str, record: type, *options: Decorator) -> Decorator:
    """Return a decorator that adds options to a command, which receives them as one dataclass.

    Each field of `record` takes the value of the option with the same name.
    """
    names = [field.name for field in dataclasses.fields(record)]

    def decorate(function: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(function)
        def with_record(**values: object) -> object:
            own = {name: values[name] for name in names}
            others = {name: value for name, value in values.items() if name not in own}
            return function(**others, **{parameter: record(**own)})

        command: Callable[..., object] = with_record
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _start_logging(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        from matrix.cli import output  # imported late, so that `--help` stays quick

        output.start_logging()
        context.find_root().call_on_close(output.stop_logging)


_VERBOSE = click.Option(
    ["--verbose", "-v"],
    is_flag=True,
    expose_value=False,
    callback=_start_logging,
    help="Log each step, command and cache decision.",
)


def with_verbose(command: click.Command) -> click.Command:
    """Add `--verbose` to a command, unless it has the option already."""
    if _VERBOSE not in command.params:
        command.params.append(_VERBOSE)
    return command
