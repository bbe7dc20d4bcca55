import base64
from dataclasses import replace
from unittest.mock import Mock, patch

import pytest

from matrix.core.protocol.diagnosis import Cause, Checked, Diagnosis, Limit, Place, Verdict, overall
from matrix.core.protocol.job import Claim
from matrix.core.protocol.reason import reason_for
from matrix.runner.judge import judge as output_checks
from matrix.runner.judge.judge import judge, pass_warnings
from matrix.runner.launch.instrument import Reading
from matrix.runner.launch.launch import Launch
from matrix.runner.launch.records import Calls, Event, Output, Record
from matrix.runner.launch.running import RankId
from matrix.runner.scripts import following
from matrix.runner.steps import run_job
from matrix.runner.steps.run_job import first_refuted
from tests.builders import a_cell, a_plan

FATAL = "Fatal error in PMPI_Send: Invalid rank, error stack:\nPMPI_Send(9).: bad rank 7\n"
LOST = "Fatal error in PMPI_Barrier: Unknown error class, error stack:\nf(1): Process failed\n"
ABORTED = "Abort(1) on node 0: application called MPI_Abort(MPI_COMM_WORLD, 1) - process 0"
OPEN_MPI, PYTHON = a_cell("openmpi-4.1.6"), a_cell(source="bug.py")
FINALIZED = Calls(started_mpi=True, running=Event(0, 0), finalize=Event(0, 0))
INSIDE = Calls(started_mpi=True, unfinalized=True, running=Event(0, 0))
UNOBSERVED = Calls()


def record(text="", said_at=1.0, at=2.0, cut=False, calls=FINALIZED, **ending):
    events = {kind: Event(at, number) for kind, number in ending.items()}
    return Record({"started": Event(0, 1), **events}, Output(text, cut, [0], [said_at]), calls)


def aborted_by(caller):
    return Calls(started_mpi=True, unfinalized=True, abort=Event(1.0, 1, caller))


def a_launch(*ranks, launcher=None, spawned=(), **more):
    records = {RankId(0, number): rank for number, rank in enumerate(ranks)}
    records |= {RankId(1, number): rank for number, rank in enumerate(spawned)}
    return Launch(records, launcher or record(exit=1), 1.0, **more)


def judged(*ranks, cell=None, checks=(), **launch):
    job = a_plan(cell or a_cell()).job
    return judge(
        a_launch(*ranks, **launch), job["patterns"], job["checks"] | dict(checks), job["library"]
    )


def told(*ranks, **more):
    diagnosis = judged(*ranks, **more)
    return f"{diagnosis.verdict}: {reason_for(diagnosis)}"


def test_a_crash_after_which_the_launcher_hangs_is_a_crash():
    assert judged(record(signal=11), record(), launcher=record(), timed_out=True).verdict == "crash"


@pytest.mark.parametrize(
    "said",
    [
        "process_vm_readv failed (errno 1)",
        "[node0:00031] Read -1, expected 4194304, errno = 1",
        "[node0:00031] CMA read -1, expected 4194304, errno = 1",
        "process_vm_readv delivered 0 instead of 480960, error message Operation not permitted",
    ],
)
def test_a_host_that_forbids_copies_between_ranks_is_not_the_mpis_fault(said):
    assert judged(record(said, signal=6), record()).verdict == "broken"


def test_a_copy_from_a_bad_address_is_not_the_hosts_fault():
    assert judged(record("Read -1, expected 8, errno = 14", signal=6), record()).verdict == "crash"


def test_a_signal_from_the_launcher_is_no_crash():
    assert judged(record(end_requested=15, signal=15, at=1.5), record(exit=3)).verdict == "wrong"


def test_a_crash_that_follows_an_mpi_error_is_an_error():
    found = told(record(FATAL, signal=11), record(signal=11, at=1.5))
    assert found == "error: Fatal error in PMPI_Send: Invalid rank: bad rank 7"


def test_a_peer_that_notices_a_death_first_does_not_hide_it():
    assert judged(record(LOST, exit=15, at=1.1), record(signal=11)).verdict == "crash"


