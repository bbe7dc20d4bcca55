"""Unpacks somebody else's archive. Nothing is written until all of its names and sizes are good."""

import bz2
import contextlib
import gzip
import lzma
import os
import re
import shutil
import stat
import struct
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import IO, cast

from matrix.core.errors import UsageError
from matrix.core.model.tree import PIECE_BYTES
from matrix.core.protocol.archive import check_names, is_inside
from matrix.inputs import limits
from matrix.inputs.files import archive_stem, folded

_ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], object]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_LISTING_BYTES = 2560 * limits.PROJECT_FILES
_LONGEST_LINK = 4096
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error),
    *(EOFError, ValueError, OverflowError, NotImplementedError, RecursionError, struct.error),
)
# Git would obey the configuration in `.git` when we ask it what it ignores.
_LITTER = {"__macosx", ".ds_store", "thumbs.db", "desktop.ini", "__pycache__", ".git"}
_DEEPEST = 100


class _Kind(Enum):
    FILE = auto()
    FOLDER = auto()
    LINK = auto()
    COPY = auto()  # a hard link, to an earlier member


@dataclass(frozen=True)
class _Member:
    name: str  # as the archive spells it
    kind: _Kind
    size: int = 0
    mode: int = 0  # if the archive has one
    modified: float = 0.0
    target: str = ""  # of a link or a copy
    open: Callable[[], IO[bytes] | None] = lambda: None


