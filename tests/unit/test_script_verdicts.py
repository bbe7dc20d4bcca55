import pytest

from matrix.protocol.diagnosis import Cause, Diagnosis
from matrix.protocol.job import NO_CHECKS
from matrix.protocol.reason import reason_for
from matrix.runner.judge.script import EndedScript, judge_script, judge_tests, line_for_the_script
from matrix.runner.launch.records import Event, Output, Record
from matrix.runner.scripts.junit import JunitError, cases_in
from tests.builders import a_cell, a_plan

PATTERNS = a_plan(a_cell()).job["patterns"]
KINDS = {
    "pass": {"kind": Cause.PASSED},
    "hang": {"kind": Cause.TIMEOUT, "timeout": 5},
    "wrong": {"kind": Cause.EXIT_STATUS, "rank": 0, "status": 1},
    "77": {"kind": Cause.SKIP_STATUS},
    "flag": {"kind": Cause.FOREIGN_FLAG, "message": "--mca"},
    "broken": {"kind": Cause.SETUP, "message": "no ranks"},
}
PASSES, FAILS = '<testcase name="a"/>', '<testcase name="b"><failure message="1 != 2"/></testcase>'
HANGS = '<testcase name="c"><failure/><system-out>{}</system-out></testcase>'.format(
    line_for_the_script(2, Diagnosis(**KINDS["hang"]))
)


def numbered(launches):
    return {n: Diagnosis(**KINDS[name], launch=n) for n, name in enumerate(launches.split(), 1)}


def judged_tests(tmp_path, cases, launches=""):
    (tmp_path / "junit.xml").write_text(f"<testsuites><testsuite>{cases}</testsuite></testsuites>")
    return judge_tests(cases_in(tmp_path / "junit.xml"), numbered(launches), PATTERNS)


def told(status, launches, tests=(), fault="", said="", **more):
    """With tests, each launch that is `wrong` is a test's own."""
    command = Record({"exit": Event(0, status)}, Output(said, False, [0], [0]))
    excused = {n for n, name in enumerate(launches.split(), 1) if tests and name == "wrong"}
    more = {"excused": frozenset(excused)} | more
    ended = EndedScript(command, numbered(launches), tests, fault, **more)
    found = judge_script(ended, PATTERNS, NO_CHECKS)
    return f"{found.verdict}: {reason_for(found)}"


@pytest.mark.parametrize(
    ("status", "launches", "expected"),
    [
        (0, "pass pass", "pass: "),
        (0, "pass hang wrong", "hang: launch 2: no end within 5 s"),
        (2, "", "nobuild: the command exited with status 2 before any launch"),
        (2, "pass", "wrong: the command exited with status 2"),
        (0, "", "broken: the command started no MPI process"),
        (77, "pass flag", "skip: launch 2: the launcher's flag --mca"),
        (0, "77 pass", "pass: "),
        (0, "77", "skip: "),
        (77, "", "skip: "),
    ],
)
def test_a_command_with_no_junit(status, launches, expected):
    assert told(status, launches).startswith(expected)


def test_a_missing_command_is_named_with_the_way_to_add_it():
    assert "no command cmake; add" in told(127, "", said="bash: line 1: cmake: command not found")


@pytest.mark.parametrize(
    ("status", "launches", "cases", "expected"),
    [
        (0, "wrong pass", PASSES, "pass: "),
        (1, "wrong hang", PASSES + HANGS, "hang: c: no end within 5 s"),
        (0, "pass", PASSES + FAILS, "wrong: b: 1 != 2"),
        (1, "pass", PASSES, "wrong: the command exited with status 1"),
        (1, "pass hang", PASSES, "hang: launch 2"),
        (1, "pass flag", FAILS, "skip: launch 2: the launcher's flag --mca"),
        (1, "pass hang", PASSES + FAILS, "hang: b: no end within 5 s"),
        (1, "hang hang", FAILS, "hang: no end within 5 s"),
        (0, "wrong flag", PASSES, "skip: launch 2: the launcher's flag --mca"),
        (0, "broken pass", PASSES, "broken: no ranks"),
        (0, "", PASSES, "broken: the command started no MPI process"),
        (0, "pass", '<testcase name="a"><skipped/></testcase>', "skip: every test was skipped"),
    ],
)
def test_with_junit_the_tests_and_the_status_decide(tmp_path, status, launches, cases, expected):
    assert told(status, launches, judged_tests(tmp_path, cases, launches)).startswith(expected)


def test_a_suite_that_wrote_no_file_never_passes():
    assert told(0, "pass", (), "no file") == "broken: no file"
    assert told(0, "hang", (), "no file").startswith("hang")
    assert told(1, "", (), "no file").startswith("nobuild")


def test_a_test_that_each_rank_reports_is_one_test_with_the_worst_verdict(tmp_path):
    cases = '<testcase name="b"/>' + FAILS + '<testcase name="a"><skipped/></testcase>' + PASSES
    tests = judged_tests(tmp_path, cases)
    assert [(test.name, test.diagnosis.verdict) for test in tests] == [
        ("b", "wrong"),
        ("a", "pass"),
    ]


def test_a_test_whose_program_ctest_cannot_find_has_failed(tmp_path):
    unbuilt = '<testcase name="a" status="notrun"><skipped message="{}"/></testcase>'
    (missing,) = judged_tests(tmp_path, unbuilt.format("Unable to find executable"))
    (skipped,) = judged_tests(tmp_path, unbuilt.format("SKIP_RETURN_CODE=77"))
    assert (missing.diagnosis.verdict, skipped.diagnosis.verdict) == ("wrong", "skip")


@pytest.mark.parametrize("text", ["", "<testsuite><testcase", "<html/>"])
def test_a_file_that_is_not_junit_is_refused(tmp_path, text):
    (tmp_path / "junit.xml").write_text(text)
    with pytest.raises(JunitError):
        cases_in(tmp_path / "junit.xml")
