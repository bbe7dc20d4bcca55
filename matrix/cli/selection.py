"""Offers a shell the values that an option or an argument can take."""

import base64
import fcntl
import math
import os
import re
import stat
import sys
import termios
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import click
from click.shell_completion import CompletionItem
from rich.filesize import decimal

from matrix.cli.options import option_group
from matrix.core.comparing.usage import DEFAULT_SLOWDOWN
from matrix.core.errors import MatrixError, UsageError
from matrix.core.model.cell import PIPED, Cell, Grid, Shard
from matrix.core.paths import SHIPPED
from matrix.core.text import one_line, plural
from matrix.inputs import limits
from matrix.inputs.builds import catalogue
from matrix.inputs.comparing import aspect_names
from matrix.inputs.files import reading
from matrix.inputs.grids import MatrixFile, anchored, load_matrix_file
from matrix.inputs.layouts import with_host_files_read
from matrix.inputs.reproducers import locate, shipped_names
from matrix.inputs.values import (
    all_settings,
    apt_name,
    checked_pattern,
    checked_settings,
    conda_spec,
    environment_names,
    junit_glob,
    kept_glob,
    pip_requirement,
    shell_command,
    split_words,
    variable_name,
)
from matrix.platforms.environments import ENVIRONMENTS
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


# MERGED: Defines the options that select cells, and reads them into grids.
class WithProgramArguments(click.Command):
    """This command keeps the words after `--` for the user's program, as `program_args`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        program_args = None
        if "--" in args:
            split = args.index("--")
            args, program_args = args[:split], tuple(args[split + 1 :])
        rest = super().parse_args(ctx, args)
        ctx.params["program_args"] = program_args
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- PROGRAM ARGS]"]


@dataclass(frozen=True)
class SelectionOptions:
    """These options select cells. They hold what the user typed, which is not yet checked."""

    repro: tuple[str, ...]
    mpi: tuple[str, ...]
    env: tuple[str, ...]
    ranks: tuple[str, ...]
    settings: tuple[str, ...]
    var: tuple[str, ...]
    cflags: tuple[str, ...]
    pip: tuple[str, ...]
    conda: tuple[str, ...]
    apt: tuple[str, ...]
    stdin: str | None
    launcher_args: tuple[str, ...]
    keep: tuple[str, ...]
    command: str | None
    junit: str | None
    exclude: tuple[str, ...]
    timeout: float | None
    command_timeout: float | None
    memory: float | None
    repeat: int | None
    compare: str | None
    compare_on: tuple[str, ...]
    tolerance: float | None
    ignore: tuple[str, ...]
    slowdown: float | None
    grid: Path | None
    program_args: tuple[str, ...] | None

    def words(self) -> list[str]:
        """Return the same options as words, for a command that will run elsewhere."""
        words = [f"./{name}" if name.startswith("-") else name for name in self.repro]
        repeatable = {
            "mpi": self.mpi,
            "env": self.env,
            "ranks": self.ranks,
            "var": self.var,
            "cflags": self.cflags,
            "pip": self.pip,
            "conda": self.conda,
            "apt": self.apt,
            "launcher-args": self.launcher_args,
            "keep": self.keep,
            "set": self.settings,
            "exclude": self.exclude,
            "compare-on": self.compare_on,
            "ignore": self.ignore,
        }
        words += [f"--{flag}={value}" for flag, values in repeatable.items() for value in values]
        single = {
            "stdin": self.stdin,
            "timeout": self.timeout,
            "command-timeout": self.command_timeout,
            "memory": self.memory,
            "repeat": self.repeat,
            "grid": self.grid,
            "command": self.command,
            "junit": self.junit,
            "compare": self.compare,
            "tolerance": self.tolerance,
            "slowdown": self.slowdown,
        }
        words += [f"--{flag}={value}" for flag, value in single.items() if value not in (None, "")]
        if self.program_args is not None:
            words += ["--", *self.program_args]
        return words


selection_options = option_group(
    "selected",
    SelectionOptions,
    click.argument("repro", nargs=-1, shell_complete=_complete_reproducers),
    click.option(
        "--mpi",
        multiple=True,
        metavar="SEL",
        shell_complete=_complete_builds,
        help="Builds: openmpi-4.1.6, 'mpich-4.*', 'openmpi>=4,<5', a family, all, or NAME=PATH.",
    ),
    click.option(
        "--env",
        multiple=True,
        metavar="NAME",
        shell_complete=_complete_environments,
        help="Environments; see `list envs`.",
    ),
    click.option("-n", "--ranks", multiple=True, metavar="N[,N]", help="Rank counts."),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=V[,V]",
        shell_complete=_complete_settings,
        help="A portable setting.",
    ),
    click.option(
        "--var",
        multiple=True,
        metavar="NAME=VALUE",
        help="A variable for the ranks. The same name twice makes an axis.",
    ),
    click.option("--cflags", multiple=True, metavar="TEXT", help="Compiler flags, after -g."),
    click.option("--pip", multiple=True, metavar="SPEC", help="A package from PyPI."),
    click.option("--conda", multiple=True, metavar="SPEC", help="A package from conda-forge."),
    click.option("--apt", multiple=True, metavar="NAME", help="A package from Debian."),
    click.option("--stdin", metavar="FILE", help="Input for rank 0; - is what is piped in."),
    click.option("--launcher-args", multiple=True, metavar="TEXT", help="Flags for mpiexec."),
    click.option(
        "--keep", multiple=True, metavar="GLOB", help="Files of a run to store with its results."
    ),
    click.option("--command", metavar="TEXT", help="A shell command to run in the named folder."),
    click.option("--junit", metavar="GLOB", help="The JUnit files that the command writes."),
    click.option(
        "--exclude", multiple=True, metavar="GLOB", help="Files of the folder to leave behind."
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0, limits.TIMEOUT_SECONDS, min_open=True),
        metavar="SECONDS",
        help="Time limit for the ranks.  [default: 60]",
    ),
    click.option(
        "--command-timeout",
        type=click.FloatRange(0, limits.TIMEOUT_SECONDS, min_open=True),
        metavar="SECONDS",
        help="Time limit for the whole of a script or a command.  [default: an hour or more]",
    ),
    click.option(
        "--memory",
        type=click.FloatRange(limits.LEAST_MEMORY_GIB, limits.MEMORY_GIB),
        metavar="GIB",
        help="Memory limit for a node.  [default: 4]",
    ),
    click.option(
        "--repeat", type=click.IntRange(1, limits.REPEAT), metavar="N", help="Runs of each cell."
    ),
    click.option(
        "--compare",
        metavar="BUILD[/ENV]",
        help="The reference build. A cell that differs from it is wrong.",
    ),
    click.option(
        "--compare-on",
        multiple=True,
        metavar="WHAT[,WHAT]",
        help="Any of output, files, time and memory.  [default: output]",
    ),
    click.option(
        "--tolerance",
        type=click.FloatRange(0, 1),
        metavar="REL",
        help="The share by which printed numbers may differ. The default allows for rounding.",
    ),
    click.option(
        "--ignore", multiple=True, metavar="PATTERN", help="Output that is never compared."
    ),
    click.option(
        "--slowdown",
        type=click.FloatRange(1, limits.SLOWDOWN, min_open=True),
        metavar="FACTOR",
        help=f"How many times as slow counts as slower.  [default: {DEFAULT_SLOWDOWN:g}]",
    ),
    click.option(
        "--grid",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Read this file in place of ./matrix.toml.",
    ),
)


@dataclass(frozen=True)
class Selection:
    """A selection is what the command line asks for, with the matrix file that it refers to."""

    matrix_file: MatrixFile
    asked: Grid
    grid_file: Path | None  # the file that `--grid` names

    @property
    def names_no_cells(self) -> bool:
        """Whether the command line selects nothing, though it may set limits and keep files."""
        rest = replace(self.asked, timeout=None, command_timeout=None, memory=None, repeat=None)
        return replace(rest, keep=(), tolerance=None, ignore=(), slowdown=None) == Grid()

    @property
    def has_own_builds(self) -> bool:
        return self.matrix_file.builds != catalogue()

    def grids(self) -> tuple[Grid, ...]:
        """Return the grid of the named reproducers, or else the file's with our overrides."""
        if self.asked.repro:
            return (self.asked,)
        return tuple(grid.overridden_by(self.asked) for grid in self.matrix_file.grids())