def test_a_complaint_and_then_a_hang_is_a_hang():
    assert judged(record("WRONG: 1"), record(), launcher=record(), timed_out=True).verdict == "hang"


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        (aborted_by("program"), "wrong: rank 0 called MPI_Abort with code 1"),
        (
            aborted_by("/lib/libsolver.so"),
            "wrong: libsolver.so called MPI_Abort with code 1 on rank 0",
        ),
        (aborted_by("mpi"), "error: the library called MPI_Abort with code 1"),
        (INSIDE, "error: the library called MPI_Abort with code 1"),
        (UNOBSERVED, "wrong: the program or the MPI (we could not see which) called MPI_Abort"),
    ],
)
def test_an_abort_is_blamed_on_whoever_was_seen_to_call_it(calls, expected):
    assert told(record(ABORTED, exit=1, calls=calls)).startswith(expected)


def test_a_fatal_error_of_lam_counts_though_its_rank_exits_0():
    said = "MPI_Send: invalid rank (rank 1, W)\nRank (1, W): Call stack within LAM:\n"
    ranks = record(exit=1), record(said, exit=0, calls=INSIDE)
    assert told(*ranks, cell=a_cell("lam-7.1.4-debian12")) == "error: MPI_Send: invalid rank"


# As Open MPI 1.4.2 relays it.
WITHOUT_A_RANK = (
    "[node1:00803] *** An error occurred in MPI_Bcast\n"
    "[node1:00803] *** on communicator MPI COMMUNICATOR 3 DUP FROM 0\n"
    "[node1:00803] *** MPI_ERR_TRUNCATE: message truncated\n"
    "[node1:00803] *** MPI_ERRORS_ARE_FATAL (your MPI job will now abort)\n"
)


@pytest.mark.parametrize("calls", [INSIDE, UNOBSERVED])
def test_an_error_with_no_rank_outranks_the_exit_status_that_follows_from_it(calls):
    ranks = record(end_requested=15, signal=15, at=4, calls=calls), record(exit=15, calls=calls)
    found = told(*ranks, launcher=record(WITHOUT_A_RANK, said_at=3, exit=15), cell=OPEN_MPI)
    assert found == "error: An error occurred in MPI_Bcast: MPI_ERR_TRUNCATE: message truncated"


def test_an_error_with_no_rank_does_not_outrank_an_earlier_crash_or_a_finished_check():
    launcher = record(WITHOUT_A_RANK, said_at=3, exit=15)
    for first, verdict in [(record(signal=11, calls=INSIDE), "crash"), (record(exit=1), "wrong")]:
        assert judged(first, launcher=launcher, cell=OPEN_MPI).verdict == verdict


def test_a_relayed_error_goes_to_the_spawned_process_that_ended_with_it():
    said = "*** An error occurred in MPI_Send\n*** reported by process [7,0]\n"
    found = judged(
        record(end_requested=15, signal=15, at=3, calls=INSIDE),
        spawned=[record(exit=6, calls=INSIDE)],
        launcher=record(said, said_at=2.5, exit=6),
        cell=OPEN_MPI,
    )
    assert (found.verdict, found.spawn, found.rank) == ("error", 1, 0)


DROPPED = a_launch(
    record(exit=6), launcher=record("ORTE_ERROR_LOG: Out of resource in file show_help.c", exit=6)
)


def report_of(launches):
    job = a_plan(a_cell("openmpi-3.1.0")).job | {"probes": []}
    built = Mock(return_value=("", ""))
    with patch.multiple(run_job, build=built, start=Mock(), follow=Mock(side_effect=launches)):
        return run_job.run_job(job, Mock(excuse=lambda diagnosis: diagnosis))[0]


def test_a_message_that_the_launcher_lost_is_owned_up_to():
    assert report_of([DROPPED] * 5).reason.startswith("the launcher lost a message")


