"""Lists and fetches the files of a working folder, which may be a mount that only the nodes see."""

import os
import re
import shlex
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePosixPath

from matrix.core.globs import matches
from matrix.runner.clusters.cluster import Cluster
from matrix.runner.errors import SetupError

_SECONDS = 120  # the job may have left its mount dead


class WorkingFiles:
    """Lists and copies go to `scratch`, which every node sees."""

    def __init__(self, cluster: Cluster, folder: Path, scratch: Path) -> None:
        self._cluster, self._folder, self._scratch = cluster, folder, scratch
        self.copies = scratch / "copies"

    def sizes(self) -> dict[str, int | None]:
        """Return the size of all but folders, or None for what is no plain file, such as a link."""
        entries = self._find(["."], "%y")
        return {name: int(size) if kind == "f" else None for kind, size, name in entries}

    def matching(self, glob: str) -> list[str]:
        """Return the plain files that match. Links are followed, but not into a `**`."""
        parts = PurePosixPath(glob).parts
        fixed = list(takewhile(lambda part: not re.search(r"[*?[]", part), parts))
        top = "/".join([".", *fixed])
        depth = str(len(parts) - len(fixed))
        entries = self._find(
            ["-H", top] if "**" in parts else ["-L", top, "-maxdepth", depth], "%Y"
        )
        return sorted(name for kind, _, name in entries if kind == "f" and matches(glob, name))

    def fetch(self, names: Iterable[str], follow_links: bool = False) -> str:
        """Copy files into `copies`. Return what went wrong, if anything did."""
        self.copies.mkdir()
        copy = ["cp", "--parents", "-L" if follow_links else "-P", "--no-preserve=mode"]
        return self._with_each(names, [*copy, "-t", str(self.copies)])

    def remove(self, names: Iterable[str]) -> str:
        """Return what went wrong, if anything did."""
        return self._with_each(names, ["rm", "-f"])

    def _find(self, where: list[str], kind: str) -> list[list[str]]:
        listing = self._scratch / "listing"
        find = ["find", *where, "!", "-type", "d", "-fprintf", str(listing), rf"{kind} %s %p\0"]
        status, said = self._run(find)
        # With status 1, it has listed all but the folders that it may not read.
        if status > 1 or not listing.exists():
            raise SetupError(said.strip() or "the working folder cannot be read")
        lines = os.fsdecode(listing.read_bytes()).split("\0")[:-1]
        return [line.replace(" ./", " ", 1).split(" ", 2) for line in lines]

    def _with_each(self, names: Iterable[str], command: list[str]) -> str:
        wanted = self._scratch / "wanted"
        if not wanted.write_bytes(b"".join(os.fsencode(name) + b"\0" for name in names)):
            return ""
        status, said = self._run(["xargs", "-0a", str(wanted), *command, "--"])
        return (said.strip() or "out of time") if status else ""

    def _run(self, command: list[str]) -> tuple[int, str]:
        script = f'[ ! -L "$FROM" ] && cd "$FROM" && exec {shlex.join(command)}'
        seconds = _SECONDS * self._cluster.slowdown
        limited = ["timeout", "-s", "KILL", str(seconds), "sh", "-c", script]
        variables = {"FROM": str(self._folder), "PATH": os.environ["PATH"]}
        return self._cluster.head.run(shlex.join(limited), variables)
