"""The files that `keep` took from a run, in its cell's folder."""

import base64
from collections.abc import Mapping

from matrix.core.errors import UsageError
from matrix.core.files import write_atomically
from matrix.core.model.result import KEPT
from matrix.core.model.tree import Tree
from matrix.core.protocol.archive import is_plain
from matrix.results.folder import ResultsWriter


def store_kept(
    files: Mapping[str, str], stem: str, folder: ResultsWriter, tree: Tree | None = None
) -> tuple[tuple[str, ...], list[str]]:
    """Store a report's files. Return their names in the folder, and warnings about any others.

    One that came with the reproducer's `tree` stays as private as it was.
    """
    top = f"{stem}{KEPT}"
    folder.clear_kept(top)
    stored: dict[int, str] = {}  # by inode
    warnings = []
    for name, content in files.items():
        # Somebody else's program chose the name.
        if not is_plain(name):
            warnings.append(f"{name!r} was not kept: it is no name inside the working folder")
            continue
        try:
            path = folder.file(top + name)
            if path.exists() and path.stat().st_ino in stored:
                warnings.append(f"{name} was not kept: this disk takes it for another kept file")
                continue
            mode = tree.mode_of(name) if tree and name in tree else 0o666
            write_atomically(path, base64.b64decode(content), mode)
            stored[path.stat().st_ino] = top + name
        except OSError as error:
            warnings.append(f"{name} was not kept: {error.strerror}")
        except (UsageError, ValueError) as error:
            warnings.append(f"{name!r} was not kept: {error}")
    return tuple(stored.values()), warnings
