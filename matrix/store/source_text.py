"""Finds the text of a stored source file by the name that stacks and findings give it."""

import contextlib
import os
import tarfile
from pathlib import Path

from matrix.decoding import decode
from matrix.model.result import StoredSource
from matrix.protocol.archive import entries_of
from matrix.store.folder import ResultsFolder

_LARGEST_BYTES = 1024 * 1024


class SourceTexts:
    """This reads the sources of a results folder, each at most once."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder = folder
        self._paths: dict[str, dict[str, list[str]]] = {}  # by digest, and then by bare name
        self._texts: dict[tuple[str, str], str] = {}

    def names(self, source: StoredSource) -> list[str]:
        """Return the names, without folders, that just one file of the reproducer has."""
        return [name for name, paths in self._listing(source).items() if len(paths) == 1]

    def text(self, source: StoredSource, name: str) -> str:
        """Return nothing for a file that is unknown, ambiguous or too large."""
        paths = self._listing(source).get(name, [])
        if len(paths) != 1:
            return ""
        if (source.digest, name) not in self._texts:
            content = b""
            with contextlib.suppress(OSError, tarfile.TarError):
                content = self._read(source, paths[0])
            self._texts[source.digest, name] = decode(content)
        return self._texts[source.digest, name]

    def _listing(self, source: StoredSource) -> dict[str, list[str]]:
        if source.digest not in self._paths:
            self._paths[source.digest] = {}
            with contextlib.suppress(OSError, tarfile.TarError):
                for path in self._files(source):
                    self._paths[source.digest].setdefault(os.path.basename(path), []).append(path)
        return self._paths[source.digest]

    def _files(self, source: StoredSource) -> list[str]:
        if source.project:
            with tarfile.open(self._folder.file(source.project), "r:") as archive:
                entries = entries_of(archive)
                return [e.name for e in entries if e.isfile() and e.size <= _LARGEST_BYTES]
        top = self._top(source)
        files = (path for path in sorted(top.rglob("*")) if path.is_file())
        small = (f for f in files if not f.is_symlink() and f.stat().st_size <= _LARGEST_BYTES)
        return [str(file.relative_to(top)) for file in small]

    def _read(self, source: StoredSource, path: str) -> bytes:
        if not source.project:
            return (self._top(source) / path).read_bytes()
        with tarfile.open(self._folder.file(source.project), "r:") as archive:
            stream = archive.extractfile(path)
            return stream.read() if stream else b""

    def _top(self, source: StoredSource) -> Path:
        return self._folder.file("/".join(source.copy.split("/")[:2]))
