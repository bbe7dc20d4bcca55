"""Real git, with a fake in place of the build."""

import subprocess

import pytest

from matrix.core.errors import UsageError
from matrix.investigate.bisect import Checkout, commit_named, search
from tests.builders import a_result
from tests.repository import commit, git


@pytest.fixture
def bisect(here, monkeypatch):
    monkeypatch.setenv("MPI_MATRIX_CACHE", str(here / "cache"))
    source = here / "my mpi"
    source.mkdir()
    git(source, "init")

    def run(history, good, bad, say=lambda text: None):
        """Return the answer, and the positions in the history of its commits."""
        commits = [commit(source, f"c{n}", verdict=v) for n, v in enumerate(history.split())]
        (source / "verdict").write_text("an edit")
        checkout = Checkout(source)

        def judge(name, runs):
            checkout.switch_to(name)
            return a_result((checkout.folder / "verdict").read_text())

        answer = search(checkout, commits[good], commits[bad], judge, 1, say)
        assert git(source, "status", "--short", "--branch").splitlines()[1:] == [" M verdict"]
        assert git(source, "rev-parse", "HEAD") == commits[-1]
        return answer, sorted(map(commits.index, answer.commits))

    return run


def test_it_finds_the_first_bad_commit_past_one_that_does_not_build(bisect):
    answer, found = bisect("pass pass pass broken pass crash crash crash", 0, -1)
    assert (found, answer.fixes) == ([5], False)


def test_it_finds_the_fixing_commit(bisect):
    answer, found = bisect("hang hang pass pass pass", -1, 0)
    assert (found, answer.fixes) == ([2], True)


def test_it_says_how_many_commits_are_left(bisect):
    said = []
    bisect("pass pass pass pass pass crash crash crash crash", 0, -1, said.append)
    assert [line.partition(" to judge, about ")[0] for line in said] == [
        "Roughly 3 more commits",
        "Roughly 2 more commits",
        "Roughly 1 more commit",
    ]


def test_neighbours_need_no_search(bisect):
    assert bisect("pass crash", 0, 1)[1] == [1]


def test_it_does_not_choose_among_commits_that_it_could_not_judge(bisect):
    assert bisect("pass pass broken hang crash crash", 0, -1)[1] == [2, 3, 4]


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
        checkout.switch_to(name)
        assert (checkout.folder / "inner/file").read_text() == content


def test_a_revision_that_is_not_there_is_named(here):
    with pytest.raises(UsageError, match="not the top of a git checkout"):
        commit_named(here, "HEAD")
    git(here, "init")
    with pytest.raises(UsageError, match="has no commit '--all'"):
        commit_named(here, "--all")


def test_no_file_of_a_commit_is_newer_than_another(here, monkeypatch):
    monkeypatch.setenv("MPI_MATRIX_CACHE", str(here / "cache"))
    source = here / "mpi"
    source.mkdir()
    git(source, "init")
    commits = [commit(source, "one", made="1", recipe="1"), commit(source, "two", recipe="2")]
    checkout = Checkout(source)
    for each in commits:
        checkout.switch_to(each)
    assert len({(checkout.folder / name).stat().st_mtime_ns for name in ("made", "recipe")}) == 1