class _LimitedReader:
    """Refuses large reads, since the libraries take headers into memory whole."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable
        self._stream = stream
        self.left: int | None = _LISTING_BYTES  # None once the listing is done

    def read(self, size: int = -1) -> bytes:
        if self.left is None:
            return self._stream.read(size)
        if size > self.left:
            raise UsageError("its list of files is larger than any project's")
        content = self._stream.read(self.left if size < 0 else size)
        self.left -= len(content)
        return content


@contextlib.contextmanager
def _members_of(path: Path) -> Iterator[Iterator[_Member]]:
    """Yield the members, which can be opened once all are listed.

    The content tells the format, since a browser may decompress a download and keep its name.
    """
    with path.open("rb") as file:
        head = file.read(8)
        file.seek(0)
        if head.startswith(_ZIP_MARKS):
            yield _zip_members(_LimitedReader(file))
            return
        marks = [mark for mark in _DECOMPRESSORS if head.startswith(mark)]
        stream = cast(IO[bytes], _DECOMPRESSORS[marks[0]](file)) if marks else file
        is_tar = _is_tar_header(stream.read(tarfile.BLOCKSIZE))
        stream.seek(0)
        if is_tar:
            yield _tar_members(_LimitedReader(stream))
        elif marks:
            yield iter([_only_member(archive_stem(path.name), stream)])
        else:
            raise UsageError("it is no zip, tar, gzip, bzip2 or xz file; download it again")


def _is_tar_header(block: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def _only_member(name: str, stream: IO[bytes]) -> _Member:
    size = len(stream.read(limits.SOURCE_BYTES + 1))
    if size > limits.SOURCE_BYTES:
        raise UsageError(f"{name} is larger than the limit of {limits.SOURCE_BYTES // 2**20} MiB")
    stream.seek(0)
    return _Member(name, _Kind.FILE, size, open=lambda: stream)


def _tar_members(stream: _LimitedReader) -> Iterator[_Member]:
    archive = tarfile.TarFile(fileobj=cast(IO[bytes], stream), encoding="utf-8")
    for entry in archive:
        if entry.isreg():
            content = partial(archive.extractfile, entry)
            yield _Member(entry.name, _Kind.FILE, entry.size, entry.mode, entry.mtime, open=content)
        elif entry.isdir():
            yield _Member(entry.name, _Kind.FOLDER)
        elif entry.issym() or entry.islnk():
            kind = _Kind.LINK if entry.issym() else _Kind.COPY
            yield _Member(entry.name, kind, target=entry.linkname)
        else:
            raise UsageError(f"{entry.name!r} is a pipe or a device")
    # The library takes a damaged or missing header for the end. This also checks a checksum.
    stream.seek(archive.offset)
    end = stream.read(PIECE_BYTES)
    if not end or any(end[: tarfile.BLOCKSIZE]):
        raise EOFError("it ends too early")
    stream.left = None


def _zip_members(stream: _LimitedReader) -> Iterator[_Member]:
    archive = zipfile.ZipFile(cast(IO[bytes], stream))
    stream.left = None
    for entry in archive.infolist():
        name, mode = _zip_name(entry), entry.external_attr >> 16
        if entry.flag_bits & 1:
            raise UsageError(f"{name!r} needs a password; unpack it yourself")
        # The library puts no bound on what a piece of the other methods grows to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UsageError(f"{name!r} is compressed in an unusual way; unpack it yourself")
        if name.endswith("/") or stat.S_ISDIR(mode):
            yield _Member(name, _Kind.FOLDER)
        elif stat.S_ISLNK(mode):
            with archive.open(entry) as link:
                target = link.read(_LONGEST_LINK).decode(errors="surrogateescape")
            yield _Member(name, _Kind.LINK, target=target)
        else:
            modified = time.mktime((*entry.date_time, 0, 0, -1))
            content = partial(archive.open, entry)
            yield _Member(name, _Kind.FILE, entry.file_size, mode, modified, open=content)


def _zip_name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename.replace("\\", "/")
    # macOS writes UTF-8 without the flag that says so.
    if not entry.flag_bits & 0x800:
        with contextlib.suppress(UnicodeError):
            return name.encode("cp437").decode()
    return name


def unpack(archive: Path, folder: Path) -> None:
    """Unpack into an empty folder, or raise UsageError."""
    try:
        with _members_of(archive) as members:
            wanted = _checked(members)
            folders = _folders_of(wanted)
            _check_names(wanted)
            if _ignores_case(folder):
                _check_cases([*folders, *wanted])
            _write(wanted, folders, folder)
    except UsageError as error:
        raise UsageError(f"cannot unpack {archive}: {error}") from None
    except (*_DAMAGE, OSError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged ({error})"
        raise UsageError(f"cannot unpack {archive}: {cause}") from None


def _checked(members: Iterable[_Member]) -> dict[str, _Member]:
    """Return the members by their plain names. As with tar, the last of one name counts."""
    wanted: dict[str, _Member] = {}
    size = files = 0
    for count, listed in enumerate(members, 1):
        name, member = _plain(listed.name), listed
        is_litter = any(p.lower() in _LITTER or p.startswith("._") for p in name.split("/"))
        if member.kind is _Kind.COPY and not is_litter:
            original = wanted.get(_plain(member.target))
            if original is None or original.kind is not _Kind.FILE:
                raise UsageError(
                    f"{name!r} is a link to {member.target!r}, which is not in the archive"
                )
            member = replace(original, name=member.name)
        size += member.size
        if member.kind is not _Kind.FOLDER:
            files += 1
        if member.size < 0 or size > limits.PROJECT_BYTES:
            limit = f"{limits.PROJECT_BYTES / 2**30:g} GiB"
            raise UsageError(f"with {name!r}, it passes a project's limit of {limit}")
        _check_count(max(files, count - files), name)
        if name and not is_litter:
            wanted[name] = member
    return wanted


def _check_count(count: int, name: str) -> None:
    if count > limits.PROJECT_FILES:
        limit = f"{limits.PROJECT_FILES:,} files"
        raise UsageError(f"with {name!r}, it passes a project's limit of {limit}")


def _plain(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", os.curdir)]
    if len(name) > limits.PATH_CHARACTERS or len(parts) > _DEEPEST or "\0" in name:
        raise UsageError(f"{name[:100]!r} is too long or too odd for the name of a file")
    if name.startswith("/") or re.match(r"[A-Za-z]:/", name):
        raise UsageError(f"{name!r} is an absolute path")
    if not is_inside(name):
        raise UsageError(f"{name!r} climbs out of its folder")
    return "/".join(parts)


def _folders_of(members: dict[str, _Member]) -> list[str]:
    """Return all folders, each after the one that holds it. An archive need not list them."""
    folders: set[str] = set()
    for name, member in members.items():
        folder = name if member.kind is _Kind.FOLDER else os.path.dirname(name)
        while folder and folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
        _check_count(len(folders), name)
    return sorted(folders)


def _check_names(members: dict[str, _Member]) -> None:
    folders = [name for name, each in members.items() if each.kind is _Kind.FOLDER]
    files = {n: each.target for n, each in members.items() if each.kind is not _Kind.FOLDER}
    try:
        check_names(folders, files)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _ignores_case(folder: Path) -> bool:
    return folder.with_name(folder.name.swapcase()).exists()


def _check_cases(names: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        twin = seen.setdefault(folded(name), name)
        if twin != name:
            raise UsageError(f"{twin!r} and {name!r} are one name on this disk, which ignores case")


def _write(members: dict[str, _Member], folders: list[str], top: Path) -> None:
    for name in folders:
        (top / name).mkdir()
        (top / name).chmod(0o755)
    written: dict[object, Path] = {}  # a compressed stream goes back only by starting again
    for name, member in members.items():
        if member.kind is _Kind.FILE:
            first = written.setdefault(member.open, top / name)
            _write_file(member, top / name, first)
    # Links come last, so that nothing is written through one.
    for name, member in members.items():
        if member.kind is _Kind.LINK:
            (top / name).symlink_to(member.target)


def _write_file(member: _Member, path: Path, first: Path) -> None:
    content = member.open() if first == path else first.open("rb")
    assert content is not None
    with content, path.open("xb") as out:
        shutil.copyfileobj(content, out, PIECE_BYTES)
    path.chmod(member.mode & 0o755 | 0o600 if member.mode & 0o777 else 0o644)
    # make compares these times.
    if member.modified > 0:
        with contextlib.suppress(OverflowError, OSError):
            os.utime(path, (member.modified, member.modified))
