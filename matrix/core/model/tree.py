"""A reproducer's files, whether it is a program, a script, a command or an archive."""

import hashlib
import os
import stat
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path, PurePosixPath

from matrix.core.protocol.archive import File, FileAttributes, check_names

PIECE_BYTES = 1024 * 1024
_FOLDER = FileAttributes(0o755)


@dataclass(frozen=True)
class Extent:
    """Content that stays on the driver's disk, as a part of a file that never changes."""

    path: str
    offset: int
    size: int
    sha256: str


@dataclass(frozen=True)
class Entry:
    content: bytes | Extent = b""
    attributes: FileAttributes = field(default_factory=FileAttributes)
    is_folder: bool = False

    @property
    def is_file(self) -> bool:
        return not (self.is_folder or self.attributes.link)

    @property
    def is_executable(self) -> bool:
        return self.is_file and bool(self.attributes.mode & stat.S_IXUSR)

    @property
    def size(self) -> int:
        return self.content.size if isinstance(self.content, Extent) else len(self.content)

    @property
    def sha256(self) -> str:
        if isinstance(self.content, Extent):
            return self.content.sha256
        return hashlib.sha256(self.content).hexdigest()

    def pieces(self) -> Iterator[bytes]:
        if isinstance(self.content, bytes):
            yield self.content
            return
        with open(self.content.path, "rb") as file:
            file.seek(self.content.offset)
            for done in range(0, self.size, PIECE_BYTES):
                yield file.read(min(PIECE_BYTES, self.size - done))


class Why(StrEnum):
    """Why a file stayed behind."""

    HIDDEN = "hidden"
    OWNER_ONLY = "owner-only"
    IGNORED = "ignored"  # by git
    PREBUILT = "prebuilt"
    TOO_LARGE = "too-large"
    LINK = "link"  # it leads out of the folder
    OUTSIDE = "outside"
    ABSOLUTE = "absolute"
    SPECIAL = "special"  # a socket, a pipe or a device
    UNNAMED = "unnamed"
    NOT_COMPILED = "not-compiled"
    OUTPUT = "output"

    @property
    def explanation(self) -> str:
        return _WORDS[self][0]

    def remedy(self, key: str) -> str:
        """`key` is the one of `repro.toml` that would take the file."""
        return _WORDS[self][1] or f"name it in `{key}` of a repro.toml"


_WORDS = {
    Why.HIDDEN: ("is hidden, and may be private", ""),
    Why.OWNER_ONLY: ("is readable only by you, and may be private", ""),
    Why.IGNORED: ("stayed behind, since git ignores it", ""),
    Why.PREBUILT: (
        "was built elsewhere, perhaps for another MPI",
        "have the script, the command or `build` make it anew from the sources",
    ),
    Why.TOO_LARGE: ("is too large to take along", "use a smaller one, or let the run make it"),
    Why.LINK: ("lies behind a link that leads out of the folder", "put a copy in the link's place"),
    Why.OUTSIDE: (
        "lies outside the reproducer's folder",
        "copy it into that folder, and name it by a path from there",
    ),
    Why.ABSOLUTE: (
        "is named by an absolute path, which means one in the image",
        "use a relative one",
    ),
    Why.SPECIAL: ("is a socket, a pipe or a device", "put a plain file in its place"),
    Why.UNNAMED: ("was not taken along, since nothing spells out its name", ""),
    Why.OUTPUT: ("stayed behind, since the source seems to write it before reading it", ""),
    Why.NOT_COMPILED: ("is not compiled", "name it in `sources` of a repro.toml"),
}


@dataclass(frozen=True)
class LeftBehind:
    name: str
    why: Why
    # If the reproducer reads it, a glob for its bare name. A run may make its own match.
    read_as: str = ""


