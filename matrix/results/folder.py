"""Reads and writes a results folder. It deletes only files that `results.json` names."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from matrix.core.errors import BrokenError, UsageError, unknown
from matrix.core.files import replacing, write_atomically
from matrix.core.model.answers import AnyAnswer, ShrinkAnswer
from matrix.core.model.cell import Grid, Shard
from matrix.core.model.result import KEPT, Range, Result, Scope, StoredSource
from matrix.core.paths import SHARED_MARK
from matrix.results.document import (
    FILE_NAME,
    Document,
    encode_document,
    encode_result,
    read_document,
)

FAILED_ATTEMPT = "failed-attempt"  # how the names of its files begin
PROJECTS = "projects"
_SAVE_EVERY_SECONDS = 0.5


class _SafePaths:
    """Turns stored names into paths, and refuses those that lead out of the folder.

    It looks at each subfolder once, for speed.
    """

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


class ResultsFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._paths = path, _SafePaths(path)
        if path.exists() and not path.is_dir():
            raise UsageError(f"the results folder {path} is a file; name another with --results")
        file = path / FILE_NAME
        document = read_document(file) if file.exists() else Document()
        self.results = {result.id: result for result in document.cells}
        self.selection = with_origins(document.selection, self.live_origin)
        self.ranges, self.shard = document.ranges, document.shard
        self._answers, self._scope = list(document.answers), document.scope

    @property
    def is_a_shard(self) -> bool:
        return bool(self.shard and self.shard.count > 1)

    @property
    def scope(self) -> Scope:
        pending = tuple(name for name in self._scope.pending if name not in self.results)
        return replace(self._scope, pending=pending)

    @property
    def answers(self) -> list[AnyAnswer]:
        """Return the answers whose cells are unchanged, the newest last."""
        return [answer for answer in self._answers if answer.holds(self.results)]

    @classmethod
    def existing(cls, path: Path) -> "ResultsFolder":
        if not (path / FILE_NAME).exists():
            raise UsageError(f"{path} has no results; run first, or name a folder with --results")
        return cls(path)

    def find(self, name: str) -> Result:
        """Return the cell with this id, or the only cell whose id contains it."""
        if exact := self.results.get(name.strip().rstrip("/")):
            return exact
        found = [result for each, result in self.results.items() if name in each]
        if len(found) > 1:
            some = "".join(f"\n  {result.id}" for result in found[:10])
            raise UsageError(f"{name!r} is part of {len(found)} cells' ids; name one:{some}")
        if not found:
            raise unknown("cell", name, self.results)
        return found[0]

    def current_sources(self) -> dict[str, StoredSource]:
        """Return each reproducer's source by its name: the one whose cells are not stale."""
        stale_first = sorted(self.results.values(), key=lambda result: not result.stale)
        return {result.repro: result.source for result in stale_first}

    def file(self, name: str) -> Path:
        """Return a file's path. The folder may be somebody else's, so the name is checked."""
        return Path(self._paths.path_of(name))

    def has(self, name: str) -> bool:
        return os.path.isfile(self._paths.path_of(name))

    def content(self, name: str) -> bytes:
        with open(self._paths.path_of(name), "rb", buffering=0) as file:
            return file.read()

    def text(self, name: str) -> str:
        try:
            with open(self._paths.path_of(name), encoding="utf-8", errors="replace") as file:
                return file.read()
        except OSError as error:
            return f"[{name}: {error.strerror}]\n"

    def stored_origin(self, origin: str) -> str:
        """Make a path relative, so that the folder names no user and can move with the sources."""
        if not os.path.isabs(origin):
            return origin
        here, home = os.path.abspath(self.path), os.path.expanduser("~")
        for each in (home, os.path.realpath(home)):
            if Path(origin).is_relative_to(each) and not Path(here).is_relative_to(each):
                return os.path.join("~", os.path.relpath(origin, each))
        return os.path.join(os.curdir, os.path.relpath(origin, here))

    def live_origin(self, stored: str) -> str:
        """Undo `stored_origin`. The name of a shipped reproducer stays as it is."""
        if stored.startswith("~/"):
            return os.path.abspath(os.path.expanduser(stored))
        return os.path.abspath(self.path / stored) if stored.startswith(os.curdir) else stored


