"""Who is blamed for a finding, and what the reports conclude from it."""

import pytest

from matrix.core.invocation import our_command
from matrix.core.protocol.diagnosis import Blame, Cause, Checked, Diagnosis, Finding, Severity
from matrix.reports import conclusion
from matrix.reports.upstream import condensed
from matrix.results.checks import blame_answers, worth_checking
from matrix.runner.instruments import instrument_named
from matrix.runner.instruments.memory import Frame, MemoryFault, finding_for
from matrix.runner.judge.judge import apply_findings
from tests.builders import HOSTILE, a_checked_result, a_finding, a_result

OWN = Frame("main", "program", "bug.c:8", is_own=True)
MALLOC, MEMCPY = Frame("malloc", "libasan.so.8"), Frame("memcpy", "libasan.so.8")
IN_MPI, CHECKED = Frame("pack", "libmpi.so.12"), Frame("MPI_Send", "buffers.so")
OTHER_LIBRARY = Frame("H5Dwrite", "libhdf5.so")


@pytest.mark.parametrize(
    ("stack", "allocated", "blame", "severity"),
    [
        ((OWN,), (OWN,), "program", "error"),
        ((MEMCPY, OWN), (OWN,), "program", "error"),
        ((MEMCPY, IN_MPI, OWN), (IN_MPI, OWN), "library", "error"),
        ((MEMCPY, IN_MPI, CHECKED, OWN), (OWN,), "library", "error"),
        ((MEMCPY, IN_MPI, OWN), (OWN,), "unknown", "error"),
        ((OWN,), (IN_MPI, OWN), "unknown", "warning"),
        ((OWN, IN_MPI, OWN), (OWN,), "unknown", "warning"),
        ((OTHER_LIBRARY, OWN), (OWN,), "unknown", "warning"),
    ],
)
def test_an_overrun_is_the_programs_only_if_the_mpi_had_no_part(stack, allocated, blame, severity):
    history = (("allocated here", (MALLOC, *allocated)),)
    fault = MemoryFault("heap-buffer-overflow", "", 0, stack, True, history, is_overrun=True)
    finding = finding_for(fault)
    assert (finding.blame, finding.severity, finding.location) == (blame, severity, "bug.c:8")


def test_a_wild_address_inside_the_mpi_is_nobodys():
    fault = MemoryFault("invalid-read", "", 0, (MEMCPY, IN_MPI, OWN), True)
    assert finding_for(fault).blame == "unknown"


def answer_for(*results):
    (answer,) = blame_answers(results)
    return answer


def test_a_memory_error_on_one_mpi_alone_is_a_warning():
    failing = a_checked_result("asan", a_finding(), mpi="openmpi-4.1.6")
    also_failing = a_checked_result("asan", a_finding())
    assert answer_for(failing, also_failing).findings == failing.findings
    (doubted,) = answer_for(failing, a_checked_result("asan")).findings
    assert (doubted.severity, doubted.blame) == (Severity.WARNING, Blame.UNKNOWN)
    assert "does not happen on mpich-5.0.2" in doubted.message


@pytest.mark.parametrize(
    ("before", "checked", "after"),
    [
        (Cause.PASSED, Checked("mpi"), Cause.PASSED),
        (Cause.PASSED, Checked("mpi", (a_finding(),)), Cause.FINDING),
        (Cause.PASSED, Checked("mpi", (a_finding(severity=Severity.WARNING),)), Cause.PASSED),
        (Cause.PASSED, Checked("mpi", inactive="it saw nothing"), Cause.SETUP),
        (Cause.TIMEOUT, Checked("mpi", (a_finding(),)), Cause.TIMEOUT),
    ],
)
def test_a_pass_needs_a_checker_that_was_active_and_found_no_error(before, checked, after):
    assert (
        apply_findings(Diagnosis(before), checked, instrument_named(checked.checker)).kind is after
    )


@pytest.mark.parametrize(
    ("checker", "failure", "after"),
    [
        ("asan", Diagnosis(Cause.EXIT_STATUS, status=86), Cause.FINDING),
        ("valgrind", Diagnosis(Cause.EXIT_STATUS, status=86), Cause.EXIT_STATUS),
        ("valgrind", Diagnosis(Cause.SIGNAL, signal="SIGILL"), Cause.SETUP),
        ("mpi", Diagnosis(Cause.SIGNAL, signal="SIGILL"), Cause.SIGNAL),
    ],
)
def test_a_failure_stays_unless_the_checker_caused_it(checker, failure, after):
    checked = Checked(checker, (a_finding(severity=Severity.WARNING),))
    assert apply_findings(failure, checked, instrument_named(checker)).kind is after


