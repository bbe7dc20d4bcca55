import math
import os
import re
import subprocess

import pytest

from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.job import NO_CHECKS
from matrix.core.protocol.messages import LaunchReport
from matrix.core.protocol.reason import reason_for
from matrix.inputs.launches import shell_facts
from matrix.runner.judge.script import (
    EndedScript,
    JunitCase,
    JunitError,
    cases_in,
    judge_script,
    judge_tests,
    line_for_the_script,
    may_be_expected,
    other_troubles,
)
from matrix.runner.launch.records import Event, Output, Record
from matrix.runner.scripts.attempts import Compiles
from matrix.runner.scripts.following import Loops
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
    assert (missing.diagnosis.verdict, skipped.diagnosis.verdict) == ("nobuild", "skip")


@pytest.mark.parametrize("text", ["", "<testsuite><testcase", "<html/>"])
def test_a_file_that_is_not_junit_is_refused(tmp_path, text):
    (tmp_path / "junit.xml").write_text(text)
    with pytest.raises(JunitError):
        cases_in(tmp_path / "junit.xml")


@pytest.mark.parametrize(
    ("launches", "more", "expected"),
    [
        ("flag wrong", {}, "wrong: launch 2"),
        ("broken hang", {}, "hang: launch 2"),
        ("pass wrong", {"unfinished": Diagnosis(Cause.SETUP, "cut")}, "wrong: launch 2"),
        ("pass", {"unfinished": Diagnosis(Cause.SETUP, "cut")}, "broken: cut"),
        ("pass flag", {}, "skip: launch 2"),
        ("pass", {"tested_nothing": True}, "broken: no rank"),
        ("pass", {"said": "sum 5\n WRONG: not 6\n"}, "wrong: .*WRONG: not 6"),
        ("pass", {"said": "nothing is WRONG: at all\n"}, "pass"),
    ],
)
def test_nothing_hides_a_failure_and_no_gap_passes(launches, more, expected):
    assert re.match(expected, told(0, launches, **more))


def test_a_command_that_the_cell_lacks_is_not_the_mpis_fault():
    assert told(127, "pass", said="a.sh: line 3: gnuplot: command not found").startswith("broken")


def test_a_failed_launch_that_no_test_answers_for_fails_the_cell(tmp_path):
    tests = judged_tests(tmp_path, PASSES, "wrong")
    assert told(0, "wrong", tests, excused=frozenset()).startswith("wrong: rank 0")
    tests = judged_tests(tmp_path, FAILS, "wrong")
    assert told(0, "wrong", tests, excused=frozenset()) == "wrong: b: 1 != 2"


@pytest.mark.parametrize(
    ("kind", "starter", "was_ended", "typed", "expected"),
    [
        ("wrong", "suite", False, "mpirun ./a", True),
        ("wrong", "script", False, "mpirun ./a", False),
        ("wrong", "script", False, "mpirun ./test_abort", True),
        ("hang", "suite", True, "mpirun ./a", False),
        ("hang", "test", False, "mpirun ./a", False),
        ("hang", "test", True, "mpirun ./a", True),
    ],
)
def test_which_failures_a_test_may_expect(kind, starter, was_ended, typed, expected):
    launch = LaunchReport(typed, typed, Diagnosis(**KINDS[kind], launch=1))
    cases = [JunitCase(name, "passed", "", "", 0) for name in ("a", "errors.test_abort")]
    assert may_be_expected(launch, starter, was_ended, cases) == expected


def test_a_test_does_not_pass_by_expecting_that_we_cut_it_off(tmp_path):
    (test,) = judged_tests(tmp_path, HANGS.replace("<failure/>", ""), "pass hang")
    assert test.diagnosis.verdict == "hang"


@pytest.mark.parametrize("time", ["NaN", "inf", "-inf", "-3", "soon"])
def test_a_time_that_is_no_duration_counts_as_0(tmp_path, time):
    assert judged_tests(tmp_path, f'<testcase name="a" time="{time}"/>')[0].seconds == 0


def rounds_until_ended(launches, endless=False, junit=False):
    """Each launch is its starter, its identity, its likeness and whether it failed."""
    loops = Loops({"shell": {"has_an_endless_loop": endless}, "junit": junit})
    for number, (starter, identity, likeness, has_failed) in enumerate(launches, 1):
        launch = {"starter": starter, "identity": identity, "likeness": likeness}
        if loops.add(launch, has_failed, now=5 * number):
            return number
    return None