class ResultsWriter(ResultsFolder):
    """`writing` makes one, and holds its lock."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._encoded: dict[str, str] = {}  # the results that have not changed since a save
        self._replaced: dict[str, set[str]] = {}  # by cell, the files that it had since then
        self._digests: dict[str, str] = {}
        self._cells_of: defaultdict[str, set[str]] = defaultdict(set)  # by reproducer
        # What releases 0.1.0 and 0.2.0 stored, by reproducer and digest.
        self.earlier_sources: defaultdict[str, dict[str, StoredSource]] = defaultdict(dict)
        for result in self.results.values():
            self._cells_of[result.repro].add(result.id)
            if not result.source.tree:
                self.earlier_sources[result.repro][result.source.digest] = result.source
        self._projects = self._archives()
        # That of the cells which are added from now on. With None, each keeps the one that it had.
        self.grid_file: str | None = None
        self._unsaved = False
        self._next_save = 0.0
        self._last_made = ""

    def write(self, name: str, content: bytes) -> str:
        with _disk_faults(self.path):
            write_atomically(self.file(name), content)
        return name

    def append(self, name: str, content: bytes) -> None:
        with _disk_faults(self.path), self.file(name).open("ab") as file:
            file.write(content)

    def write_for_a_new_cell(self, name: str, content: bytes) -> str:
        """Do as `write` does, but faster. No reader knows the cell before the next save."""
        path = self._paths.path_of(name)
        folder = os.path.dirname(path)
        try:
            if folder != self._last_made:
                os.makedirs(folder, exist_ok=True)
                self._last_made = folder
            with open(path, "xb") as file:
                file.write(content)
        except OSError:  # it exists, or `write` will say what is wrong
            return self.write(name, content)
        return name

    def clear_kept(self, top: str) -> None:
        """Delete a stored run's kept files, since the next run may have a folder where one lies."""
        cell = os.path.dirname(top.rstrip("/")).removeprefix("cells/")
        names = self._replaced.get(cell, set())
        if cell in self.results:
            names = names.union(self.results[cell].files)
        for name in names:
            if name.startswith(top):
                self._delete(cell, name)

    def write_shared(self, name: str, pieces: Iterable[bytes], mode: int) -> str:
        """Write a copy of users' files, which its name identifies, unless it is here.

        Others may read it only if `mode` lets them.
        """
        if os.path.dirname(name) == PROJECTS:
            self._projects.add(name)
        path, mode = self.file(name), mode & 0o066 | 0o600
        with _disk_faults(self.path):
            if not path.exists():
                with replacing(path, mode) as out:
                    out.writelines(pieces)
            elif path.stat().st_mode & ~mode & 0o044:
                path.chmod(path.stat().st_mode & mode)
        return name

    def select(self, selection: tuple[Grid, ...], shard: Shard | None, scope: Scope) -> None:
        rest = (replace(grid, expect=None) for grid in selection[1:])  # the first has them for all
        self.selection, self.shard, self._scope = (*selection[:1], *rest), shard, scope
        self._unsaved = True

    def select_to_investigate(self, grid: Grid, named: Scope) -> None:
        """A part of a grid stays that part, whatever is asked about its cells."""
        if self.is_a_shard or self._scope.lost:
            self.select(self.selection, self.shard, self._scope | named)
        else:
            self.select((grid,), None, replace(self._scope, pending=()) | named)

    def mark_pending(self, cells: Iterable[str]) -> None:
        """Note that these cells are to run, so that a command which dies leaves none green."""
        known, absent = set(self._scope.pending), []
        for name in cells:
            if name in self.results and not self.results[name].pending:
                self._put(replace(self.results[name], pending=True))
            elif name not in self.results and name not in known:
                absent.append(name)
        if absent:
            self._scope, self._unsaved = self._scope | Scope(pending=tuple(absent)), True

    def add(self, result: Result) -> None:
        """Add or replace a cell, and mark the cells of its reproducer's other sources stale."""
        earlier = self.results.get(result.id)
        if self.grid_file is not None:
            result = replace(result, grid_file=self.grid_file)
        elif earlier and not result.grid_file:
            result = replace(result, grid_file=earlier.grid_file)
        if earlier and earlier != result:
            self._replaced.setdefault(result.id, set()).update(earlier.files)
        self._put(result)
        if not result.stale and self._digests.get(result.repro) != result.source.digest:
            self._digests[result.repro] = result.source.digest
            for other in [self.results[name] for name in self._cells_of[result.repro]]:
                self._put(replace(other, stale=not result.source.is_like(other.source)))

    def set_ranges(self, ranges: list[Range], cells: set[str]) -> None:
        """Store ranges, in place of the earlier ones that include any of these cells."""
        kept = [each for each in self.ranges if cells.isdisjoint(each.cells)]
        self.ranges, self._unsaved = (*kept, *ranges), True

    def add_answer(self, answer: AnyAnswer) -> None:
        self._answers = [*(each for each in self._answers if not answer.replaces(each)), answer]
        self._unsaved = True

    def save_if_due(self) -> None:
        if time.monotonic() >= self._next_save:
            self.save()

    def save(self) -> None:
        if not self._unsaved:
            return
        start = time.monotonic()
        selection = with_origins(self.selection, self.stored_origin)
        rest = Document((), selection, self.shard, self.ranges, tuple(self.answers), self.scope)
        for name in self.results.keys() - self._encoded.keys():
            self.results[name], self._encoded[name] = encode_result(self.results[name])
        self.write(FILE_NAME, encode_document([self._encoded[name] for name in self.results], rest))
        self._unsaved = False
        self._delete_replaced_files()
        # A large grid saves less often, so that saving never takes over.
        self._next_save = start + max(_SAVE_EVERY_SECONDS, 20 * (time.monotonic() - start))

    def delete_replaced_projects(self) -> None:
        """Delete the projects that cells named and no longer do. Each edit makes a new one."""
        for name in self._projects - self._archives():
            if os.path.dirname(name) == PROJECTS:
                with contextlib.suppress(OSError, UsageError):
                    self.file(name).unlink()

    def _archives(self) -> set[str]:
        small = (each.reproducer for each in self.answers if isinstance(each, ShrinkAnswer))
        return {source.archive for source in [*small, *(r.source for r in self.results.values())]}

    def _delete_replaced_files(self) -> None:
        """Delete what the saved file no longer names. Only each cell's own folder is touched."""
        while self._replaced:
            cell, names = self._replaced.popitem()
            for name in names.difference(self.results[cell].files):
                self._delete(cell, name)

    def _delete(self, cell: str, name: str) -> None:
        entry, _, below = name.removeprefix(f"cells/{cell}/").partition("/")
        if name != os.path.normpath(name) or not name.startswith(f"cells/{cell}/"):
            return
        if below and not f"{entry}/".endswith(KEPT):
            return
        with contextlib.suppress(OSError, UsageError):
            self.file(name).unlink()
            for parent in Path(entry, below).parents[:-1]:
                self.file(f"cells/{cell}/{parent}").rmdir()

    def _put(self, result: Result) -> None:
        earlier = self.results.get(result.id, result)
        if result.stale or result.verdict is not earlier.verdict:
            # What `versions` concluded no longer follows from the cells.
            subject = (result.repro, result.build.family)
            self.ranges = tuple(r for r in self.ranges if (r.repro, r.family) != subject)
        self.results[result.id] = result
        self._cells_of[earlier.repro].discard(result.id)
        self._cells_of[result.repro].add(result.id)
        self._encoded.pop(result.id, None)
        self._unsaved = True


