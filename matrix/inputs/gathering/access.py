"""Decides which files of this machine a reproducer may take along.

A reproducer may be somebody else's code, and what is taken can end up in a public bundle.
"""

import itertools
import json
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from pathspec import GitIgnoreSpec

from matrix.core import paths
from matrix.core.errors import UsageError
from matrix.core.git import GitError, git
from matrix.core.model.reproducer import known_suffix
from matrix.core.model.tree import Why
from matrix.core.protocol.archive import is_inside
from matrix.core.protocol.staging import OURS
from matrix.inputs.files import SHELL_SUFFIXES, decode, is_in, read_head
from matrix.inputs.gathering.mentions import BUILD_FILE, HEADER

_LEVELS_UP = 2
_MOST_LOOKED_AT = 1000
_OTHERS_MAY_READ = 0o044
_CHECKSUMS = ".cargo-checksum.json"
_FOR_CARGO = re.compile(r"(?:[^./][^/]*/)*\.cargo(?:/config(?:\.toml)?)?")
_PLACEHOLDER = re.compile(r"\.(keep|gitkeep|gitignore|dirstamp|placeholder|empty)|.*\.(d|Po)")
_RESULTS_FILE = "results.json"
_START_OF_RESULTS = re.compile(rb'\{\s*"schema": \d+,\s*"(?:selection|cells)"')
_WRITTEN_IN_RESULTS = {
    *(_RESULTS_FILE, "grid.html", ".lock", ".unfinished", paths.SHARED_MARK),
    *("cells", "sources", "projects", "packages", "inputs", "bundles", "slurm"),
}


@dataclass(frozen=True)
class Route:
    path: Path  # its name in the tree, which passes through none of the tree's links
    real: Path  # where its content is. It differs behind a link that leads out of the folder
    links: tuple[tuple[Path, Path], ...] = ()  # on the way, each with its target


