"""Finds the commit at which a cell's verdict changes.

Each commit's verdict is a cell of the results folder. So a search that was interrupted simply
starts again, and passes quickly over the commits that it has judged.
"""

import os
import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matrix.core import paths
from matrix.core.errors import BrokenError, MatrixError, UsageError
from matrix.core.git import git, tree_files
from matrix.core.model.answers import BisectAnswer, premises_of
from matrix.core.model.build import FromSource
from matrix.core.model.cell import Cell
from matrix.core.model.digest import digest
from matrix.core.model.reproducer import Expectation
from matrix.core.model.result import Result
from matrix.core.paths import cache_lock
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import plural
from matrix.core.time_to_go import to_go
from matrix.inputs.builds import release_in, source_build, with_content
from matrix.inputs.comparing import check_references_are_named, reference_cell
from matrix.lab.lab import Lab
from matrix.lab.trials import RUNS_OF_A_COMMIT, RUNS_TO_MEASURE, runs_to_trust
from matrix.results.rates import failure_rate
from matrix.results.releases import has_run

_SHORT = 10
_NETWORK = ("https", "http", "ssh", "git")


def bisect(
    lab: Lab, cell: Cell, source: Path, good: str, bad: str, configure: Sequence[str] = ()
) -> BisectAnswer:
    """Return the commit that broke the cell, or the one that fixed it. Its own build is unused."""
    good, bad = ends_of(source, good, bad)
    with cache_lock(_copy_of(source).name):
        return lab.store(_Bisection(lab, cell, Checkout(source), tuple(configure)).run(good, bad))


def cell_to_bisect(cells: Sequence[Cell]) -> Cell:
    check_references_are_named(cells, "bisect runs one build at a time")
    others = [c for c in cells if not c.options.comparing.reference or reference_cell(c).id != c.id]
    cell, *more = others or cells
    if more:
        raise UsageError(
            f"bisect takes one cell, and this selects {len(more) + 1};"
            " narrow it with --env, -n, --set"
        )
    return cell


def ends_of(source: Path, good: str, bad: str) -> tuple[str, str]:
    ends = _commit_named(source, good), _commit_named(source, bad)
    if ends[0] == ends[1]:
        raise UsageError("--good and --bad are the same commit")
    return ends