def read_selection(selected: SelectionOptions) -> Selection:
    """Check the options and load the matrix file. Raise UsageError if either is wrong."""
    here = Path.cwd()
    numbers = {
        "--timeout": selected.timeout,
        "--command-timeout": selected.command_timeout,
        "--memory": selected.memory,
        "--tolerance": selected.tolerance,
        "--slowdown": selected.slowdown,
    }
    for flag, limit in numbers.items():
        if limit is not None and math.isnan(limit):
            raise UsageError(f"{flag} takes a number")
    if selected.compare is not None and not selected.compare.strip():
        raise UsageError("--compare takes a build, such as mpich-5.0.2")
    stdin, piped = read_stdin_option(selected.stdin)
    try:
        variables = _axes("--var", selected.var)
        asked = Grid(
            repro=tuple(locate(reference, here) for reference in selected.repro),
            mpi=tuple(anchored(selector, here) for selector in selected.mpi),
            env=environment_names(name for text in selected.env for name in text.split(",")),
            ranks=tuple(_rank_count(word) for text in selected.ranks for word in text.split(",")),
            settings=checked_settings(_axes("--set", selected.settings), split=True),
            variables={variable_name(name): tuple(values) for name, values in variables.items()},
            cflags=tuple(word for text in selected.cflags for word in split_words(text)),
            args=selected.program_args,
            timeout=selected.timeout,
            command_timeout=selected.command_timeout,
            memory=selected.memory,
            repeat=selected.repeat,
            command="" if selected.command is None else shell_command(selected.command),
            junit="" if selected.junit is None else junit_glob(selected.junit),
            exclude=selected.exclude,
            pip=tuple(map(pip_requirement, selected.pip)),
            conda=tuple(map(conda_spec, selected.conda)),
            apt=tuple(map(apt_name, selected.apt)),
            stdin=stdin,
            piped=piped,
            launcher_args=with_host_files_read(
                [w for text in selected.launcher_args for w in split_words(text)], here
            ),
            keep=tuple(map(kept_glob, selected.keep)),
            compare=anchored(selected.compare or "", here),
            compare_on=aspect_names(selected.compare_on),
            tolerance=selected.tolerance,
            ignore=tuple(map(checked_pattern, selected.ignore)),
            slowdown=selected.slowdown,
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    matrix_file = load_matrix_file(selected.grid)
    if asked.command and not asked.repro and not matrix_file.tables:
        asked = replace(asked, repro=(str(here),))
    return Selection(matrix_file, asked, selected.grid)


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


def _axes(flag: str, pairs: tuple[str, ...]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"{flag} takes NAME=VALUE, not {pair!r}")
        axes.setdefault(name, []).append(value)
    return axes


def _rank_count(word: str) -> int:
    if not (word.strip().isdecimal() and len(word) < 10 and 1 <= int(word) <= limits.RANKS):
        raise UsageError(f"--ranks takes whole numbers from 1 to {limits.RANKS}, not {word!r}")
    return int(word)


# MERGED: Reads `--stdin`, and notices input that is piped to us without it.
def read_stdin_option(text: str | None) -> tuple[str, str]:
    """Return a grid's `stdin` and `piped`."""
    if text is None:
        if _input_is_waiting():
            click.echo("warning: no rank gets what is piped in; add `--stdin -` for that", err=True)
        return "", ""
    if not text:
        raise UsageError("--stdin takes a file, or - for what is piped in")
    with reading(text):
        if not can_be_read_once(text):
            return os.path.abspath(os.path.expanduser(text)), ""
        if text != PIPED:
            with open(text, "rb") as stream:
                return PIPED, _encoded(stream)
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("`--stdin -` reads a pipe, but nothing is piped in; name a file")
        return PIPED, _encoded(sys.stdin.buffer)


def can_be_read_once(text: str) -> bool:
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


# MERGED: Tells the user what a script or a command takes along.
def announce_projects(cells: Sequence[Cell], results: Path) -> None:
    """Say how much of each folder was taken, since a script may lie among private files."""
    for reproducer in {cell.reproducer.name: cell.reproducer for cell in cells}.values():
        tree, origin = reproducer.files, SHIPPED / reproducer.origin
        if not reproducer.command:
            continue
        folder = origin.parent if origin.name == reproducer.entry else origin
        if folder.resolve() == results.resolve():
            raise UsageError(
                f"{folder} is copied into each cell, so it cannot be the results folder too;"
                " name another with --results"
            )
        taken = f"{plural(len(tree), 'file')} ({decimal(tree.size)})"
        if folder.exists():
            lines = [f"{reproducer.name} takes {taken} from {folder}; --exclude leaves some out."]
        else:
            lines = [f"{reproducer.name} has {taken}."]
        for line in [*lines, *(f"warning: {each}" for each in tree.warnings)]:
            click.echo(one_line(line), err=True)
