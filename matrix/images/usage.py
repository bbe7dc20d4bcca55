"""When we last used an image or an entry of the cache, and which to give up first."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from matrix import paths
from matrix.model.digest import digest


@dataclass(frozen=True)
class Kept:
    name: str  # an image's tag, or a path
    size: int  # what its removal frees
    used: float


def note_use(name: str | Path) -> None:
    with contextlib.suppress(OSError):
        (mark := _mark(name)).parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def last_use(name: str | Path, made: float) -> float:
    with contextlib.suppress(OSError):
        return max(made, _mark(name).stat().st_mtime)
    return made


def to_give_up(kept: Iterable[Kept], days: float | None, size: float | None) -> list[Kept]:
    """Those unused for so many days, and then the longest unused until the rest fit the size."""
    in_order = sorted(kept, key=lambda each: each.used)
    left, doomed = sum(each.size for each in in_order), []
    for each in in_order:
        too_old = days is not None and each.used < time.time() - days * 24 * 3600
        if too_old or (size is not None and left > size):
            doomed.append(each)
            left -= each.size
    return doomed


def _mark(name: str | Path) -> Path:
    return paths.cache("used", digest(str(name)))