def _commit_named(source: Path, revision: str) -> str:
    if git(source, "rev-parse", "--show-cdup", check=False).stdout != "\n":
        raise UsageError(f"{source} is not the top of a git checkout")
    wanted = ["--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
    commit = git(source, "rev-parse", *wanted, check=False).stdout.strip()
    if not commit:
        raise UsageError(f"{source} has no commit {revision!r}")
    return commit


def _copy_of(source: Path) -> Path:
    """Return the copy's path. It never changes, so that a commit's cached build is found again."""
    return paths.cache("checkouts", digest(str(source.resolve())))


class Checkout:
    """Our own clone of the user's repository, which we may switch and clean."""

    def __init__(self, source: Path) -> None:
        """Clone the source anew. That is quick, since the clone borrows its objects."""
        self._source, self.folder = source.resolve(), _copy_of(source)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        words = ["--quiet", "--shared", "--no-checkout", "--config", "core.autocrlf=false"]
        words += [str(self._source), str(self.folder)]
        git(self.folder.parent, "clone", *words, protocols=("file",))

    def merge_base(self, one: str, other: str) -> str:
        base = git(self.folder, "merge-base", one, other, check=False).stdout.strip()
        if not base:
            raise UsageError(
                "--good and --bad have no common ancestor; if the clone is shallow, run"
                " `git fetch --unshallow`"
            )
        return base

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

    def export(self, commit: str) -> Path:
        """Copy the commit's files to a folder of their own, and return it.

        The commit's cell names this folder, so it can be bundled or run again after the search.
        """
        self.switch_to(commit)
        folder = self.folder.with_name(f"{self.folder.name}-{commit}")
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.folder, folder, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        return folder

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


class _Bisection:
    def __init__(
        self, lab: Lab, cell: Cell, checkout: Checkout, configure: tuple[str, ...]
    ) -> None:
        self._lab, self._checkout, self._configure = lab, checkout, configure
        self._cell = replace(cell, expectation=Expectation(), expected_tests={})
        self._judged: dict[str, Result] = {}
        self._seconds = 0.0  # of the latest commit. Ever nearer commits compile ever faster

    def run(self, good: str, bad: str) -> BisectAnswer:
        base = self._checkout.merge_base(good, bad)
        self._failing = self._judge(bad, max(self._cell.repeat, RUNS_TO_MEASURE))
        if not has_run(self._failing) or self._failing.verdict is Verdict.PASS:
            raise _unusable_end("--bad", self._failing, "; if it is a race, raise --repeat")
        least = max(self._cell.repeat, RUNS_OF_A_COMMIT)
        self._runs = runs_to_trust(failure_rate(self._failing), least)
        if self._fails(good) is not False:
            raise _unusable_end("--good", self._judged[good])
        commits, fixes = self._from_the_base(base, good, bad)
        return BisectAnswer(
            repro=self._failing.repro,
            cells=premises_of(self._judged.values()),
            commit=commits[0] if len(commits) == 1 else None,
            candidates={commit: self._checkout.subject(commit) for commit in commits},
            family=self._failing.build.family,
            fixes=fixes,
            good=good,
            bad=bad,
            runs=self._runs,
        )

    def _from_the_base(self, base: str, good: str, bad: str) -> tuple[list[str], bool]:
        """Return the commits at which the verdict may change, and whether that is a fix.

        Releases are tagged on branches, so neither end need descend from the other. If their merge
        base passes, the bug came in on the way to `bad`. If it fails, the fix is towards `good`.
        """
        base_fails = self._fails(base)
        if base_fails is not None:
            return self._bisect(base, good if base_fails else bad, base_fails), base_fails
        # The way that has commits of both kinds is the one with the change.
        candidates = [base]
        for new, fixes in ((bad, False), (good, True)):
            before = set(self._judged)
            commits = self._bisect(base, new, fixes)
            if any(self._fails(commit) is fixes for commit in self._judged.keys() - before):
                return commits, fixes
            candidates += commits
        return candidates, False

    def _bisect(self, old: str, new: str, old_fails: bool) -> list[str]:
        said = self._checkout.start(old, new)
        while not (commits := _conclusion(said)):
            left = _commits_to_judge(said)
            more = f"{plural(left, 'more commit')} to judge, {to_go(left * self._seconds)}"
            self._lab.observer.note(f"Roughly {more}.")
            commit = self._checkout.next_commit
            fails = self._fails(commit)
            if fails is None:
                result = self._judged[commit]
                gave = f"{commit[:_SHORT]}, which gave `{result.verdict}`"
                self._lab.observer.note(f"Skipping {gave}: {_why(result)}")
            term = {old_fails: "old", not old_fails: "new", None: "skip"}[fails]
            said = self._checkout.mark(term, commit)
        return commits

    def _fails(self, commit: str) -> bool | None:
        """Return None if the commit cannot be judged, or fails in another way."""
        result = self._judged.get(commit) or self._judge(commit, self._runs)
        if not has_run(result):
            return None
        if result.verdict is Verdict.PASS:
            return False
        wanted = {run.signature for run in self._failing.runs if run.signature}
        found = {run.signature for run in result.runs if run.signature}
        return any(one.may_be(other) for one in found for other in wanted) or None

    def _judge(self, commit: str, runs: int) -> Result:
        began, checkout = time.monotonic(), self._checkout
        folder = checkout.export(commit)
        release = release_in(folder)
        if not release:
            raise UsageError(f"commit {commit[:_SHORT]} is not a source tree of Open MPI or MPICH")
        source = FromSource("folder", str(folder), configure=self._configure)
        build = with_content(source_build(commit[:_SHORT], *release, source))
        self._lab.observer.note(f"{commit[:_SHORT]} {checkout.subject(commit)}")
        (self._judged[commit],) = self._lab.resume([replace(self._cell, build=build, repeat=runs)])
        self._seconds = time.monotonic() - began
        return self._judged[commit]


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