@pytest.mark.parametrize(("caller", "verdict"), [("mpi", "error"), ("program", "wrong")])
def test_a_scripts_launch_whose_message_is_lost_is_judged_by_who_exited(caller, verdict):
    rank = DROPPED.ranks[RankId(0, 0)]
    rank = replace(rank, calls=replace(rank.calls, leaving=Event(1, 6, caller)))
    launch = replace(DROPPED, ranks={RankId(0, 0): rank})
    job = a_plan(a_cell("openmpi-3.1.0")).job | {"script": {"machine": ""}}
    ended = Mock(launch=launch, announcement={"ranks": 1}, number=1)
    assert following._judge_launch(ended, Mock(), job, Mock()).verdict == verdict


def test_a_lost_message_is_fetched_by_another_launch_and_no_pass_hides_the_failure():
    relayed = record("*** An error occurred in MPI_Send", 0.5, exit=6)
    whole = a_launch(record(exit=6), launcher=relayed)
    passed = a_launch(record(exit=0), launcher=record(exit=0))
    assert report_of([DROPPED, passed, whole]).verdict == "error"
    assert report_of([DROPPED, *[passed] * 4]).verdict == "wrong"


def test_an_instruments_account_and_files_reach_the_report(monkeypatch):
    reading = Reading(Checked("tracer"), {"calls.txt": b"MPI_Init"})
    instrument = Mock(read=lambda _: reading, own_fault=lambda _: "")
    monkeypatch.setattr(run_job, "instrument_named", lambda *_: instrument)
    report = report_of([a_launch(record(exit=1), for_the_instrument=Mock())])
    assert (report.verdict, report.checked) == ("wrong", reading.checked)
    assert base64.b64decode(report.kept["calls.txt"]) == b"MPI_Init"


def test_a_job_that_misses_its_checkpoint_never_passes():
    missed = {"launcher": record(exit=0), "missed_its_checkpoint": True}
    assert judged(record(exit=0), **missed).verdict == "broken"
    assert told(record(signal=11), **missed).startswith("crash: before the checkpoint")


def test_a_bug_in_the_runner_is_broken_with_its_traceback():
    report = report_of([ZeroDivisionError("planted")])
    assert report.verdict == "broken"
    assert report.reason == "mpi-matrix has a bug: ZeroDivisionError: planted"
    assert report.log.startswith("Traceback")


@pytest.mark.parametrize(
    ("skipper", "other", "verdict"),
    [
        (FINALIZED, record(exit=1), "wrong"),
        (FINALIZED, record(signal=11), "crash"),
        (FINALIZED, record(FATAL, said_at=1.5, exit=6), "error"),
        (INSIDE, record(FATAL, said_at=1.5, exit=6), "skip"),
        (INSIDE, record(exit=0, at=0.5, calls=INSIDE), "skip"),
    ],
)
def test_a_skip_hides_only_a_failure_that_may_follow_from_it(skipper, other, verdict):
    assert judged(record(exit=77, at=1.0, calls=skipper), other).verdict == verdict


@pytest.mark.parametrize("said", [FATAL, ABORTED])
def test_error_text_in_a_passing_run_is_only_text(said):
    assert judged(record(said, exit=0), launcher=record(exit=0)).verdict == "pass"


def test_a_full_disk_in_the_output_is_only_text():
    assert judged(record("write: No space left on device", exit=1)).verdict == "wrong"


@pytest.mark.parametrize(
    ("ranks", "launch"),
    [
        ([record(signal=9)], {"limit": Limit.MEMORY}),
        ([record(FATAL, exit=1)], {"limit": Limit.STORAGE}),
        ([record(unstarted=2, exit=125)], {}),
        ([Record({}), record()], {}),
        ([Record({}), record()], {"timed_out": True}),
        ([Record({})], {"launcher": record(exit=0)}),
        ([record(exit=0, calls=Calls(unwatched=Event(1, 0, "x")))], {"launcher": record(exit=0)}),
    ],
)
def test_our_own_failure_is_broken(ranks, launch):
    assert judged(*ranks, **launch).verdict == "broken"


