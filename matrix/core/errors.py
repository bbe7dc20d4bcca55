"""The errors that reach the user as a message, and the exit statuses."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from enum import IntEnum


class Status(IntEnum):
    """Exit statuses. docs/usage.md defines each."""

    AS_EXPECTED = 0
    UNEXPECTED = 1
    USAGE = 2
    BROKEN = 3
    INTERRUPTED = 130


class MatrixError(Exception):
    """Reaches the user as a message and an exit status, with no traceback."""

    status = Status.BROKEN


class UsageError(MatrixError):
    status = Status.USAGE


class BrokenError(MatrixError):
    """Our side failed: an image, the daemon, the disk."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class UnavailableError(MatrixError):
    """The cell cannot exist or cannot run here. The message is the reason for its `skip`."""


class HostLacksError(UnavailableError):
    """The cell could run, but not on this host or with this engine."""


@contextlib.contextmanager
def prefixed(place: object) -> Iterator[None]:
    """Begin the message of a UsageError with the place that it is about."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Return the error for an unknown name. It suggests the nearest known one."""
    by_folded = {each.casefold(): each for each in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.4)
    if nearest:
        return UsageError(f"unknown {kind} {name!r}; the nearest is {by_folded[nearest[0]]!r}")
    choices = ", ".join(list(by_folded.values())[:20]) or "none"
    return UsageError(f"unknown {kind} {name!r}; there are: {choices}")


def known_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Return the name as we spell it, whatever its case and the spaces around it."""
    by_folded = {each.casefold(): each for each in known}
    found = by_folded.get(name.strip().casefold())
    if found is None:
        raise unknown(kind, name, by_folded.values())
    return found
