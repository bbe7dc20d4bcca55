import shutil

import pytest

from matrix.core.errors import UsageError
from matrix.inputs.reproducers import load_reproducers, locate
from tests.command import PROGRAMS


@pytest.fixture
def suite(here):
    return shutil.copytree(PROGRAMS / "suite", here / "the suite \u00e9")


def listed(suite, name="talk/testlist"):
    return load_reproducers(locate(name, suite))


def test_each_line_is_a_reproducer(suite):
    first, second, third, *_, stray = found = listed(suite, "testlist")
    assert [each.name for each in found[:2]] == ["talk.says", "talk.says-2"]
    assert (first.ranks, first.timeout, third.timeout) == ((2,), 180, 30)
    assert (second.ranks, second.variants[""].variables) == ((3,), {"EVERY_RANK": "a=b"})
    assert stray.variants[""].source == "talk/says.c"
    assert "-DSTRAY" in stray.variants[""].cflags
    assert listed(suite, "talk/testlist::talk.says-2") == [second]


def test_a_line_that_can_use_a_gpu_runs_without_one_as_in_runtests(suite):
    (suite / "talk/testlist").write_text("says 1 gpu=yes\n")
    (test,) = listed(suite)
    assert not test.skip


def test_a_list_saved_on_windows_is_the_same_list(suite):
    clean, path = [each.digest for each in listed(suite)], suite / "talk/testlist"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \t\r\n  "))
    path.rename(path.with_name("TestList"))
    assert len(listed(suite)) == len(clean)
    path.with_name("TestList").rename(path)
    assert [each.digest for each in listed(suite)] == clean


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("says many", "line 1: the rank count must be a number"),
        ("says 1 timeLimit=soon", "timeLimit must be a number"),
        ("says 1 env=1=2", "not the name of an environment variable"),
        ("absent 1", "absent has no source"),
        ("../../outside 1", "lies outside"),
        (".", "lies outside"),
        ("# nothing", "lists no test"),
    ],
)
def test_a_bad_line_is_named(suite, line, message):
    (suite / "talk/testlist").write_text(line)
    with pytest.raises(UsageError, match=message):
        listed(suite)


def test_a_suite_that_is_not_configured_says_so(suite):
    for name in ("include/mpitestconf.h", "talk/testlist"):
        (suite / name).unlink()
    with pytest.raises(UsageError, match=r"run \./configure in"):
        listed(suite)
