"""Turns the words after `mpi-matrix run` into a selection. Nothing here prints."""

import base64
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import click

from matrix.core.errors import UsageError
from matrix.core.model.cell import PIPED, Grid
from matrix.core.options import OPTIONS, Option, Shape, split_words
from matrix.inputs import limits
from matrix.inputs.builds import catalogue
from matrix.inputs.files import reading
from matrix.inputs.grids import MatrixFile, load_matrix_file, resolved
from matrix.platforms.environments import applies

_WITH_A_FLAG = [each for each in OPTIONS if each.field not in ("repro", "args")]


@dataclass(frozen=True)
class Selection:
    """What the command line asks for, with the matrix file that it refers to."""

    matrix_file: MatrixFile
    asked: Grid
    grid_file: Path | None  # the file that `--grid` names

    @property
    def names_no_cells(self) -> bool:
        """Whether the command line selects nothing, though it may set limits and keep files."""
        selecting = (each.field for each in OPTIONS if each.selects_cells)
        return all(getattr(self.asked, name) == getattr(Grid(), name) for name in selecting)

    @property
    def grid_flag(self) -> list[str]:
        """Return what a later command needs in order to get the same builds and expectations."""
        matters = self.matrix_file.builds != catalogue() or self.matrix_file.expectations
        return ["--grid", str(self.grid_file)] if self.grid_file and matters else []

    def grids(self) -> tuple[Grid, ...]:
        """Return the grid of the named reproducers, or else the file's with our overrides."""
        if self.asked.repro:
            return (self.asked,)
        return tuple(map(self._overridden, self.matrix_file.grids()))

    def _overridden(self, grid: Grid) -> Grid:
        """The settings of a grid's own environments go with them, when `--env` replaces those."""
        if names := self.asked.env:
            kept = {k: v for k, v in grid.settings.items() if any(applies(k, n) for n in names)}
            grid = replace(grid, settings=kept)
        return grid.overridden_by(self.asked)


@dataclass(frozen=True)
class SelectionOptions:
    """What the user typed, which is not yet checked."""

    typed: dict[str, Any]  # by field
    grid_file: Path | None

    @classmethod
    def taken_from(cls, values: dict[str, Any]) -> "SelectionOptions":
        """Remove our values from those that click has parsed."""
        return cls({each.field: values.pop(each.field) for each in OPTIONS}, values.pop("grid"))

    @property
    def reads_a_stream(self) -> bool:
        return bool(self.typed["stdin"]) and _can_be_read_once(self.typed["stdin"])

    def words(self) -> list[str]:
        """Return the same options as words, for a command that will run elsewhere."""
        words = [f"./{name}" if name.startswith("-") else name for name in self.typed["repro"]]
        for option in sorted(_WITH_A_FLAG, key=lambda each: each.shape is Shape.ONE):
            typed = self.typed[option.field]
            if typed not in (None, ""):
                texts = [typed] if option.shape is Shape.ONE else typed
                words += [f"{option.flag}={text}" for text in texts]
        if self.grid_file:
            words.append(f"--grid={self.grid_file}")
        if self.typed["args"] is not None:
            words += ["--", *self.typed["args"]]
        return words

    def read(self) -> Selection:
        """Check the options and load the matrix file. Raise UsageError if either is wrong."""
        here, typed = Path.cwd(), self.typed
        if typed["compare"] is not None and not typed["compare"].strip():
            raise UsageError("--compare takes a build, such as mpich-5.0.2")
        try:
            given = (each for each in _WITH_A_FLAG if typed[each.field] is not None)
            values = {each.field: _value_of(each, typed[each.field]) for each in given}
            values["stdin"], values["piped"] = _read_stdin(typed["stdin"])
            asked = Grid(repro=typed["repro"], args=typed["args"], **values)
            asked = resolved(asked, here, splits_settings=True)
        except ValueError as error:
            raise UsageError(str(error)) from None
        matrix_file = load_matrix_file(self.grid_file)
        if asked.command and not asked.repro and not matrix_file.tables:
            asked = replace(asked, repro=(str(here),))
        return Selection(
            matrix_file, replace(asked, expect=matrix_file.expectations), self.grid_file
        )


