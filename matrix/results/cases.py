"""Names the rows of a grid, and sorts and groups its cells."""

import shlex
from collections.abc import Callable, Iterable
from typing import TypeVar

from matrix.core.model.build import Build, natural_order
from matrix.core.model.cell import Options
from matrix.core.model.reproducer import VARIANT
from matrix.core.model.result import Result
from matrix.core.options import OPTIONS
from matrix.core.protocol.diagnosis import Cause
from matrix.platforms.families import FAMILIES

# A case is a row of the grid: all that identifies a cell except its build and its environment.
Case = tuple[str, ...]
_Item = TypeVar("_Item")
_Key = TypeVar("_Key")
_NO_OPTIONS = Options()
# All that is in a cell's id names its row. These have a shorter form, or a place of their own.
_APART = ("variables", "cflags", "args", "command", "junit")
_WITH_THEIR_FLAGS = [each for each in OPTIONS if each.id_part and each.field not in _APART]
_OF_COMMANDS = (Cause.FAILED_BEFORE_LAUNCH, Cause.COMMAND_FAILED, Cause.NOTHING_LAUNCHED)


def is_script(result: Result) -> bool:
    """Return whether the cell ran a script or a command, which makes its own launches."""
    run = result.representative_run
    if result.source.project or run.launches or run.tests:
        return True
    return run.diagnosis.kind in _OF_COMMANDS


def case_of(result: Result) -> Case:
    """Return the words that tell this cell's row from the others."""
    settings, options = dict(result.settings), result.options
    variant = settings.pop(VARIANT, "")
    words = [result.repro, variant, *(script_words(result) or [f"n{result.ranks}"])]
    words += [f"{key}={value}" for key, value in sorted(settings.items())]
    if options != _NO_OPTIONS:
        words += _option_words(options)
    return tuple(filter(None, words))


def _option_words(options: Options) -> list[str]:
    words = [f"{name}={shlex.quote(value)}" for name, value in sorted(options.variables.items())]
    words.append(shlex.join(options.cflags))
    for option in _WITH_THEIR_FLAGS:
        texts = option.texts(option.canonical(getattr(options, option.field)))
        words += [shlex.join([option.flag, text]) for text in texts]
    if options.args is not None:
        words.append(shlex.join(["--", *options.args]))
    return words


def script_words(result: Result) -> list[str]:
    """Return the words of a case that only a script or a command has."""
    options = result.options
    if not (result.source.project or options.command or options.junit):
        return []
    # A script chooses its own rank counts, and ours is only a variable that it may read.
    words = [f"MPI_MATRIX_RANKS={result.ranks}"]
    if options.command:
        words.append(shlex.quote(options.command))
    if options.junit:
        words.append(shlex.join(["--junit", options.junit]))
    return words


def in_grid_order(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda r: (r.repro, build_order(r.build), natural_order(r.id)))


def build_order(build: Build) -> tuple[int, tuple[int, ...], str]:
    """Return a key that sorts by family, then by release. An unknown family comes last."""
    return [*FAMILIES, build.family].index(build.family), build.release, build.id


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Return the items by their keys, all in the order in which they came."""
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
