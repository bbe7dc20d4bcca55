"""The projects that a results folder keeps: one tar file each, however many cells use it."""

import hashlib
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

from matrix.errors import UsageError
from matrix.files import pieces_of
from matrix.model.project import Project, Tally
from matrix.protocol.archive import entries_of
from matrix.store.folder import PROJECTS, ResultsFolder, ResultsWriter


def keep_project(project: Project, folder: ResultsWriter) -> str:
    """Put the project into the folder, unless it is there, and return its name in it."""
    name = f"{PROJECTS}/{project.digest}.tar"
    return folder.write_shared(name, pieces_of(Path(project.archive)), 0o666)


def stored_project(name: str, folder: ResultsFolder) -> Project:
    """Read a stored project. The folder may be somebody else's, so every entry is checked."""
    path, tally = folder.file(name).absolute(), Tally()
    try:
        with tarfile.open(path, "r:") as archive:
            for entry in _checked(entries_of(archive)):
                content = hashlib.sha256()
                stream = archive.extractfile(entry) if entry.isfile() else None
                while stream and (piece := stream.read(1024 * 1024)):
                    content.update(piece)
                tally.add(entry, content.hexdigest() if stream else "")
    except OSError as error:
        raise UsageError(f"cannot read the stored project {path}: {error.strerror}") from None
    except tarfile.TarError as error:
        raise UsageError(f"the stored project {path} is damaged: {error}") from None
    return tally.project(str(path))


def top_names(name: str, folder: ResultsFolder) -> list[str]:
    """Return the entries of a stored project's top folder, or none if it cannot be read."""
    try:
        with tarfile.open(folder.file(name), "r:") as archive:
            return [entry.name for entry in entries_of(archive) if "/" not in entry.name]
    except (OSError, tarfile.TarError):
        return []


def _checked(entries: Iterator[tarfile.TarInfo]) -> Iterator[tarfile.TarInfo]:
    """Let through only what we could have written: plain entries, in the order of their names."""
    folders, last = {""}, list[str]()
    for entry in entries:
        parent, parts = os.path.dirname(entry.name), entry.name.split("/")
        target = os.path.join(parent, entry.linkname)
        is_known = entry.type in (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE)
        is_inside = os.path.normpath(target).split("/")[0] not in ("", os.pardir)
        is_placed = parent in folders and parts > last and parts[-1] not in ("", ".", "..")
        if not (is_known and is_inside and is_placed) or entry.issparse():
            raise tarfile.TarError(f"it cannot hold {entry.name!r}")
        if entry.isdir():
            folders.add(entry.name)
        last = parts
        yield entry
