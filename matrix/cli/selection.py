"""The options that select cells, and their reading."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from matrix.catalog import limits
from matrix.catalog.builds import catalogue
from matrix.catalog.grids import Project, anchored, load_project
from matrix.catalog.reproducers import locate
from matrix.catalog.settings import checked_settings, environment_names
from matrix.catalog.text import split_words, variable_name
from matrix.cli.options import several
from matrix.errors import UsageError
from matrix.model.grid import Grid, Shard

_PROGRAM_ARGUMENTS = "matrix.program_arguments"


class WithProgramArguments(click.Command):
    """What follows `--` is the program's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            split = args.index("--")
            args, ctx.meta[_PROGRAM_ARGUMENTS] = args[:split], tuple(args[split + 1 :])
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- PROGRAM ARGS]"]


selection_options = several(
    click.argument("repro", nargs=-1),
    click.option(
        "--mpi",
        multiple=True,
        metavar="SEL",
        help="Builds: openmpi-4.1.6, 'mpich-4.*', 'openmpi>=4,<5', a family, all, or NAME=PATH.",
    ),
    click.option("--env", multiple=True, metavar="NAME", help="Environments; see `list envs`."),
    click.option("-n", "--ranks", multiple=True, metavar="N[,N]", help="Rank counts."),
    click.option(
        "--set", "settings", multiple=True, metavar="KEY=V[,V]", help="A portable setting."
    ),
    click.option(
        "--var",
        multiple=True,
        metavar="NAME=VALUE",
        help="A variable for the ranks. The same name twice makes an axis.",
    ),
    click.option("--cflags", multiple=True, metavar="TEXT", help="Compiler flags, after -g."),
    click.option(
        "--timeout",
        type=click.FloatRange(0, limits.TIMEOUT_SECONDS, min_open=True),
        metavar="SECONDS",
        help="Time limit for the ranks.  [default: 60]",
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
        "--grid",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Read this file in place of ./matrix.toml.",
    ),
)


@dataclass(frozen=True)
class Selection:
    project: Project
    asked: Grid

    @property
    def names_no_cells(self) -> bool:
        """Whether the command line gives limits at most."""
        return replace(self.asked, timeout=None, memory=None, repeat=None) == Grid()

    @property
    def has_own_builds(self) -> bool:
        return self.project.builds != catalogue()

    def grids(self) -> tuple[Grid, ...]:
        if self.asked.repro:
            return (self.asked,)
        return tuple(grid.overridden_by(self.asked) for grid in self.project.grids())


def read_selection(given: dict[str, Any]) -> Selection:
    here = Path.cwd()
    for limit in ("timeout", "memory"):
        if math.isnan(given[limit] or 0):
            raise UsageError(f"--{limit} takes a number")
    try:
        variables = _axes("--var", given["var"])
        asked = Grid(
            repro=tuple(locate(reference, here) for reference in given["repro"]),
            mpi=tuple(anchored(selector, here) for selector in given["mpi"]),
            env=environment_names(name for text in given["env"] for name in text.split(",")),
            ranks=tuple(_rank_count(word) for text in given["ranks"] for word in text.split(",")),
            settings=checked_settings(_axes("--set", given["settings"]), split=True),
            variables={variable_name(name): tuple(values) for name, values in variables.items()},
            cflags=tuple(word for text in given["cflags"] for word in split_words(text)),
            args=click.get_current_context().meta.get(_PROGRAM_ARGUMENTS),
            timeout=given["timeout"],
            memory=given["memory"],
            repeat=given["repeat"],
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    return Selection(load_project(given["grid"]), asked)


def selection_words(given: dict[str, Any]) -> list[str]:
    """The selection as it was typed, for a command that will run elsewhere."""
    words = [f"./{name}" if name.startswith("-") else name for name in given["repro"]]
    flags = {name: name for name in ("mpi", "env", "ranks", "var", "cflags")} | {"settings": "set"}
    words += [f"--{flag}={value}" for name, flag in flags.items() for value in given[name]]
    words += [f"--{n}={given[n]}" for n in ("timeout", "memory", "repeat", "grid") if given[n]]
    arguments = click.get_current_context().meta.get(_PROGRAM_ARGUMENTS)
    return words if arguments is None else [*words, "--", *arguments]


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
