"""Finds the commit at which a cell's verdict changes."""

import os
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from matrix.core import paths
from matrix.core.errors import BrokenError, MatrixError, UsageError
from matrix.core.git import git, tree_files
from matrix.core.model.build import FromSource
from matrix.core.model.cell import Cell
from matrix.core.model.digest import digest
from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import plural
from matrix.core.time_to_go import to_go
from matrix.inputs.builds import release_in, source_build, with_content
from matrix.lab.lab import Lab
from matrix.results.rates import failure_rate, runs_to_be_sure
from matrix.results.releases import has_run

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


SHORT = 10
_RUNS_AT_THE_BAD_END = 5
_LEAST_RUNS = 2
_MOST_RUNS = 50


@dataclass(frozen=True)
class Answer:
    """An answer names the commit that broke a cell, or the one that fixed it."""

    commits: list[str]  # several, if skipped commits leave more than one candidate
    fixes: bool
    runs: int  # how often each commit ran


def judge_commit(
    checkout: Checkout, template: Cell, configure: tuple[str, ...], lab: Lab
) -> Callable[[str, int], Result]:
    """Return a function that builds a commit, and runs the cell on it so many times."""

    def judge(commit: str, runs: int) -> Result:
        checkout.switch_to(commit)
        release = release_in(checkout.folder)
        if not release:
            raise UsageError(f"commit {commit[:SHORT]} is not a source tree of Open MPI or MPICH")
        source = FromSource("folder", str(checkout.folder), configure=configure)
        build = with_content(source_build(commit[:SHORT], *release, source))
        cell = replace(template, build=build, repeat=runs)
        lab.observer.note(f"{commit[:SHORT]} {checkout.subject(commit)}")
        return lab.resume([cell])[0]

    return judge


def search(
    checkout: Checkout,
    good: str,
    bad: str,
    judge: Callable[[str, int], Result],
    least_runs: int,
    say: Callable[[str], None],
) -> Answer:
    """Check both ends, and then let `git bisect` choose the commits to judge."""
    failing = judge(bad, max(least_runs, _RUNS_AT_THE_BAD_END))
    if not has_run(failing) or failing.verdict is Verdict.PASS:
        raise _unusable_end("--bad", failing, "; if it is a race, raise --repeat")
    runs = runs_to_be_sure(failure_rate(failing), max(least_runs, _LEAST_RUNS), _MOST_RUNS)
    began = time.monotonic()
    passing = judge(good, runs)
    seconds = time.monotonic() - began
    if passing.verdict is not Verdict.PASS or not has_run(passing):
        raise _unusable_end("--good", passing)

    fixes = checkout.is_ancestor(bad, good)
    if fixes:
        terms = {failing.verdict: "old", passing.verdict: "new"}
        said = checkout.start(old=bad, new=good)
    else:
        terms = {passing.verdict: "old", failing.verdict: "new"}
        said = checkout.start(old=good, new=bad)
    while True:
        if commits := _conclusion(said):
            return Answer(commits, fixes, runs)
        # Ever nearer commits compile ever faster, so the latest one is the best guide.
        left = _commits_to_judge(said)
        say(f"Roughly {plural(left, 'more commit')} to judge, {to_go(left * seconds)}.")
        commit, began = checkout.next_commit, time.monotonic()
        result = judge(commit, runs)
        seconds = time.monotonic() - began
        term = terms.get(result.verdict, "skip") if has_run(result) else "skip"
        if term == "skip":
            say(f"Skipping {commit[:SHORT]}, which gave `{result.verdict}`: {_why(result)}")
        said = checkout.mark(term, commit)


def _commits_to_judge(said: str) -> int:
    """git counts the steps after the next one, and gives no count for a merge base."""
    found = re.search(r"roughly (\d+) step", said)
    return int(found[1]) + 1 if found else 1


def _why(result: Result) -> str:
    return "; ".join(result.warnings) if result.lacks_its_comparison else result.reason


def _unusable_end(flag: str, result: Result, advice: str = "") -> MatrixError:
    said = f"the commit of {flag} gives `{result.rate}`"
    said += f": {_why(result)}" if _why(result) else advice
    if result.verdict.is_judged:
        return UsageError(said)
    return BrokenError(said)


def _conclusion(said: str) -> list[str]:
    """Return the commits that git has settled on, or none while its search goes on."""
    if first := re.search(r"^(\w+) is the first '?new'? commit", said, re.MULTILINE):
        return [first[1]]
    if "could be any of" in said:
        return re.findall(r"^[0-9a-f]{40,64}$", said, re.MULTILINE)
    if "Bisecting: " not in said:
        raise UsageError(f"git bisect cannot go on: {said.strip()}")
    return []