class FileAccessPolicy:
    """A described reproducer may reach its own folder. A bare file may reach the code nearby."""

    def __init__(
        self,
        home: Path,
        is_bare: bool,
        obeys_git: bool,
        exclude: Sequence[str],
        own: str = os.curdir,
    ) -> None:
        """Of what lies in `home` but outside its subfolder `own`, only code may come."""
        self.home, self._is_bare, self._obeys_git = home, is_bare, obeys_git
        self.near = [home, *home.parents][: _LEVELS_UP + 1][-1]
        self._own = [home / own]
        self._exclude = {pattern: _spec_of(pattern) for pattern in exclude}
        self.unused_patterns = set(exclude)
        self.warnings: list[str] = []
        self.children = cache(self._children)
        self._checkout_of = cache(self._find_checkout)
        self._ignored_in, self._tracked_in = cache(self._ask_ignored), cache(self._ask_tracked)
        self._folder_privacy = cache(self._privacy_of_folder)
        self._checksummed_in = cache(self._read_checksums)

    def allow(self, flagged: Path) -> None:
        """Let a bare file reach a place that a compiler flag names."""
        if self._is_bare and is_in(flagged, [self.near, Path.cwd()]):
            self._own.append(flagged)

    @contextmanager
    def disobeying_git(self) -> Iterator[None]:
        obeyed, self._obeys_git = self._obeys_git, False
        try:
            yield
        finally:
            self._obeys_git = obeyed

    def locate(self, path: Path) -> Route:
        links, current = [], Path()
        for part in path.parts:
            current = current.parent if part == os.pardir else current / part
            if os.path.islink(current):
                target = Path(os.path.realpath(current))
                if is_in(target, self._own) and current.parent == current.parent.resolve():
                    links.append((current, target))
                    current = target
        return Route(current, Path(os.path.realpath(current)), tuple(links))

    def why_denied(
        self, route: Route, is_named: bool = False, is_swept: bool = False
    ) -> Why | None:
        """Say why a file or a folder stays behind. One that the user names may be private."""
        real, is_folder = route.real, route.real.is_dir()
        if not is_folder and not real.is_file():
            return Why.SPECIAL
        if why := self._out_of_reach(route, is_folder, is_swept):
            return why
        if self._obeys_git and self._is_ignored(route.path):
            return Why.IGNORED
        if is_named:
            return None
        for path in dict.fromkeys([route.path, real, *(link for link, _ in route.links)]):
            why = self._privacy(path, path == real and not is_folder, is_swept)
            if why and not self._is_tracked(path) and not self.is_cargos(path):
                return why
        return None

    def is_excluded(self, path: Path) -> bool:
        if not self._exclude:
            return False
        name = str(path.relative_to(self.home)) if is_in(path, [self.home]) else path.name
        name += "/" if path.is_dir() else ""
        matched = {text for text, spec in self._exclude.items() if spec.match_file(name)}
        self.unused_patterns -= matched
        return bool(matched)

    def is_cargos(self, path: Path) -> bool:
        """Return whether cargo reads it. It checks each file of a vendored crate."""
        if ".cargo" in path.parts and _FOR_CARGO.fullmatch(os.path.relpath(path, self.home)):
            return True
        return path.name == _CHECKSUMS or path in self._checksummed_in(path.parent)

    def is_placeholder(self, folder: Path) -> bool:
        """Return whether a folder has nothing in it that a run could miss."""
        return all(_PLACEHOLDER.fullmatch(path.name) for path in self.nearby(folder))

    def nearby(self, folder: Path) -> Iterator[Path]:
        """Yield some of what lies in a folder, nearest first. Hidden folders are not entered."""

        def breadth_first() -> Iterator[Path]:
            folders = [folder]
            for each in folders:
                with suppress(OSError):
                    for path in (each / name for name in self.children(each)):
                        yield path
                        if path.name[0] != "." and path.is_dir() and not path.is_symlink():
                            folders.append(path)

        return itertools.islice(breadth_first(), _MOST_LOOKED_AT)

    def _children(self, folder: Path) -> list[str]:
        """Return a folder's names, but for git's own, our results, our cache and our output."""
        names = set(os.listdir(folder)) - {".git", OURS}
        if _is_results(folder):
            names -= _WRITTEN_IN_RESULTS
        return sorted(name for name in names if not self._is_ours(os.path.join(folder, name)))

    def _is_ours(self, path: str) -> bool:
        with suppress(OSError):
            about = os.lstat(path)
            if (about.st_dev, about.st_ino) in self._our_files:
                return True
            if os.path.isdir(path) and not os.path.islink(path):
                names = os.listdir(path)
                if _RESULTS_FILE in names and paths.SHARED_MARK not in names:
                    return _is_results(Path(path))
                # It may exist only to hold ours.
                return len(names) == 1 and self._is_ours(os.path.join(path, names[0]))
        return False

    @cached_property
    def _our_files(self) -> set[tuple[int, int]]:
        """Return the device and inode of our caches, and of the files that take our output."""
        found = set()
        for route in (paths.cache(), paths.cache("proofs").parent):
            with suppress(OSError):
                found.add(route.stat())
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                found.add(os.fstat(stream.fileno()))
        return {(about.st_dev, about.st_ino) for about in found}

    def _out_of_reach(self, route: Route, is_folder: bool, is_swept: bool) -> Why | None:
        if is_in(route.path, self._own) and (
            route.real == route.path or is_in(route.real, self._own)
        ):
            return None
        if not is_in(route.path, [self.near, *self._own] if self._is_bare else [self.home]):
            return Why.OUTSIDE
        is_linked = route.real != route.path
        if not is_linked and is_in(route.path, [self.home]):  # above a job's own folder
            if is_folder and (not is_swept or is_in(self._own[0], [route.path])):
                return None
            held = (
                [each.name for each in self.nearby(route.real)] if is_folder else [route.real.name]
            )
            return None if not held or any(map(_is_code, held)) else Why.OUTSIDE
        project = [self.near]
        if is_linked and (top := self._checkout_of(self.home)):
            project.append(top)
        if is_folder and is_linked:
            names = (each.name for each in self.nearby(route.real))
            is_code = not self.home.is_relative_to(route.real) and any(map(_is_source, names))
        else:
            is_code = is_folder or _is_source(route.real.name)
        if is_code and is_in(route.real, project):
            return None
        return Why.LINK if is_linked else Why.OUTSIDE

    def _privacy(self, path: Path, has_a_mode: bool, is_swept: bool) -> Why | None:
        inherited = self._folder_privacy(path.parent)
        if inherited is Why.HIDDEN or (path.name.startswith(".") and path != self.home):
            return Why.HIDDEN
        if not has_a_mode or (not inherited and path.stat().st_mode & _OTHERS_MAY_READ):
            return None
        if not self._modes_tell:
            return None
        if _is_code(path.name):
            return None
        # A script that nothing names or can run may be there only to set passwords.
        is_used = not is_swept or path.stat().st_mode & stat.S_IXUSR
        return None if is_used and _is_script(path) else Why.OWNER_ONLY

    def _privacy_of_folder(self, folder: Path) -> Why | None:
        """The folders that hold the reproducer's own do not count."""
        if is_in(self.home, [folder]):
            return None
        inherited = self._folder_privacy(folder.parent)
        if inherited is Why.HIDDEN or folder.name.startswith("."):
            return Why.HIDDEN
        return inherited or (None if folder.stat().st_mode & _OTHERS_MAY_READ else Why.OWNER_ONLY)

    @cached_property
    def _modes_tell(self) -> bool:
        """Return whether the user shares any file here. Under `umask 077` they share none."""
        files = (path for path in self.nearby(self.home) if path.is_file())
        return any(path.stat().st_mode & _OTHERS_MAY_READ for path in files)

    def _find_checkout(self, folder: Path) -> Path | None:
        if os.path.lexists(folder / ".git"):
            return folder
        return None if folder == folder.parent else self._checkout_of(folder.parent)

    def _git_folder(self, path: Path) -> Path | None:
        """Return the folder in which to ask git about a path: ours, or a submodule's."""
        top = self._checkout_of(path.parent)
        is_around_us = top and is_in(self.home, [top]) and is_in(path, [self.home])
        return self.home if is_around_us else top

    def _is_ignored(self, path: Path) -> bool:
        folder = self._git_folder(path)
        if folder is None:
            return False
        ignored = self._ignored_in(folder)
        if ignored is None:
            return any(
                self._is_in_gitignore(path, each)
                for each in path.parents
                if each.is_relative_to(folder)
            )
        if ignored and not ignored.isdisjoint([path, *path.parents]):
            return True
        return folder != self.home and folder.is_relative_to(self.home) and self._is_ignored(folder)

    def _is_tracked(self, path: Path) -> bool:
        folder = self._git_folder(path)
        return folder is not None and path in self._tracked_in(folder)

    def _is_in_gitignore(self, path: Path, folder: Path) -> bool:
        name = f"{path.relative_to(folder)}{'/' if path.is_dir() else ''}"
        return _spec_in(folder / ".gitignore").match_file(name)

    def _ask_ignored(self, folder: Path) -> set[Path] | None:
        try:
            # A folder that is itself ignored, such as a download, is no part of the checkout.
            if not os.path.lexists(folder / ".git"):
                asked = git(folder.parent, "check-ignore", "--", f"./{folder.name}", check=False)
                if asked.stdout:
                    return set()
            options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
            listed = git(folder, "ls-files", *options).stdout.split("\0")
        except GitError as error:
            self.warnings.append(f"git cannot say what it ignores, so .gitignore decides: {error}")
            return None
        ignored = {folder / name for name in listed}
        # Git also lists a folder that merely holds nothing but ignored files, and then these too.
        return ignored - {path.parent for path in ignored} - {folder}

    def _ask_tracked(self, folder: Path) -> set[Path]:
        try:
            return _with_folders(folder, git(folder, "ls-files", "-z").stdout.split("\0"))
        except GitError:
            return set()

    def _read_checksums(self, folder: Path) -> set[Path]:
        """Return the files of the vendored crate that a folder lies in, if any."""
        if not (folder / _CHECKSUMS).is_file():
            return self._checksummed_in(folder.parent) if self.home in folder.parents else set()
        try:
            return _with_folders(folder, json.loads((folder / _CHECKSUMS).read_bytes())["files"])
        except (ValueError, LookupError, TypeError):
            return set()


