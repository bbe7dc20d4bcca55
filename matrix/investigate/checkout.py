"""Keeps a copy of the user's git checkout for `git bisect` to run in. Theirs is only read."""

import os
import shutil
import time
from pathlib import Path

from matrix.core import paths
from matrix.core.errors import UsageError
from matrix.core.git import git, tree_files
from matrix.core.model.digest import digest

_NETWORK = ("https", "http", "ssh", "git")


def commit_named(source: Path, revision: str) -> str:
    if git(source, "rev-parse", "--show-cdup", check=False).stdout != "\n":
        raise UsageError(f"{source} is not the top of a git checkout")
    wanted = ["--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
    commit = git(source, "rev-parse", *wanted, check=False).stdout.strip()
    if not commit:
        raise UsageError(f"{source} has no commit {revision!r}")
    return commit


def copy_of(source: Path) -> Path:
    """Return the copy's path. It never changes, so that a commit's cached build is found again."""
    return paths.cache("checkouts", digest(str(source.resolve())))


class Checkout:
    """A checkout is our own clone of the user's repository, which we may switch and clean."""

    def __init__(self, source: Path) -> None:
        """Clone the source anew. That is quick, since the clone borrows its objects."""
        self._source, self.folder = source.resolve(), copy_of(source)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        words = ["--quiet", "--shared", "--no-checkout", "--config", "core.autocrlf=false"]
        words += [str(self._source), str(self.folder)]
        git(self.folder.parent, "clone", *words, protocols=("file",))

    def is_ancestor(self, older: str, newer: str) -> bool:
        asked = git(self.folder, "merge-base", "--is-ancestor", older, newer, check=False)
        return asked.returncode == 0

    def subject(self, commit: str) -> str:
        return git(self.folder, "log", "-1", "--format=%s", commit).stdout.strip()

    def switch_to(self, commit: str) -> None:
        git(self.folder, "checkout", "--quiet", "--force", "--detach", commit)
        git(self.folder, "clean", "-ffdxq")
        self._update_submodules(self.folder, self._source)
        # git writes files in any order. With equal times, make keeps committed generated files.
        now = time.time()
        for name in tree_files(self.folder):
            os.utime(self.folder / name, (now, now), follow_symlinks=False)

    def start(self, old: str, new: str) -> str:
        """Start the search, and return what git said."""
        terms = ["--no-checkout", "--term-old=old", "--term-new=new"]
        return git(self.folder, "bisect", "start", *terms, new, old, "--").stdout

    def mark(self, term: str, commit: str) -> str:
        """Mark a commit as `old`, `new` or `skip`, and return what git said."""
        done = git(self.folder, "bisect", term, commit, check=False)
        return done.stdout + done.stderr

    @property
    def next_commit(self) -> str:
        return git(self.folder, "rev-parse", "BISECT_HEAD").stdout.strip()

    def _update_submodules(self, copy: Path, source: Path) -> None:
        """Check out the submodules, from the user's own clones of them where those exist."""
        listing = ["config", "--file", ".gitmodules", "--null", "--get-regexp", r"\.path$"]
        for entry in filter(None, git(copy, *listing, check=False).stdout.split("\0")):
            key, _, path = entry.partition("\n")
            is_cloned = (source / path / ".git").exists()
            if is_cloned:
                git(copy, "config", f"{key.removesuffix('.path')}.url", str(source / path))
            update = ["submodule", "update", "--init", "--force", "--checkout", "--", path]
            git(copy, *update, protocols=("file",) if is_cloned else _NETWORK)
            self._update_submodules(copy / path, source / path)
