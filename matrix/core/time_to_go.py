"""Rough times for work that takes long."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from matrix.core import paths
from matrix.core.files import write_atomically
from matrix.core.model.digest import digest


def roughly(seconds: float) -> str:
    """Return a length of time, with no more digits than a guess deserves."""
    if seconds < 55:
        return f"{max(round(seconds / 10), 1) * 10} s"
    if seconds < 100 * 60:
        return f"{round(seconds / 60)} min"
    return f"{seconds / 3600:.1f} h"


def to_go(seconds: float) -> str:
    return f"about {roughly(seconds)} to go" if seconds > 0 else "taking longer than usual"


@dataclass(frozen=True)
class Countdown:
    end: float  # by the monotonic clock, when the work is expected to end

    def __str__(self) -> str:
        return to_go(self.end - time.monotonic())


_running: list[Countdown] = []


def longest_countdown() -> float:
    """Return the seconds until all work that is counting down should have ended."""
    return max([0.0, *(each.end - time.monotonic() for each in _running.copy())])


@contextlib.contextmanager
def counting_down(work: str, guess: float) -> Iterator[Countdown]:
    """Expect the work to take as long as it last did on this machine, or else `guess` seconds."""
    file, began = paths.cache("durations", digest(work)), time.monotonic()
    seconds = guess
    with contextlib.suppress(OSError, ValueError):
        seconds = int(file.read_bytes())
    countdown = Countdown(began + seconds)
    _running.append(countdown)
    try:
        yield countdown
    finally:
        _running.remove(countdown)
    write_atomically(file, b"%d" % (time.monotonic() - began))
