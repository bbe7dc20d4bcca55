import os
import random
import re
import runpy

import pytest

from benchmarks import mbi
from matrix.core.paths import CONTAINERS
from matrix.core.protocol.diagnosis import Blame, Finding, Severity
from matrix.runner.instruments.mpi import rules
from matrix.runner.instruments.mpi.events import Data, Misfit, basic, derived, misfit
from tests.unit.mpi_logs import ANY, BYTE, FLOAT, INT, INT64, LONG, Job


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, 2)


@pytest.fixture
def three(tmp_path):
    return Job(tmp_path, 3)


def is_deadlocked(job):
    job.write()
    for log in job.folder.iterdir():
        os.utime(log, (0, 0))
    return rules.is_deadlocked(job.folder, len(job.ranks))


def test_a_ring_of_buffered_sends_is_told_with_its_cycle(three):
    for each in three.ranks:
        each.send((each.rank + 1) % 3)
        each.recv((each.rank - 1) % 3)
    assert three.finish() == [("error", "deadlock", "r0.py:1")]
    (finding,) = three.check().findings
    assert finding.ranks == (0, 1, 2)
    assert "rank 2 waits in MPI_Send (r2.py:1) for rank 0. The program relies" in finding.message
    assert not is_deadlocked(three)


def test_a_real_deadlock_ends_the_job_and_names_the_near_miss(job):
    job.ranks[0].send(1, tag=5)
    job.ranks[0].finalize()
    job.ranks[1].recv(0, tag=6, returns=False)
    assert is_deadlocked(job)
    assert "rank 0 sends (r0.py:1) goes with tag 5" in job.check().findings[0].message


def test_calls_that_match_and_still_hang_are_the_librarys(job):
    job.ranks[0].send(1, returns=False)
    job.ranks[1].recv(0, returns=False)
    assert job.findings() == []
    assert not is_deadlocked(job)


def test_a_rank_that_waits_behind_a_hang_of_the_library_is_not_accused(three):
    three.ranks[0].send(1, returns=False)
    three.ranks[1].recv(0, returns=False)
    three.ranks[2].collective("Barrier", returns=False)
    assert three.findings() == []


@pytest.mark.parametrize("notes", [("threads", "multiple"), ()])
def test_a_thread_that_may_yet_send_rules_a_deadlock_out(job, notes):
    for each in job.ranks:
        each.note(*notes)
        each.recv(1 - each.rank, returns=False)
    assert is_deadlocked(job) == (not notes)


def test_a_match_that_only_buffering_allowed_proves_no_deadlock(three):
    first, second, third = three.ranks
    first.recv(ANY, got=2), first.recv(ANY, got=1)
    second.send(0), second.send(2)
    third.recv(1), third.send(0)
    assert three.finish() == []


@pytest.mark.parametrize(("name", "how", "errors"), [("Test", "found", 0), ("Wait", "all", 1)])
def test_a_test_could_have_failed_and_a_wait_could_not(job, name, how, errors):
    for each in job.ranks:
        each.wait(each.isend(1 - each.rank), name=name, how=how)
        each.recv(1 - each.rank)
    assert len(job.finish()) == errors


def test_a_wait_for_any_is_stuck_only_if_every_request_is(three):
    first, second, third = three.ranks
    first.wait(first.irecv(1), first.irecv(2), name="Waitany", how="any", returns=False)
    second.recv(0, returns=False)
    assert three.findings() == []
    third.finalize()
    assert three.findings() == [("error", "deadlock", "r0.py:3")]


def test_nothing_is_concluded_from_what_a_full_log_lacks(job):
    job.ranks[0].note("full", "Finalize")
    job.ranks[1].recv(0), job.ranks[1].send(0), job.ranks[1].finalize()
    assert job.findings() == []
    assert "first 0 calls" in job.check().not_checked[0]


def test_a_damaged_log_is_read_as_far_as_it_goes(job):
    job.ranks[0].records.append(["wait", 99, "all", [7]])
    job.ranks[0].send(1)
    job.ranks[1].recv(0)
    assert job.finish() == []


def test_ranks_that_the_library_put_in_different_communicators_are_not_accused(job):
    job.ranks[0].collective("Barrier", comm=job.ranks[0].split([0, 1]), returns=False)
    job.ranks[1].collective("Barrier", comm=job.ranks[1].split([1]))
    job.ranks[1].finalize()
    assert job.findings() == []


def test_each_piece_of_a_gather_is_compared_with_its_own_sender(three):
    for each in three.ranks:
        receive = [[1, INT], [2, INT], [2, INT]] if each.rank == 0 else None
        each.collective("Gatherv", root=0, send=[[1 + each.rank, INT]], receive=receive)
    assert three.finish() == [("error", "collective-mismatch", "r2.py:1")]