def test_a_loop_is_ended_soon_after_its_failure_and_a_suite_never():
    flaky = [("script", 1, 0, number == 9) for number in range(100)]
    counting = [("script", number + 1, 0, number == 9) for number in range(100)]
    assert rounds_until_ended(flaky) == rounds_until_ended(counting, endless=True) == 13
    assert rounds_until_ended([("script", n + 1, 0, True) for n in range(100)]) == 20
    assert rounds_until_ended(counting) is None
    assert rounds_until_ended(flaky, junit=True) is None
    assert rounds_until_ended([("suite", 1, 0, True)] * 100) is None
    assert rounds_until_ended([("script", n, -n, True) for n in range(100)]) is None


@pytest.mark.parametrize(
    ("lines", "program", "left_over"),
    [
        (["true a.c -o a", "false b.c -o a"], "a", "a"),
        (["true a.c -o a", "false b.c -o a"], "bin/a", "a"),
        (["true a.c", "false b.c"], "a.out", "a.out"),
        (["false b.c -o a", "true a.c -o./a"], "a", ""),
        (["true a.c -o a", "false conftest.c -o conftest", "false -E a.c"], "a", ""),
        (["true -c src/a.c", "true a.o -o a", "false -c src/a.c"], "a", "a.o"),
        (["false -shared x.c -o lib/libx.so", "true a.c -L lib -lx -o a"], "a", "libx.so"),
    ],
)
def test_a_program_is_left_over_if_a_latest_compile_of_it_failed(here, lines, program, left_over):
    (here / "log").mkdir()
    for compiler, *words in map(str.split, lines):
        script = f"{compiler}; status=$?; {Compiles(here / 'log').note('$status')}; exit $status"
        status = subprocess.run(["sh", "-c", script, "cc", *words]).returncode
        assert status == (compiler == "false")
    found = Compiles(here / "log").failed_part(str(here.resolve() / program), 0, math.inf)
    assert os.path.basename(found) == left_over


@pytest.mark.parametrize(
    ("script", "in_the_background", "is_endless"),
    [
        ("(sleep 5; mpirun -n 2 ./a) &", True, False),
        ("go() { mpirun ./a; }\ngo &", True, False),
        ("zsh job.sh &", True, False),
        ("(sleep 300; kill $$) &\nmpirun ./a 2>&1", False, False),
        ("while :; do time $RUN ./a; done", False, True),
        ("for ((;;)); do make run; done", False, True),
        ("while read test; do mpirun $test; done < list", False, False),
        ("while true; do sleep 1; done & echo 'while true; do mpirun ./a; done &'", False, False),
    ],
)
def test_what_a_scripts_text_tells(script, in_the_background, is_endless):
    facts = shell_facts("bash", script, {})
    assert facts["launches_in_the_background"] == in_the_background
    assert facts["has_an_endless_loop"] == is_endless


def test_a_suite_does_not_skip_its_way_round_a_failed_launch(tmp_path):
    tests = judged_tests(tmp_path, '<testcase name="a"><skipped/></testcase>', "wrong")
    assert told(0, "wrong", tests).startswith("wrong")


@pytest.mark.parametrize(
    ("script", "guarded"),
    [
        ("mpicc $t.c -o bin/$t.x && mpiexec ./$t.x > log", ["*.x"]),
        ("$CC a.c && cd run && mpirun ../a.out | tee log", ["a.out"]),
        ("mpicc a.c && mpirun ./a.out || echo optional", []),
        ("if mpicc a.c && mpirun ./a.out; then :; fi", []),
        ("mpicc a.c; mpirun ./a.out && mpicc b.c", []),
    ],
)
def test_a_compile_guards_a_launch_unless_the_script_expects_it_to_fail(script, guarded):
    assert shell_facts("bash", script, {})["guarded_programs"] == guarded


@pytest.mark.parametrize(
    ("launches", "cases", "others"),
    [
        ("wrong wrong", "", []),
        ("wrong hang broken", "", ["broken", "hang"]),
        ("pass hang", HANGS, []),
        ("wrong hang", HANGS, ["wrong"]),
        ("wrong", FAILS, []),
        ("wrong broken", PASSES, ["broken"]),
    ],
)
def test_what_else_went_wrong_is_told_beside_the_verdict(tmp_path, launches, cases, others):
    command = Record({"exit": Event(0, 1)}, Output("", False, [0], [0]))
    ended = EndedScript(command, numbered(launches), judged_tests(tmp_path, cases, launches))
    found = other_troubles(ended, judge_script(ended, PATTERNS, NO_CHECKS))
    assert sorted(each.verdict for each in found) == others