def _is_source(name: str) -> bool:
    return bool(known_suffix(name) or HEADER.fullmatch(name))


def _is_code(name: str) -> bool:
    return bool(_is_source(name) or BUILD_FILE.fullmatch(name) or name.endswith((".rs", ".cu")))


def _is_script(path: Path) -> bool:
    with suppress(OSError):
        return read_head(path, 2) == b"#!" or path.suffix in SHELL_SUFFIXES
    return False


def _spec_of(pattern: str) -> GitIgnoreSpec:
    text = re.sub(r"^(\./)+", "/", pattern.strip())
    if not text.strip("/.") or not is_inside(text.lstrip("/")):
        raise UsageError(f"cannot exclude {pattern!r}: name something inside the folder")
    try:
        return GitIgnoreSpec.from_lines([re.sub(r"^[#!]", r"\\\g<0>", text.rstrip("/"))])
    except (ValueError, re.error):
        raise UsageError(f"cannot exclude {pattern!r}: it is not a usable pattern") from None


@cache
def _spec_in(file: Path) -> GitIgnoreSpec:
    with suppress(OSError, ValueError, re.error):
        return GitIgnoreSpec.from_lines(decode(file.read_bytes()).splitlines())
    return GitIgnoreSpec([])


def _with_folders(folder: Path, names: Iterable[str]) -> set[Path]:
    return {folder / each for name in names for each in (Path(name), *Path(name).parents)}


def _is_results(folder: Path) -> bool:
    file = folder / _RESULTS_FILE
    return file.is_file() and bool(_START_OF_RESULTS.match(read_head(file, 100)))
