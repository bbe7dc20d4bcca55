"""Collects the files and folders that a reproducer takes along, and notes those that it leaves."""

import errno
import hashlib
import mmap
import os
import re
import stat
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from matrix.core import globs, paths
from matrix.core.errors import BrokenError, UsageError, unknown
from matrix.core.model.reproducer import known_suffix
from matrix.core.model.tree import PIECE_BYTES, Entry, Extent, LeftBehind, Tree, Why, tree_of
from matrix.core.paths import lasting_scratch_folder
from matrix.core.protocol.archive import FileAttributes, is_inside
from matrix.core.protocol.job import BINARY
from matrix.inputs import limits, shell
from matrix.inputs.files import find_file, is_in, real_path
from matrix.inputs.gathering.reach import Reach, Route

# make takes a file of this age to be older than any source.
_LONG_AGO = 1.0
_WARNINGS = {
    Why.LINK: "links that lead out of the folder stay behind",
    Why.SPECIAL: "sockets, pipes and devices stay behind",
}


class Walker:
    def __init__(self, reach: Reach) -> None:
        self.reach, self.home = reach, reach.home
        self.files: dict[Path, Path] = {}  # and folders, each with where its content is
        self.links: dict[Path, str] = {}
        self.left: dict[Path, Why] = {}
        self.renamed: dict[Path, Path] = {}  # names that the disk lacks, each for a file
        self._swept: set[Path] = set()  # taken with a folder or by a pattern, and never named
        self._walked: set[Path] = set()
        self._counts: Counter[str] = Counter()  # by the entry of the top folder
        self._sizes: Counter[str] = Counter()
        self._size = self._folders = 0

    def locate(self, path: Path) -> Route:
        if path not in self.renamed:
            return self.reach.locate(path)
        return Route(path, self.renamed[path])

    def children(self, folder: Path) -> list[str]:
        renamed = [path.name for path in self.renamed if path.parent == folder]
        return [*self.reach.children(folder), *renamed]

    def insist(self, path: Path) -> Route:
        """Take a file that the user gave, as a plain one even if it is a link."""
        route = Route(real_path(path.parent) / path.name, self.renamed.get(path, real_path(path)))
        if not route.real.is_file():
            raise UsageError(f"{path} " + ("is not a file" if path.exists() else "does not exist"))
        self.links.pop(route.path, None)
        self._add(route)
        return route

    def offer(self, route: Route, is_named: bool = False, is_swept: bool = False) -> bool:
        """Take a file or a bare folder if it may come, and return whether it has."""
        if route.path not in self.files:
            if any(map(self.reach.is_excluded, [route.path, *(link for link, _ in route.links)])):
                return False
            why = self.reach.objection(route, is_named, is_swept)
            if not why and not self._is_vendored(route) and is_build_product(route.real):
                why = Why.PREBUILT
            if not why and not is_swept and self._size + _size(route) > limits.PROJECT_BYTES:
                why = Why.TOO_LARGE
            if why:
                self.left[route.path] = why
                return False
            if is_swept:
                self._swept.add(route.path)
        self._add(route, is_swept)
        return True

    def sweep(self, route: Route, is_named: bool = False) -> list[Path]:
        """Take a folder with all in it that may come. Return its files and links."""
        if route.path != self.home and not self.offer(route, is_named, is_swept=True):
            return []
        taken = [link for link, _ in route.links]
        if not route.real.is_dir():
            return [*taken, route.path]
        # Behind links that lead out, one folder may have any number of names.
        if route.real != route.path and route.real in self._walked:
            return taken
        self._walked.add(route.real)
        with copying(route.real):
            for name in self.children(route.real):
                path = route.path / name
                if path.is_symlink():
                    taken += self._sweep_link(path)
                else:
                    child = Route(path, self.renamed.get(path, route.real / name))
                    taken += self.sweep(child, is_named and not name.startswith("."))
        return taken

    def take_listed(self, written: str) -> list[Path]:
        """Take what a name, a folder or a pattern of `repro.toml` means, and return it."""
        pattern = written.strip().replace("\\", "/")
        if len(pattern) > limits.PATH_CHARACTERS:
            raise UsageError(f"{pattern[:100]!r} is too long for the name of a file")
        if not is_inside(pattern):
            raise UsageError(f"{written!r} lies outside the reproducer's folder")
        if any("**" in part and part != "**" for part in pattern.split("/")):
            raise UsageError(
                f"in {pattern!r}, `**` must stand alone between slashes, as in src/**/*.c"
            )
        exact = find_file(self.home, pattern)
        found = [exact] if exact else list(self.glob(self.home, pattern))
        # An editor's lock is a link to nothing.
        places = [self.locate(path) for path in found if real_path(path).exists()]
        if not places:
            raise unknown("file", written, os.listdir(self.home))
        # `*.pem` and `.config` name private files, but `*` and `input` do not.
        last = os.path.basename(pattern.rstrip("/"))
        is_hidden = any(re.match(r"\.+[^.]", part) for part in pattern.split("/"))
        taken: list[Path] = []
        for route in places:
            why = self.reach.objection(route, is_named=True)
            if why in (Why.LINK, Why.OUTSIDE, Why.SPECIAL):
                name = os.path.relpath(route.path, self.home)
                what = "a socket, a pipe or a device" if why is Why.SPECIAL else "a link that lies"
                raise UsageError(
                    f"{name!r} is {what}{'' if why is Why.SPECIAL else ' outside the folder'},"
                    " and cannot be taken along"
                )
            if exact and route.real.is_file():
                self.take_named(route)
                taken += [*(link for link, _ in route.links), route.path]
            else:
                is_named = is_hidden or (route.real.is_file() and bool(re.search(r"\w", last)))
                with self.reach.disobeying_git():
                    taken += self.sweep(route, is_named)
        return taken

    def take_named(self, route: Route) -> None:
        """Take a file that `repro.toml` or a compiler flag names outright."""
        if is_prebuilt(route.real) and refers_to_mpi(route.real):
            raise UsageError(
                f"{route.path} was built against an MPI elsewhere, so no cell can use it;"
                " give its source instead"
            )
        self._add(route)

    def drop(self, path: Path, why: Why) -> None:
        del self.files[path]
        self._swept.discard(path)
        self.left[path] = why

    def glob(self, folder: Path, pattern: str) -> Iterator[Path]:
        first, _, rest = pattern.partition("/")
        if not pattern:
            yield folder
        elif first in ("", os.curdir, os.pardir) or not re.search(r"[*?[]", first):
            if os.path.lexists(folder / first) or folder / first in self.renamed:
                yield from self.glob(folder / first, rest)
        elif os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK):
            if first == "**":
                yield from self.glob(folder, rest)
            for name in self.children(folder):
                if first != "**" and globs.matches(first, name):
                    yield from self.glob(folder / name, rest)
                elif (
                    first == "**" and rest and name[0] != "." and not os.path.islink(folder / name)
                ):
                    yield from self.glob(folder / name, pattern)

    def tree(self, root: Path, mends: bool, read_as: dict[Path, str]) -> Tree:
        """Read all that was taken. `read_as` has the globs by which the reproducer reads files."""
        stems = {path.stem for path in self.files if known_suffix(path.name)}
        for path in list(self._swept):
            route = Route(path, self.files[path])
            is_stale = is_made_from(route.real, stems)
            if is_stale and not self._is_vendored(route):
                self.drop(path, Why.PREBUILT)
        snapshot, entries = Snapshot(), dict[Path, Entry]()
        holders = {path.parent for path in (*self.files, *self.links)}
        folders = {each for path in holders for each in (path, *path.parents)}
        for path, real in ({each: each for each in folders} | self.files).items():
            if path != root and is_in(path, [root]):
                is_mended = mends and not self._is_vendored(Route(path, real))
                entry = snapshot.read(real, path.name, is_mended)
                if entry.is_file and begins_as_built(path.name, next(entry.pieces(), b"")):
                    entry = replace(entry, attributes=replace(entry.attributes, modified=_LONG_AGO))
                entries[path] = entry
        for path, target in self.links.items():
            entries[path] = Entry(attributes=FileAttributes(0o777, link=target))
        left = [
            LeftBehind(
                str(path) if why is Why.ABSOLUTE else os.path.relpath(path, root),
                why,
                read_as.get(path, ""),
            )
            for path, why in self.left.items()
            if path not in entries or why is Why.ABSOLUTE
        ]
        tree = tree_of(
            {"/".join(path.parts[len(root.parts) :]): entry for path, entry in entries.items()}
        )
        return replace(tree, left_behind=tuple(left), warnings=tuple(self._warnings(left)))

    def _sweep_link(self, path: Path) -> list[Path]:
        route, target = self.reach.locate(path), os.readlink(path)
        if not route.links:
            if route.real.exists():
                return self.sweep(route)
            if not self.reach.is_excluded(path):
                self.left[path] = Why.LINK
            return []
        if self.reach.is_excluded(path):
            return []
        # The link is judged as a folder would be: by its name alone.
        if why := self.reach.objection(Route(path, self.home)):
            self.left[path] = why
            return []
        # The copy lies elsewhere, so the way to the target must not pass outside it.
        if not is_inside(target):
            target = os.path.relpath(route.real, path.parent)
        if path not in self.files:
            self.links[path] = target
        is_new = route.real.exists() and not path.is_relative_to(route.real)
        if is_new and route.real not in self.files and route.real not in self._walked:
            return [path, *self.sweep(route)]
        return [path]

    def _is_vendored(self, route: Route) -> bool:
        return self.reach.is_cargos(route.path)

    def _add(self, route: Route, is_swept: bool = False) -> None:
        for link, target in route.links:
            if link not in self.files:
                self.links.setdefault(link, os.path.relpath(target, link.parent))
        if not is_swept:
            self._swept.discard(route.path)
        if route.path in self.files:
            return
        self.files[route.path] = route.real
        top, size = "".join(route.path.parts[len(self.home.parts) :][:1]), _size(route)
        self._counts[top] += 1
        self._sizes[top] += size
        self._size += size
        if route.real.is_dir():
            self._folders += 1
        if max(self._folders, len(self.files) - self._folders) > limits.PROJECT_FILES:
            raise self._too_large(f"{limits.PROJECT_FILES:,} files", self._counts)
        if self._size > limits.PROJECT_BYTES:
            raise self._too_large(f"{limits.PROJECT_BYTES / 2**30:g} GiB", self._sizes)

    def _too_large(self, limit: str, shares: Counter[str]) -> UsageError:
        ((largest, _),) = shares.most_common(1)
        return UsageError(
            f"what each cell gets of {self.home} passes the limit of {limit};"
            f" the largest part so far is {largest}. Leave parts out with --exclude GLOB,"
            " or move what is needed to a folder of its own"
        )

    def _warnings(self, left: Sequence[LeftBehind]) -> Iterator[str]:
        yield from self.reach.warnings
        lists = {words: [e.name for e in left if e.why is why] for why, words in _WARNINGS.items()}
        lists["there is nothing to exclude by these patterns"] = sorted(self.reach.unused_patterns)
        for words, names in lists.items():
            if names:
                more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
                yield f"{words}: {', '.join(names[:3])}{more}"


