"""The options that decide how a reproducer is loaded."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from matrix.core.errors import UsageError
from matrix.core.model.cell import Options
from matrix.core.model.grid import Grid
from matrix.core.model.project import ProjectOptions
from matrix.core.model.reproducer import Reproducer
from matrix.core.protocol.archive import is_inside


@dataclass(frozen=True)
class Request:
    """What the grids that run a reproducer ask for. Any of it may name more of its files."""

    options: ProjectOptions = field(default_factory=ProjectOptions)
    flag_sets: Sequence[Sequence[str]] = ((),)
    commands: Sequence[str] = ()
    words: Sequence[str] = ()  # arguments, and the values of variables


def request_of(options: ProjectOptions, asking: Iterable[Grid | Options]) -> Request:
    flag_sets, commands, words = [], [], list[str]()
    for each in asking:
        flag_sets.append(each.cflags)
        commands.append(each.command)
        words += [*(each.args or ()), *each.launcher_args]
        for values in each.variables.values():
            words += [values] if isinstance(values, str) else values
    return Request(
        options,
        list(dict.fromkeys(flag_sets)) or [()],
        list(dict.fromkeys(filter(None, commands))),
        list(dict.fromkeys(words)),
    )


def options_of(origin: str, grids: list[Grid]) -> ProjectOptions:
    """Return how to load an origin. It is loaded once, however many grids name it."""
    if len({(bool(grid.command), frozenset(grid.exclude)) for grid in grids}) > 1:
        raise UsageError(
            f"the grids that name {origin} must exclude the same files, and either all or none"
            " of them must have a command"
        )
    return ProjectOptions(grids[0].command, grids[0].exclude)


def check_options(grid: Grid, reproducer: Reproducer) -> None:
    """Refuse the options that would do nothing for this kind of reproducer."""
    if reproducer.command and grid.cflags:
        raise UsageError(
            f"--cflags does nothing for {reproducer.name}, which compiles by itself; put the flags"
            " in its own compile line, or pass a variable that it reads, as in --var CFLAGS=-O2"
        )
    if grid.junit and not reproducer.command:
        raise UsageError(
            f"--junit is for a script, or a folder with --command; {reproducer.name} is neither"
        )


def shell_command(text: str) -> str:
    if not text.strip():
        raise ValueError("the command is empty")
    return text.replace("\r\n", "\n").strip()


def junit_glob(text: str) -> str:
    pattern = os.path.normpath(text.strip())
    if pattern == os.curdir or not is_inside(pattern):
        raise ValueError(f"JUnit files are named from the project's folder, so not as {text!r}")
    return pattern