@pytest.mark.parametrize(
    ("said", "words"),
    [
        (
            "ERROR STOP bad sum\n\nError termination. Backtrace:\n#0 0x7f in ???\n",
            "ERROR STOP bad sum",
        ),
        ("\x1b[31mWRONG\x1b[0m: 3\nbye\n", "WRONG: 3"),
        ("== FAILURES ==\nFAILED a.py::b - assert 0\n1 failed\n", "FAILED a.py::b - assert 0"),
        ("[node0:00041] mca_base_component_repository_open: error: no librdmacm (ignored)\n", ""),
        (f"sum is 5\n{'-' * 74}\nA failure of advice\n{'-' * 74}\n", "sum is 5"),
        ("[1700000000.1] [node0:41   :0]  mm_ep.c:9  UCX  ERROR no peer\nsum is 5\n", "sum is 5"),
        (
            "==41==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x6020 at pc 0x55\n"
            "SUMMARY: AddressSanitizer: heap-buffer-overflow a.c:7 in main\n==41==ABORTING\n",
            "AddressSanitizer: heap-buffer-overflow a.c:7 in main",
        ),
        (
            "Error at 1\nTraceback (most recent call last):\n  File 'a'\nKeyError: 1\n"
            "Traceback (most recent call last):\n  File 'a'\n    f()\nmine.Oops: two\n",
            "mine.Oops: two",
        ),
    ],
)
def test_a_reason_has_the_programs_telling_line_and_no_noise(said, words):
    assert judged(record(said, exit=1), cell=OPEN_MPI).message == words


TRACEBACK = """Traceback (most recent call last):
  File "<frozen runpy>", line 88, in _run_code
  File "/work/job/program-4/main.py", line 41, in <module>
    check()
  File "/work/job/program-4/main.py", line 30, in check
"""
NUMPY = """    np.testing.assert_array_equal(got, whole)
  File "/opt/python/numpy/testing/_private/utils.py", line 919, in assert_array_compare
    raise AssertionError(msg)
AssertionError:\x20
Arrays are not equal

Mismatched elements: 1 / 2 (50%)
"""
PYTEST = """>       np.testing.assert_array_equal(got, whole)
E       AssertionError:\x20
E       Arrays are not equal
E       Mismatched elements: 1 / 2 (50%)

tests/test_io.py:7: AssertionError
FAILED tests/test_io.py::test_view - AssertionError:\x20
"""
FORTRAN = """ERROR STOP bad sum

Error termination. Backtrace:
#0  0x7f9b360e9ecb in stop
\tat ../../../libgfortran/runtime/stop.c:74
#1  0x562c793a4195 in p
\tat /work/job/program-25/sum.f90:5
#2  0x562c793a41ce in main
\tat /work/job/program-25/sum.f90:2
"""


@pytest.mark.parametrize(
    ("said", "words"),
    [
        (TRACEBACK + NUMPY, "main.py:30: AssertionError: Arrays are not equal"),
        (
            f"{TRACEBACK}    assert n == 7\n           ^^^^^^\nAssertionError\n",
            "main.py:30: AssertionError: assert n == 7",
        ),
        (PYTEST, "test_io.py:7: AssertionError: Arrays are not equal"),
        (FORTRAN, "sum.f90:5: ERROR STOP bad sum"),
    ],
)
def test_a_failed_assertion_gives_its_own_message_and_line(said, words):
    reason = told(record(said, exit=1), cell=PYTHON)
    assert reason == f"wrong: rank 0 exited with status 1 at {words}"


def test_the_line_of_a_failed_assert_in_c_is_said_once():
    said, place = "src/a.c:5: main: Assertion `n' failed.", Place(function="f", location="a.c:5")
    reason = reason_for(Diagnosis(Cause.SIGNAL, said, 0, signal="SIGABRT", place=place))
    assert reason == "rank 0 died of SIGABRT at a.c:5: main: Assertion `n' failed."


@pytest.mark.parametrize(
    ("exception", "verdict"),
    [
        ("mpi4py.MPI.Exception: Invalid rank, error stack:", "error"),
        ("ModuleNotFoundError: No module named 'scipy'", "nobuild"),
        ("ValueError: No module named 'scipy'", "wrong"),
    ],
)
def test_pythons_last_exception_says_why_mpi4py_aborted(exception, verdict):
    said = f"Traceback (most recent call last):\n  File 'bug.py'\n{exception}\n{ABORTED}"
    rank = record(said, exit=1, calls=aborted_by("/opt/python/mpi4py/MPI.so"))
    assert judged(rank, cell=PYTHON).verdict == verdict