def _size(route: Route) -> int:
    return route.real.stat().st_size if route.real.is_file() else 0


# MERGED: Reads the chosen files, so that every cell gets them as they were at one moment.
class Snapshot:
    """Small files stay in memory. The rest are copied to the cache until this process ends."""

    def __init__(self) -> None:
        self._room = limits.SOURCE_BYTES
        self._spool: Path | None = None

    def read(self, path: Path, name: str, mends: bool) -> Entry:
        """If it `mends`, a script is read as Linux can run it. `name` is that of the copy."""
        with copying(path):
            about = path.stat()
            mode = about.st_mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR
            attributes = FileAttributes(mode, max(about.st_mtime, 0))
            if stat.S_ISDIR(about.st_mode):
                return Entry(b"", replace(attributes, mode=mode | stat.S_IXUSR), is_folder=True)
            if not stat.S_ISREG(about.st_mode):
                raise _changed(path)
            with path.open("rb") as file:
                is_script = shell.is_any_script(name, file.read(shell.HEAD_BYTES))
                file.seek(0)
                if mends and is_script and about.st_size <= limits.SOURCE_BYTES:
                    entry = executable(Entry(shell.mended(file.read(about.st_size)), attributes))
                elif about.st_size <= min(self._room, PIECE_BYTES):
                    self._room -= about.st_size
                    entry = Entry(file.read(about.st_size), attributes)
                else:
                    entry = Entry(self._spooled(file, about.st_size), attributes)
                now = os.fstat(file.fileno())
                is_whole = file.tell() == now.st_size == about.st_size
        if not is_whole or now.st_mtime_ns != about.st_mtime_ns:
            raise _changed(path)
        return entry

    def _spooled(self, file: BinaryIO, size: int) -> Extent:
        total = hashlib.sha256()
        try:
            self._spool = self._spool or lasting_scratch_folder() / "contents"
            with self._spool.open("ab") as out:
                offset = out.tell()
                while piece := file.read(min(PIECE_BYTES, size - file.tell())):
                    total.update(piece)
                    out.write(piece)
        except OSError as error:
            cause = f"cannot copy {file.name} to the cache {paths.cache()}: {error.strerror}"
            raise BrokenError(cause) from None
        return Extent(str(self._spool), offset, size, total.hexdigest())