@dataclass(frozen=True)
class Tree(Mapping[str, bytes]):
    """The files as they were at one moment. As a mapping it has no folders, and links are empty."""

    entries: dict[str, Entry] = field(default_factory=dict)  # each after its folder
    left_behind: tuple[LeftBehind, ...] = ()
    warnings: tuple[str, ...] = ()
    # Entries that only the command line asked for. Like `--stdin`, they make no other cell stale.
    extras: tuple[str, ...] = ()
    private: tuple[str, ...] = ()  # an earlier release took these, and this one would not

    def __getitem__(self, name: str) -> bytes:
        if name not in self:
            raise KeyError(name)
        return b"".join(self.entries[name].pieces())

    def __contains__(self, name: object) -> bool:
        return name in self.entries and not self.entries[str(name)].is_folder

    def __iter__(self) -> Iterator[str]:
        return (name for name, entry in self.entries.items() if not entry.is_folder)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __hash__(self) -> int:
        return hash(self.digest)

    def head(self, name: str, size: int) -> bytes | None:
        """Return the start of a file, or of the one that a link names. `size` is up to 1 MiB."""
        entry = self.entries.get(name)
        if entry and entry.attributes.link:
            target = os.path.join(os.path.dirname(name), entry.attributes.link)
            entry = self.entries.get(os.path.normpath(target))
        return next(entry.pieces(), b"")[:size] if entry and entry.is_file else None

    def with_files(self, files: Mapping[str, bytes | Entry]) -> "Tree":
        """Return the tree with these files added or replaced, and with their folders."""
        entries = dict(self.entries)
        for name, file in files.items():
            old = entries.get(name, Entry())
            entries[name] = file if isinstance(file, Entry) else replace(old, content=file)
            while (name := os.path.dirname(name)) and name not in entries:
                entries[name] = Entry(attributes=_FOLDER, is_folder=True)
        names = sorted(entries, key=lambda name: name.split("/"))
        return replace(self, entries={name: entries[name] for name in names})

    def without(self, names: Iterable[str]) -> "Tree":
        """Return the tree without these entries. A folder goes with all that is in it."""
        gone, entries = set(names), {}
        for name, entry in self.entries.items():
            if name in gone or os.path.dirname(name) in gone:
                gone.add(name)
            else:
                entries[name] = entry
        return replace(self, entries=entries)

    @cached_property
    def digest(self) -> str:
        """Names, contents, links and execute bits count. Times and the user's umask do not."""
        total = hashlib.sha256()
        for name, entry in self.entries.items():
            content = entry.sha256 if entry.is_file else ""
            total.update(
                ascii((name, entry.attributes.link, entry.is_executable, content)).encode()
            )
        return total.hexdigest()[:16]

    @cached_property
    def suffixes(self) -> frozenset[str]:
        return frozenset(os.path.splitext(name)[1] for name in self)

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries.values())

    @cached_property
    def mode(self) -> int:
        """Return the mode for a copy of it all."""
        return _mode_for(self.entries.values())

    def no_more_readable_than(self, mode: int) -> "Tree":
        mask = 0o700 | (0o070 if mode & stat.S_IRGRP else 0) | (0o007 if mode & stat.S_IROTH else 0)
        entries = {
            name: replace(e, attributes=replace(e.attributes, mode=e.attributes.mode & mask))
            for name, e in self.entries.items()
        }
        return replace(self, entries=entries)

    def mode_of(self, name: str) -> int:
        """Return the mode for a copy of a file, which none may read who cannot read the file."""
        folders = map(str, PurePosixPath(name).parents[:-1])
        return _mode_for(self.entries[each] for each in (name, *folders))

    def file(self, name: str) -> File:
        return File(self[name], self.entries[name].attributes)

    def tar(self, below: str = "", owner: int = 0) -> Iterator[bytes]:
        """Yield a plain tar file in pieces. `TarFile` would keep every header in memory."""
        top = {"": Entry(attributes=_FOLDER, is_folder=True)} if below else {}
        for name, entry in (top | self.entries).items():
            header, attributes = tarfile.TarInfo(os.path.join(below, name)), entry.attributes
            header.mode, header.mtime = attributes.mode, attributes.modified
            header.size = entry.size
            header.uid = header.gid = owner
            if entry.is_folder:
                header.type = tarfile.DIRTYPE
            elif attributes.link:
                header.type, header.linkname = tarfile.SYMTYPE, attributes.link
            yield header.tobuf(tarfile.PAX_FORMAT, "utf-8")
            yield from entry.pieces()
            yield bytes(-entry.size % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def write_to(self, folder: Path) -> None:
        for name, entry in self.entries.items():
            path, attributes = folder / name, entry.attributes
            if entry.is_folder:
                path.mkdir(attributes.mode | stat.S_IRWXU, exist_ok=True)
            elif entry.is_file:
                path.touch(attributes.mode | stat.S_IWUSR)
                with path.open("wb") as out:
                    out.writelines(entry.pieces())
                if attributes.modified:
                    os.utime(path, (attributes.modified, attributes.modified))
        # Links come last, so that nothing is written through one on a disk that ignores case.
        for name, entry in self.entries.items():
            if entry.attributes.link:
                (folder / name).symlink_to(entry.attributes.link)


def _mode_for(entries: Iterable[Entry]) -> int:
    readers = stat.S_IRGRP | stat.S_IROTH
    for entry in entries:
        readers &= entry.attributes.mode
    return 0o600 | readers | readers >> 1


def tree_of(files: Mapping[str, bytes | Entry]) -> Tree:
    return Tree().with_files(files)


def read_tar(path: Path, hashes: bool = True) -> Tree:
    """Undo `Tree.tar`. Raise ValueError or TarError for a file that we could not have written.

    Without `hashes` no content is read, and the tree's digest means nothing.
    """
    entries = {}
    with tarfile.open(path, "r:") as archive:
        for header in archive:
            if header.type not in (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE):
                raise ValueError(f"{header.name!r} is no file, folder or link")
            attributes = FileAttributes(header.mode & 0o777, header.mtime, header.linkname)
            content: bytes | Extent = b""
            if header.isfile() and (stream := archive.extractfile(header)):
                total = hashlib.sha256()
                while hashes and (piece := stream.read(PIECE_BYTES)):
                    total.update(piece)
                content = Extent(str(path), header.offset_data, header.size, total.hexdigest())
            if header.issparse():
                raise ValueError(f"{header.name!r} is sparse")
            entries[header.name] = Entry(content, attributes, header.isdir())
    return checked_tree(entries)


def checked_tree(entries: Mapping[str, Entry]) -> Tree:
    """Raise ValueError if somebody else's entries could not be written safely."""
    check_names(
        [name for name, entry in entries.items() if entry.is_folder],
        {name: entry.attributes.link for name, entry in entries.items() if not entry.is_folder},
    )
    return tree_of(entries)
