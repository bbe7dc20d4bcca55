"""Finds the text of a stored source file by the name that stacks and findings give it."""

import contextlib
import os
from functools import cache

from matrix.core.decoding import decode
from matrix.core.errors import UsageError
from matrix.core.model.result import StoredSource
from matrix.core.model.tree import Entry
from matrix.results.document import FILE_NAME
from matrix.results.folder import ResultsFolder
from matrix.results.sources import stored_tree

_LARGEST_BYTES = 1024 * 1024


class SourceTexts:
    """This reads the sources of a results folder, each at most once."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder = folder
        self._entries: dict[str, dict[str, list[Entry]]] = {}  # by digest, and then by bare name
        self._decoded = cache(lambda entry: decode(b"".join(entry.pieces())))

    def names(self, source: StoredSource) -> list[str]:
        """Return the names, without folders, that just one file of the reproducer has."""
        return [name for name, entries in self._listing(source).items() if len(entries) == 1]

    def text(self, source: StoredSource, name: str) -> str:
        """Return nothing for a file that is unknown, ambiguous or too large.

        Nor is there any for one that some reader of the results may not read, since a page in the
        folder would show it to them.
        """
        entries = self._listing(source).get(name, [])
        return self._decoded(entries[0]) if len(entries) == 1 else ""

    def _listing(self, source: StoredSource) -> dict[str, list[Entry]]:
        if source.digest not in self._entries:
            found = self._entries[source.digest] = {}
            with contextlib.suppress(UsageError):
                tree = stored_tree(source, self._folder, hashes=False)
                file = self._folder.file(FILE_NAME)
                readers = file.stat().st_mode & 0o044 if file.exists() else 0o044
                for name, entry in tree.entries.items():
                    is_text = entry.is_file and entry.size <= _LARGEST_BYTES
                    if is_text and not readers & ~tree.mode_of(name):
                        found.setdefault(os.path.basename(name), []).append(entry)
        return self._entries[source.digest]
