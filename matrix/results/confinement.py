"""Keeps the names that a results folder holds from leading out of it."""

import os
from pathlib import Path

from matrix.core.errors import UsageError


class Confinement:
    """A confinement turns names into paths. It looks at each subfolder once, for speed."""

    def __init__(self, top: Path) -> None:
        self._top = str(top)
        self._plain_folders = {""}

    def path_of(self, name: str) -> str:
        if "\0" in name:
            raise UsageError(f"the results folder {self._top} names an impossible file: {name!r}")
        if self._is_plain(name):
            return f"{self._top}/{name}"
        path = os.path.join(self._top, name)
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self._top)):
            raise UsageError(f"{name} lies outside the results folder {self._top}")
        return path

    def _is_plain(self, name: str) -> bool:
        """Say whether the name leads straight down, through no link."""
        unchecked: list[str] = []
        rest = name
        while not unchecked or rest not in self._plain_folders:
            unchecked.append(rest)
            rest, slash, last = rest.rpartition("/")
            if last in ("", os.curdir, os.pardir) or (slash and not rest):
                return False
        if any(os.path.islink(f"{self._top}/{each}") for each in unchecked):
            return False
        self._plain_folders.update(unchecked[1:])
        return True