def test_the_conclusion_claims_only_what_a_checker_saw():
    def headline(*results):
        return conclusion.headline(answer_for(*results))

    clean, unchecked = a_checked_result("mpi"), a_result("nobuild", settings={"check": "mpi"})
    assert headline(clean) == "No error of the program was found."
    assert headline(unchecked) == "The program was not checked, so nothing is known about it."
    theirs = a_checked_result("asan", a_finding(blame=Blame.LIBRARY))
    assert headline(clean, theirs).startswith("No error of the program was found, but see")
    ours = a_checked_result("mpi", a_finding())
    assert headline(theirs, ours) == "The program is at fault: deadlock at bug.c:8."
    lists = conclusion.coverage(answer_for(clean))
    assert lists["Checked"] == ["the use of MPI (mpi, on mpich-5.0.2)"]
    assert "--set check=valgrind does that" in " ".join(lists["Not checked"])


def test_programs_that_are_clean_alike_share_a_conclusion_and_errors_come_last():
    results = [
        a_checked_result("mpi", a_finding(), repro="a"),
        a_checked_result("mpi", repro="b"),
        a_checked_result("asan", repro="c"),
        a_checked_result("mpi", repro="d"),
    ]
    named = conclusion.folded(blame_answers(results))
    assert [name for name, _ in named] == ["b, d", "c", "a"]


def test_only_unrelated_mpis_that_fail_alike_cast_suspicion():
    def families(**verdicts):
        builds = {"mpich": "mpich-5.0.2", "mvapich": "mvapich-4.1", "openmpi": "openmpi-5.0.11"}
        found = worth_checking(a_result(each, builds[name]) for name, each in verdicts.items())
        return found and sorted(found[1])

    assert families(mpich="hang", openmpi="hang") == ["MPICH", "Open MPI"]
    assert families(mpich="hang", mvapich="hang") == []
    assert families(mpich="hang", openmpi="pass") == []
    assert families(mpich="nobuild", openmpi="pass") is None
    assert worth_checking([a_result(diagnosis=Diagnosis(Cause.LAUNCHER_FAILED, status=1))]) is None


def test_a_findings_words_stay_text():
    finding = Finding(HOSTILE, Severity.ERROR, Blame.PROGRAM, 0, HOSTILE, HOSTILE, mend=HOSTILE)
    summary = answer_for(a_checked_result("mpi", finding))
    lines = conclusion.for_a_terminal(summary, lambda _: HOSTILE, 80, our_command, "")
    shown = "".join(line.plain for line in lines)
    assert "hacked" in shown and "\x1b" not in shown and "\u202e" not in shown
    lines = conclusion.in_markdown(summary, lambda _: HOSTILE, 10_000).splitlines()
    fence = lines[-1]
    assert lines[2].startswith(fence) and fence not in "\n".join(lines[3:-1])


def stack_of(rank, call):
    return (
        f"--- rank {rank}\nPID 1{rank} - process\nTID 1{rank}:\n#0  0x{rank}f0 {call}\n"
        f"#1  0x{rank}a0 main\n    /work/job/program-1/bug.c:8\n"
        f"TID 2{rank}:\n#0  0x{rank}b0 epoll_wait\n#1  0x{rank}c0 start_thread\n"
    )


def test_equal_stacks_are_merged_and_idle_threads_left_out():
    text = condensed(stack_of(0, "MPI_Send") + stack_of(1, "MPI_Recv") + stack_of(2, "MPI_Send"))
    assert [line for line in text.splitlines() if line.startswith("---")] == [
        "--- ranks 0,2",
        "--- rank 1",
    ]
    assert text.count("bug.c:8") == 2 and "epoll_wait" not in text
    assert text.endswith("[3 idle threads left out]\n")
    assert condensed("what a program printed\n") == "what a program printed\n"


def test_check_needs_a_program(command):
    assert "name a program" in command("check", status=2)
