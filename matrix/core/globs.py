"""The globs of `--keep`, `--junit` and `files`. Standard library only.

As in a shell, `*` stays within one folder, `**` stands for any folders, and both pass over hidden
names. A name also matches itself, whatever characters it has.
"""

from fnmatch import fnmatchcase
from pathlib import PurePosixPath


def matches(glob: str, name: str) -> bool:
    """Return whether the glob matches a relative path."""
    parts = name.split("/")
    return len(parts) in _depths(glob, parts)


def selects(glob: str, name: str) -> bool:
    """Return whether the glob matches a relative path, or a folder above it."""
    return bool(_depths(glob, name.split("/")))


def _depths(glob: str, parts: list[str]) -> set[int]:
    """Return each number of leading parts that the glob can stand for."""
    depths = {0}
    for piece in PurePosixPath(glob).parts:
        if piece == "**":
            for depth, part in enumerate(parts):
                if depth in depths and not part.startswith("."):
                    depths.add(depth + 1)
        else:
            depths = {d + 1 for d in depths if d < len(parts) and _part_matches(piece, parts[d])}
    return depths


def _part_matches(piece: str, part: str) -> bool:
    if part.startswith(".") and not piece.startswith("."):
        return False
    return part == piece or fnmatchcase(part, piece)
