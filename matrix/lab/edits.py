"""Keeps what a person changed in a cell's shell, and finds the originals that it could replace."""

import base64
import itertools
import tempfile
from collections.abc import Mapping
from pathlib import Path

from matrix.core.model.reproducer import Reproducer
from matrix.core.model.tree import Tree
from matrix.core.paths import SHIPPED
from matrix.core.protocol.archive import is_plain


def edits_among(files: Mapping[str, str], tree: Tree) -> dict[str, bytes]:
    """Decode the runner's files. Somebody else's code ran there, so their names are checked."""
    contents = {name: base64.b64decode(text) for name, text in files.items() if is_plain(name)}
    return {name: content for name, content in contents.items() if content != tree.get(name)}


def save(edits: Mapping[str, bytes], results: Path, tree: Tree) -> Path:
    """Write them into a new folder: among the results, if we may write there."""
    try:
        (results / "edits").mkdir(exist_ok=True)
        folders = (results / "edits" / str(number) for number in itertools.count(1))
        folder = next(each for each in folders if not each.exists())
        # As with the stored sources, they are no more readable than the originals.
        folder.mkdir(0o755 if tree.mode & 0o044 == 0o044 else 0o700)
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="mpi-matrix-edits-"))
    for name, content in edits.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def unchanged_originals(edits: Mapping[str, bytes], reproducer: Reproducer) -> dict[str, Path]:
    """Return the user's own files, by their names in the cell, that are still as they ran."""
    origin, tree = (SHIPPED / reproducer.origin).resolve(), reproducer.files
    if origin.is_relative_to(SHIPPED.resolve()):
        return {}
    homes = [origin, *origin.parents]
    anchors = [name for name in (reproducer.entry, *edits) if name in tree]
    home = next((h for name in anchors for h in homes if (h / name).is_file()), None)
    paths = {name: home / name for name in edits if home and name in tree}
    return {n: path for n, path in paths.items() if path.is_file() and path.read_bytes() == tree[n]}
