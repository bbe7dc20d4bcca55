"""The one git, the one decoder and the one glob matcher."""

import subprocess

import pytest

from matrix.core.git import GitError
from matrix.core.git import git as guarded_git
from matrix.core.globs import matches, selects
from matrix.inputs.files import decode
from matrix.investigate.bisect import Checkout
from matrix.runner.nodes.cluster import WorkingFolder
from tests.command import HELLO
from tests.repository import git
from tests.unit.test_keep import ShellCluster


@pytest.fixture
def marker(here):
    """A program that leaves the file `ran` beside itself."""
    (here / "marker").write_text(f"#!/bin/sh\ntouch '{here}/ran'\nexit 1\n")
    (here / "marker").chmod(0o755)
    return str(here / "marker")


@pytest.fixture
def tree(here):
    tree = here / "tree"
    (tree / "ompi").mkdir(parents=True)
    (tree / "ompi/a.c").write_text("one\n")
    (tree / "VERSION").write_text("major=5\nminor=0\nrelease=1\n")
    (tree / "configure").write_text("")
    (tree / ".gitattributes").write_text("*.c filter=own diff=own\n")
    git(tree, "init", "-q")
    git(tree, "add", ".")
    git(tree, "commit", "-qm", "first")
    return tree


def test_listing_a_source_tree_does_not_run_its_monitor(command, here, tree, marker):
    git(tree, "config", "core.fsmonitor", marker)
    command("list", "cells", HELLO, "--mpi", "mine=./tree")
    assert not (here / "ran").exists()


@pytest.mark.parametrize("key", ["filter.own.clean", "diff.own.textconv", "diff.external"])
def test_a_checkouts_drivers_do_not_run(here, tree, marker, key):
    git(tree, "config", key, marker)
    (tree / "ompi/a.c").write_text("two\n")
    guarded_git(tree, "diff", check=False)
    assert not (here / "ran").exists()
    subprocess.run(["git", "-C", tree, "diff"], capture_output=True)
    assert (here / "ran").exists()


def test_a_driver_that_cannot_be_turned_off_is_refused(tree, marker):
    git(tree, "config", "filter.a=b.clean", marker)
    with pytest.raises(GitError, match="cannot be turned off"):
        guarded_git(tree, "status")


def test_a_partial_clone_fetches_nothing(here, tree, marker):
    git(tree, "config", "remote.origin.url", str(tree))
    git(tree, "config", "remote.origin.promisor", "true")
    git(tree, "config", "remote.origin.uploadpack", marker)
    guarded_git(tree, "rev-parse", "--verify", "1" * 40 + "^{commit}", check=False)
    assert not (here / "ran").exists()


def test_attributes_cannot_choose_one_of_the_users_filters(here, tree, marker, monkeypatch):
    (here / "config").write_text(f'[filter "own"]\nsmudge = {marker}\nrequired = true\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(here / "config"))
    checkout = Checkout(tree)
    checkout.switch_to("HEAD")
    assert (checkout.folder / "ompi/a.c").read_text() == "one\n"
    assert not (here / "ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["", "a+b-c\n", "echo é\r\n", "/* “señor” charset=koi8-r */\n"])
def test_text_is_read_as_it_was_saved(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_utf8_is_never_taken_for_anything_else():
    assert decode('\x1b echo "→✓✗☃ ±§"'.encode()) == '\x1b echo "→✓✗☃ ±§"'


def test_any_bytes_are_some_text():
    assert len(decode(bytes(range(256)))) == 256


def test_a_folder_is_selected_but_does_not_match_its_files():
    assert selects("out", "out/a.xml")
    assert not matches("out", "out/a.xml")


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("a b.xml", ["a b.xml"]),
        ("*.xml", ["a b.xml", "link.xml"]),
        ("**/*.xml", ["a b.xml", "link.xml", "out/deep/c.xml"]),
        ("linked/**/*.xml", ["linked/deep/c.xml"]),
        ("l*/*/c.xml", ["linked/deep/c.xml"]),
        ("out", []),
        ("missing/*.xml", []),
    ],
)
def test_junit_files_are_found_as_a_shell_would_find_them(here, glob, names):
    folder, cluster = here / "working", ShellCluster(here)
    (folder / "out/deep").mkdir(parents=True)
    for name in ("a b.xml", ".hidden.xml", "out/deep/c.xml"):
        (folder / name).write_text("text")
    (folder / "link.xml").symlink_to("a b.xml")
    (folder / "linked").symlink_to("out")
    files, copies = WorkingFolder(cluster, folder), cluster.new_folder("copies")
    assert files.matching(glob) == names
    assert files.fetch(names, copies, follow_links=True) == ""
    assert [(copies / name).read_text() for name in names] == ["text"] * len(names)