def executable(entry: Entry) -> Entry:
    """Let whoever may read it run it."""
    mode = entry.attributes.mode
    return replace(entry, attributes=replace(entry.attributes, mode=mode | (mode & 0o444) >> 2))


@contextmanager
def copying(what: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOENT:
            raise _changed(error.filename or what) from None
        raise UsageError(
            f"cannot read {error.filename or what}: {error.strerror}; leave it out with --exclude"
        ) from None


def _changed(path: object) -> UsageError:
    return UsageError(
        f"{path} changed while it was being copied; run again, or leave it out with --exclude"
    )


# MERGED: Recognises what a build made elsewhere, so that it cannot stand in for a cell's own build.
# ELF, archives, Mach-O, LLVM's bitcode, and the precompiled headers of GCC and Clang.
_SIGNATURES = (
    *(b"\x7fELF", b"!<arch>\n", b"!<thin>\n", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"),
    *(b"BC\xc0\xde", b"gpch", b"CPCH", b"GFORTRAN module"),
)
_GZIP = b"\x1f\x8b"
_MODULES = (".mod", ".smod")
_LINKED = re.compile(r".*\.(o|obj|a|dylib|s?mod|so[.\d]*)")
_RULE = re.compile(rb"\S+\.o\b[^:\n]*:")  # as `cc -MD` writes it
_BY_LIBTOOL = re.compile(rb"(?m)^# Generated by (libtool|ltmain)")
# A symbol of C, C++ or Fortran, a name in a Fortran module, or a library to load.
_MPI = re.compile(
    rb"[\0_]P?MPIX?_[A-Z]|_ZNK?3MPI|\0_?(?:ompi_|p?mpi_\w{1,60}_\0)|'mpi_|\0libmpi(?:ch|fort)?[._]"
)
_RECORDED_NAME = re.compile(rb"[\0/ \n]([\w+-]{1,80})\.[A-Za-z][\w+]{0,2}(?=[\0/ \n])")
# These hold the paths of the MPI that they were made with.
_CACHES = ("CMakeCache.txt", "CMakeFiles", "config.cache", "meson-private", "meson-info")
_BESIDE_A_CACHE = ("build.ninja", "cmake_install.cmake", "CTestTestfile.cmake")


def is_prebuilt(path: Path) -> bool:
    return begins_as_built(path.name, _read(path, 1024))


def begins_as_built(name: str, head: bytes) -> bool:
    return head.startswith(_SIGNATURES) or (name.endswith(_MODULES) and b"\0" in head[:1024])


def refers_to_mpi(path: Path) -> bool:
    if path.suffix in _MODULES:
        return bool(_MPI.search(_read(path, limits.SOURCE_BYTES)))
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(_MPI.search(content))


def is_build_product(path: Path) -> bool:
    """Return whether a file or a folder is for each cell to make, whatever else comes along."""
    if path.name in _CACHES:
        return True
    if path.name in _BESIDE_A_CACHE:
        return any(os.path.lexists(path.with_name(cache)) for cache in _CACHES)
    if path.is_dir():
        return (path / "CACHEDIR.TAG").exists() and (path / ".rustc_info.json").exists()
    head = _read(path, 1024)
    if head.startswith(b"# CMAKE generated file") or (path.suffix == ".d" and _RULE.match(head)):
        return True
    if path.name != "libtool" and _BY_LIBTOOL.search(head):
        return True
    if not begins_as_built(path.name, head):
        return False
    return path.name == BINARY or path.suffix in (".gch", ".pch") or refers_to_mpi(path)


def is_made_from(path: Path, stems: Collection[str]) -> bool:
    """Return whether an object, library or module is named after one of these sources' stems, or
    records one. It may hold an MPI's constants, though it has none of its symbols.
    """
    if not _LINKED.fullmatch(path.name) or not path.is_file() or not is_prebuilt(path):
        return False
    stem = path.name.partition(".")[0]
    recorded = map(os.fsdecode, _RECORDED_NAME.findall(_read(path, limits.SOURCE_BYTES)))
    return any(each in stems for each in (stem, stem.removeprefix("lib"), *recorded))


def _read(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(size)
    if path.suffix in _MODULES and content.startswith(_GZIP):
        try:
            return zlib.decompressobj(wbits=31).decompress(content, size)
        except zlib.error:
            return content
    return content