def parse_selection(words: Sequence[str]) -> Selection:
    """Return what these words select, with no command running. Raise UsageError for wrong ones."""
    command = click.command(add_help_option=False)(with_parameters(lambda: None, {}))
    ours, args = split_program_args(words)
    try:
        values = command.make_context("run", ours).params
    except click.ClickException as error:
        raise UsageError(error.format_message()) from None
    return SelectionOptions.taken_from(values | {"args": args}).read()


def split_program_args(words: Sequence[str]) -> tuple[list[str], tuple[str, ...] | None]:
    """Return the words before `--`, and those after it if it is there."""
    if "--" not in words:
        return list(words), None
    at = words.index("--")
    return list(words[:at]), tuple(words[at + 1 :])


def with_parameters(
    function: Callable[..., object], completers: Mapping[str, Any]
) -> Callable[..., object]:
    """Declare our options to click. `completers` has a shell's completion for some fields."""
    function = click.option(
        "--grid",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Read this file in place of ./matrix.toml.",
    )(function)
    for option in reversed(_WITH_A_FLAG):
        function = click.option(
            *filter(None, [option.short_flag, option.flag, option.field]),
            multiple=option.shape is not Shape.ONE,
            type=_click_type(option),
            metavar=option.metavar,
            help=option.help,
            shell_complete=completers.get(option.field),
        )(function)
    return click.argument("repro", nargs=-1, shell_complete=completers.get("repro"))(function)


def _click_type(option: Option) -> Any:
    bounds = option.bounds
    if bounds is None or option.takes_commas:
        return str
    kind: Any = click.IntRange if bounds.is_whole else click.FloatRange
    return kind(bounds.least, bounds.most, min_open=bounds.excludes_least)


def _value_of(option: Option, typed: Any) -> Any:
    match option.shape:
        case Shape.ONE if option.bounds:
            if math.isnan(typed):
                raise UsageError(f"{option.flag} takes a number")
            return typed
        case Shape.ONE:
            return option.check(typed)
        case Shape.MANY:
            if option.takes_commas:
                typed = [part for text in typed for part in text.split(",")]
            return tuple(_one_of_many(option, text) for text in typed)
        case Shape.WORDS:
            return tuple(word for text in typed for word in split_words(text))
        case Shape.AXES:
            return _axes(option, typed)


def _one_of_many(option: Option, text: str) -> str | int:
    bounds = option.bounds
    if bounds is None:
        return option.check(text)
    if not (
        text.strip().isdecimal() and len(text) < 10 and bounds.least <= int(text) <= bounds.most
    ):
        numbers = f"whole numbers from {bounds.least} to {bounds.most}"
        raise UsageError(f"{option.flag} takes {numbers}, not {text!r}")
    return int(text)


def _axes(option: Option, pairs: Sequence[str]) -> dict[str, tuple[str, ...]]:
    axes: dict[str, tuple[str, ...]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"{option.flag} takes NAME=VALUE, not {pair!r}")
        axes[option.check(name)] = (*axes.get(name, ()), value)
    return axes


def _read_stdin(text: str | None) -> tuple[str, str]:
    """Return a grid's `stdin` and `piped`."""
    if text is None:
        return "", ""
    if not text:
        raise UsageError("--stdin takes a file, or - for what is piped in")
    with reading(text):
        if not _can_be_read_once(text):
            return os.path.abspath(os.path.expanduser(text)), ""
        if text != PIPED:
            with open(text, "rb") as stream:
                return PIPED, _encoded(stream)
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("`--stdin -` reads a pipe, but nothing is piped in; name a file")
        return PIPED, _encoded(sys.stdin.buffer)


def _can_be_read_once(text: str) -> bool:
    """Return whether `--stdin` names a stream, such as the one that a shell's `<(...)` makes."""
    if text in (PIPED, "/dev/stdin", os.devnull) or text.startswith("/dev/fd/"):
        return True
    return Path(text).is_fifo()


def _encoded(stream: BinaryIO) -> str:
    content = stream.read(limits.SOURCE_BYTES + 1)
    if len(content) > limits.SOURCE_BYTES:
        size = limits.SOURCE_BYTES // 2**20
        raise UsageError(f"the piped input is larger than the limit of {size} MiB")
    return base64.b64encode(content).decode()
