"""Real git, with a fake in place of the build."""

import subprocess
from collections import Counter
from pathlib import Path

import pytest

from matrix.core.errors import UsageError
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.inputs.builds import with_content
from matrix.investigate.bisect import Checkout, ends_of
from matrix.investigate.bisect import bisect as search
from tests.builders import a_cell
from tests.repository import commit, git
from tests.scripted import PASSED, ScriptedLab

GIVES = {
    "pass": PASSED,
    "crash": Diagnosis(Cause.SIGNAL, signal="SIGSEGV"),
    "abort": Diagnosis(Cause.SIGNAL, signal="SIGABRT"),
    "hang": Diagnosis(Cause.TIMEOUT, timeout=1),
    "broken": Diagnosis(Cause.SETUP, "the MPI does not build"),
}


class History:
    """A source tree whose file `verdict` says what each commit gives."""

    def __init__(self, here):
        self.source, self.commits, self.turns = here / "my mpi", [], Counter()
        (self.source / "maint").mkdir(parents=True)
        (self.source / "maint/version.m4").write_text("m4_define([MPICH_VERSION_m4],[4.2.0])\n")
        git(self.source, "init")
        self.lab = ScriptedLab(here / "results", self._run)

    def _run(self, cell):
        verdicts = Path(cell.build.origin.location, "verdict").read_text().split(",")
        self.turns[cell.id] += 1
        return GIVES[verdicts[(self.turns[cell.id] - 1) % len(verdicts)]]

    def add(self, verdicts, after=None):
        if after is not None:
            git(self.source, "checkout", "--detach", self.commits[after])
        for verdict in verdicts.split():
            subject = f"c{len(self.commits)}"
            self.commits.append(commit(self.source, subject, verdict=verdict, subject_file=subject))

    def __call__(self, verdicts, good, bad):
        """Return the answer, and the positions in the history of its commits."""
        self.add(verdicts)
        (self.source / "verdict").write_text("an edit")
        answer = search(self.lab, a_cell(), self.source, self.commits[good], self.commits[bad])
        assert git(self.source, "status", "--short").splitlines() == [" M verdict"]
        assert git(self.source, "rev-parse", "HEAD") == self.commits[-1]
        assert self.lab.folder.answers == [answer]
        return answer, sorted(map(self.commits.index, answer.candidates))


@pytest.fixture
def bisect(here):
    return History(here)


@pytest.mark.parametrize(
    ("trunk", "old_branch", "found", "fixes"),
    [
        ("crash crash crash pass pass", "crash crash crash", [3], True),
        ("pass pass pass pass pass", "pass crash crash", [6], False),
        ("pass broken crash pass pass", "crash crash crash", [3], True),
        ("pass broken pass pass pass", "pass pass crash", [7], False),
        ("pass broken pass pass pass", "crash crash crash", [1, 2, 5], False),
    ],
)
def test_the_ends_may_be_on_different_branches(bisect, trunk, old_branch, found, fixes):
    bisect.add(trunk)
    bisect.add(old_branch, after=1)
    answer, positions = bisect("", good=4, bad=7)
    assert (positions, answer.fixes) == (found, fixes)
    assert answer.commit == (bisect.commits[found[0]] if len(found) == 1 else None)


def test_a_flaky_failure_is_not_taken_for_a_pass(bisect):
    rare = "pass,pass,pass,crash,pass"
    answer, found = bisect(f"pass pass {rare} {rare} {rare} {rare}", 0, -1)
    assert (found, answer.runs) == ([2], 21)


def test_a_second_search_runs_nothing(bisect):
    first, _ = bisect("pass pass crash crash", 0, -1)
    bisect.lab.ran.clear()
    assert (bisect("", 0, -1)[0], bisect.lab.ran) == (first, [])


def test_each_cell_keeps_the_source_of_its_commit(bisect):
    bisect("pass pass crash crash", 0, -1)
    builds = [result.build for result in bisect.lab.folder.results.values()]
    assert len(builds) > 2 and [with_content(build) for build in builds] == builds


def test_it_finds_the_first_bad_commit_past_one_that_does_not_build(bisect):
    answer, found = bisect("pass pass pass broken pass crash crash crash", 0, -1)
    assert (found, answer.fixes) == ([5], False)


def test_it_finds_the_fixing_commit(bisect):
    answer, found = bisect("hang hang pass pass pass", -1, 0)
    assert (found, answer.fixes) == ([2], True)


def test_it_says_how_many_commits_are_left(bisect):
    bisect("pass pass pass pass pass crash crash crash crash", 0, -1)
    said = [line for line in bisect.lab.observer.notes if line.startswith("Roughly")]
    assert [line.partition(" to judge, about ")[0] for line in said] == [
        "Roughly 3 more commits",
        "Roughly 2 more commits",
        "Roughly 1 more commit",
    ]


def test_neighbours_need_no_search(bisect):
    assert bisect("pass crash", 0, 1)[1] == [1]


def test_it_does_not_choose_among_commits_that_it_could_not_judge(bisect):
    assert bisect("pass pass broken hang abort crash crash", 0, -1)[1] == [2, 3, 4, 5]


@pytest.mark.parametrize(("history", "end"), [("pass pass", "--bad"), ("crash crash", "--good")])
def test_both_ends_are_checked_first(bisect, history, end):
    with pytest.raises(UsageError, match=f"the commit of {end} gives"):
        bisect(history, 0, 1)


def test_submodules_follow_the_commit_and_come_from_the_users_clone(here, monkeypatch):
    monkeypatch.setenv("MPI_MATRIX_CACHE", str(here / "cache"))
    for name in ("inner", "outer"):
        git(here, "init", name)
    commit(here / "inner", "one", file="one")
    outer = here / "outer"
    git(outer, "-c", "protocol.file.allow=always", "submodule", "add", "../inner")
    first = commit(outer, "first")
    commit(outer / "inner", "two", file="two")
    second = commit(outer, "second")
    subprocess.run(["rm", "-rf", here / "inner"], check=True)
    checkout = Checkout(outer)
    for name, content in [(second, "two"), (first, "one")]:
        assert (checkout.export(name) / "inner/file").read_text() == content


def test_a_revision_that_is_not_there_is_named(here):
    with pytest.raises(UsageError, match="not the top of a git checkout"):
        ends_of(here, "HEAD", "HEAD")
    git(here, "init")
    with pytest.raises(UsageError, match="has no commit '--all'"):
        ends_of(here, "--all", "HEAD")


def test_no_file_of_a_commit_is_newer_than_another(here, monkeypatch):
    monkeypatch.setenv("MPI_MATRIX_CACHE", str(here / "cache"))
    source = here / "mpi"
    source.mkdir()
    git(source, "init")
    commits = [commit(source, "one", made="1", recipe="1"), commit(source, "two", recipe="2")]
    checkout = Checkout(source)
    *_, folder = map(checkout.export, commits)
    assert len({(folder / name).stat().st_mtime_ns for name in ("made", "recipe")}) == 1
