"""The standard input that a user gives to a cell, apart from the reproducer."""

from dataclasses import dataclass, field

PIPED = "-"


@dataclass(frozen=True)
class Input:
    """An input is what `--stdin` names. It is no part of the source, so it makes nothing stale."""

    origin: str  # an absolute path, or PIPED
    content: bytes
    mode: int = field(default=0o666, compare=False)


@dataclass(frozen=True)
class StoredInput:
    """A stored input says where an input came from, and where the results folder has its copy."""

    origin: str  # relative to the results folder, or PIPED
    copy: str
