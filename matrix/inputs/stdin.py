"""Reads the input that `--stdin`, or a grid's `stdin`, names."""

import base64
from pathlib import Path

from matrix.core.errors import UsageError
from matrix.core.model.grid import Grid
from matrix.core.model.reproducer import Reproducer
from matrix.core.model.stdin import PIPED, Input
from matrix.inputs import limits
from matrix.inputs.text import read_bytes


def input_of(grid: Grid) -> Input | None:
    if not grid.stdin:
        return None
    if grid.stdin != PIPED:
        return read_input(grid.stdin)
    try:
        return Input(PIPED, base64.b64decode(grid.piped, validate=True))
    except ValueError:
        raise UsageError("the stored selection's piped input is damaged") from None


def read_input(origin: str) -> Input:
    path = Path(origin)
    return Input(origin, read_bytes(path, limits.SOURCE_BYTES), path.stat().st_mode)


def input_name(origin: str, reproducer: Reproducer) -> str:
    """Return a name for a cell's id, which is the same from any folder and on any machine."""
    path, home = Path(origin), Path(reproducer.origin).parent
    if home.is_absolute() and path.is_relative_to(home):
        return str(path.relative_to(home))
    return path.name