@pytest.mark.parametrize(
    "piece", ["Error at 1\n", "a: ", "MPI_x: ", "Abort(", "-", "\x1b[1", "no "]
)
@pytest.mark.parametrize("mpi", ["openmpi-4.1.6", "mpich-5.0.2", "lam-7.1.4-debian12"])
def test_judging_ends_on_the_most_output_that_is_kept(piece, mpi):
    """With a search that is quadratic in the output, this would take hours."""
    said = piece * (1_000_000 // len(piece))
    assert judged(record(said, signal=11), record(said, exit=1, at=3), cell=a_cell(mpi)).rank == 0


@pytest.mark.parametrize(
    ("checks", "cut", "verdict"),
    [
        ({"require": ["^sum 3$"]}, False, "pass"),
        ({"require": ["sum 4"]}, False, "wrong"),
        ({"forbid": ["sum"]}, False, "wrong"),
        ({"require": ["sum 4"]}, True, "broken"),
        ({"forbid": ["leak"]}, True, "broken"),
    ],
)
def test_output_patterns(checks, cut, verdict):
    found = judged(record("sum 3\n", exit=0, cut=cut), launcher=record(exit=0), checks=checks)
    assert found.verdict == verdict


@pytest.mark.parametrize("key", ["require", "forbid", "skip_if"])
def test_a_pattern_that_never_ends_is_named(key, monkeypatch):
    monkeypatch.setattr(output_checks, "PATTERN_SECONDS", 0.05)
    rank = record("a" * 80 + "!", exit=0)
    found = told(rank, launcher=record(exit=0), checks={key: ["^(a+)+$"]})
    assert found == "broken: this pattern takes too long to match the output: ^(a+)+$"


@pytest.mark.parametrize(
    ("said", "warned"),
    [
        ("ERROR: wrong value 3, expected 6", True),
        ("rank 1: test FAILED", True),
        ("0 warnings, 3 errors", True),
        ("a.c:7: runtime error: signed integer overflow", True),
        (" No Errors", False),
        ("12 passed, 0 failed; mismatches: 0", False),
        ("max error = 1.2e-15, error: 0.0", False),
        ("[node0:00041] osc_ucx_component.c:369  Error: OSC UCX component priority", False),
    ],
)
def test_a_pass_whose_output_speaks_of_an_error_gets_a_warning(said, warned):
    job = a_plan(OPEN_MPI).job
    doubts = pass_warnings(a_launch(record(said, exit=0)), job["patterns"], job["checks"])
    assert [doubt.endswith(said) for doubt in doubts] == ([True] if warned else [])


@pytest.mark.parametrize(
    ("runs", "verdict"),
    [("pass pass hang", "hang"), ("crash hang hang pass", "hang"), ("pass broken", "broken")],
)
def test_a_repeated_cell_has_its_commonest_failure(runs, verdict):
    assert overall([Verdict(run) for run in runs.split()]) == verdict


@pytest.mark.parametrize(("nodes", "holds"), [("aabb", 1), ("aaaa", 0), ("abab", 0), ("aabc", 0)])
def test_a_claim_of_groups_needs_that_very_placement(nodes, holds):
    claim = Claim(says="two nodes", fact="node", groups=[0, 0, 1, 1])
    assert (first_refuted([claim], [{"node": node} for node in nodes]) == "") == holds


def test_a_missing_fact_refutes():
    assert "reported no size" in first_refuted([Claim(says="x", fact="size", match=[""])], [{}])


@pytest.mark.parametrize(
    ("count", "ending", "verdict"),
    [(0, "OK", "broken"), (2, "OK (skipped=2)", "skip"), (2, "OK (skipped=1)", "pass")],
)
def test_a_run_of_unittest_passes_only_if_a_test_ran(count, ending, verdict):
    rank = record(f"---\nRan {count} tests in 0.001s\n\n{ending}\n", exit=0)
    assert judged(rank, launcher=record(exit=0)).verdict == verdict