@pytest.mark.parametrize(
    ("sent", "received", "expected"),
    [
        ((2, INT), (3, INT), []),
        ((0, INT), (1, FLOAT), []),
        ((3, INT), (2, INT), [("error", "truncation")]),
        ((1, INT), (1, FLOAT), [("error", "type-mismatch")]),
        ((1, INT), (4, BYTE), [("warning", "type-mismatch")]),
        ((1, LONG), (1, INT64), [("warning", "type-mismatch")]),
    ],
)
def test_signatures(job, sent, received, expected):
    job.ranks[0].send(1, data=sent)
    job.ranks[1].recv(0, data=received)
    assert [each[:2] for each in job.finish()] == expected


def test_a_program_that_goes_on_after_an_error_gets_warnings_only(job):
    job.ranks[0].send(1, data=(3, INT))
    job.ranks[1].recv(0, fails=True)
    assert job.finish() == [("warning", "truncation", "r1.py:1")]


def test_a_wildcard_that_could_starve_a_posted_receive_is_an_error(three):
    first, second, third = three.ranks
    wildcard, named = first.irecv(ANY), first.irecv(1)
    first.wait(wildcard, named, after=[["status", wildcard, 2, 0, 0]])
    second.send(0), third.send(0)
    assert three.finish() == [("error", "message-race", "r0.py:1")]


@pytest.mark.parametrize("seed", range(20))
def test_calls_made_in_one_order_on_all_ranks_never_deadlock(tmp_path, seed):
    dice, job = random.Random(seed), Job(tmp_path, 4)
    for _ in range(40):
        sender, receiver = dice.sample(job.ranks, 2)
        how = {"tag": dice.randrange(2), "data": (dice.randrange(3), dice.choice([INT, FLOAT]))}
        sender.send(receiver.rank, **how)
        receiver.recv(dice.choice([ANY, sender.rank]), got=sender.rank, **how)
        for each in job.ranks if dice.random() < 0.1 else ():
            each.collective("Barrier")
    assert [each for each in job.finish() if each[0] == "error"] == []


@pytest.mark.parametrize("seed", range(20))
def test_signatures_compare_as_their_elements_in_a_row_do(seed):
    dice = random.Random(seed)

    def made(depth):
        if not depth:
            name = dice.choice(["MPI_INT"] * 5 + ["MPI_FLOAT"])
            return Data(1, basic(name, 4)), [name]
        parts, count = [made(depth - 1) for _ in range(dice.randint(1, 2))], dice.randrange(4)
        row = [name for _, names in parts for name in names]
        return Data(count, derived([data for data, _ in parts])), row * count

    for _ in range(20):
        (sent, ours), (received, theirs) = made(2), made(2)
        differ = any(a != b for a, b in zip(ours, theirs, strict=False))
        assert (misfit(sent, received) is Misfit.TYPE) == differ
        assert (misfit(sent, received) is None) == (ours == theirs)


def test_every_call_that_can_send_is_understood_or_listed():
    build = runpy.run_path(str(CONTAINERS / "checker/build.py"))
    lines = (CONTAINERS / "checker/procedures.txt").read_text().splitlines()
    procedures = [line for line in lines if not line.startswith("#")]
    assert len([build["wrapper"](line) for line in procedures]) > 500
    for line in procedures:
        if any(word in line for word in (":dest ", ":root ", ":target_rank ", "MPI_Request")):
            assert build["family_of"](line.split()[0]) != "queries", line


def test_the_benchmark_counts_only_errors_that_are_named(tmp_path):
    labels = {"A_1.c": "CallMatching", "A_2.c": "CallMatching", "B_1.c": "TypeLeak", "B_2.c": "OK"}
    programs = [mbi.Program(tmp_path / name, 2, label) for name, label in labels.items()]
    error = Finding("deadlock", Severity.ERROR, Blame.PROGRAM, 0, "a.c:1", "")
    leak = Finding("leak", Severity.WARNING, Blame.PROGRAM, 0, "a.c:1", "")
    findings = {"A_1.c": [error], "A_2.c": [leak], "B_1.c": [leak], "B_2.c": [error]}
    lines = mbi.score(programs, findings)
    assert "| A | 2 | 1 | 0.50 |" in lines
    assert "F1 0.667; 1 of 1 correct programs accused" in lines


def test_every_form_of_a_collective_has_the_same_root_only_parameters():
    forms = {}
    for line in (CONTAINERS / "checker/procedures.txt").read_text().splitlines()[4:]:
        name = re.sub(r"^i|_init|_c$", "", line.split()[0].lower())
        forms.setdefault(name, set()).add(tuple(re.findall(r"@:(\w+)", line)))
    assert forms["scatterv"] == {("sendbuf", "sendcounts", "displs", "sendtype")}
    assert [name for name, marks in forms.items() if len(marks) > 1] == []