@contextlib.contextmanager
def writing(path: Path) -> Iterator[ResultsWriter]:
    """Lock a results folder, creating it if need be, and save it on the way out."""
    ResultsFolder(path)  # refuse what is not ours before anything is put there
    is_the_users = path.exists() and not any((path / n).exists() for n in (FILE_NAME, ".lock"))
    lock = FileLock(path / ".lock", blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UsageError(f"another run is writing to {path}; name another with --results") from None
    except OSError as error:
        raise UsageError(f"cannot write the results folder {path}: {error.strerror}") from None
    try:
        writer = ResultsWriter(path)
        if is_the_users:
            writer.write(SHARED_MARK, b"")
        try:
            yield writer
        finally:
            writer.save()
            writer.delete_replaced_projects()
    finally:
        lock.release()


def with_origins(grids: tuple[Grid, ...], convert: Callable[[str], str]) -> tuple[Grid, ...]:
    def converted(grid: Grid) -> Grid:
        expect = grid.expect and tuple(
            replace(entry, repros=tuple(map(convert, entry.repros))) for entry in grid.expect
        )
        repro = tuple(map(convert, grid.repro))
        return replace(grid, repro=repro, stdin=convert(grid.stdin), expect=expect)

    return tuple(map(converted, grids))


@contextlib.contextmanager
def _disk_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BrokenError(f"cannot write to the results folder {path}: {error.strerror}") from error
