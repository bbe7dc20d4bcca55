from dataclasses import replace

import pytest

from matrix.core.model.signature import signature_of
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Movement, Place, RanksAt
from matrix.reports.view import group_key
from matrix.results.releases import distinct_failures
from tests.builders import a_result

CRASH = Diagnosis(Cause.SIGNAL, rank=1, signal="SIGSEGV", place=Place("MPI_Send", "copy", "a.c:9"))
IN_PACK, IN_FREE = (
    replace(CRASH, place=replace(CRASH.place, frames=(f,))) for f in ("pack", "free")
)
ABORTED = replace(CRASH, signal="SIGABRT")
WRONG = Diagnosis(Cause.EXIT_STATUS, "a.c:12: rank 1 got 7 at 0x7ffd12345678", rank=1, status=1)
ERROR = Diagnosis(Cause.MPI_ERROR, "Fatal error in PMPI_Send: Invalid rank")


def hang(*calls, progress=Movement.STUCK, line=5):
    places = [RanksAt((n,), Place(call, "poll", f"a.c:{line}")) for n, call in enumerate(calls)]
    return Diagnosis(Cause.TIMEOUT, timeout=4, progress=progress, places=tuple(places))


HANG = hang("MPI_Recv", "MPI_Barrier")


@pytest.mark.parametrize(
    ("one", "other", "one_entry", "one_bug", "one_signature"),
    [
        (CRASH, replace(CRASH, rank=0), True, True, True),
        (CRASH, replace(CRASH, place=Place("MPI_Send", "memcpy", "a.c:9")), True, True, True),
        (CRASH, replace(CRASH, place=Place("MPI_Send", "copy", "a.c:4")), False, True, True),
        (CRASH, replace(CRASH, place=Place("MPI_Wait", "copy", "a.c:9")), False, True, False),
        (IN_PACK, IN_FREE, True, True, False),
        (IN_PACK, CRASH, True, True, True),
        (CRASH, ABORTED, False, False, False),
        (CRASH, HANG, False, False, False),
        (WRONG, replace(WRONG, message="a.c:12: rank 0 got 7 at 0x55aa001111"), True, True, True),
        (WRONG, replace(WRONG, message="a.c:12: rank 1 got 8 at 0x55aa001111"), False, True, True),
        (WRONG, replace(WRONG, message="a.c:12: the file is short"), False, False, False),
        (WRONG, replace(WRONG, kind=Cause.ABORT), False, False, False),
        (ERROR, replace(ERROR, message="Fatal error in MPI_Send: Invalid rank"), True, True, True),
        (ERROR, replace(ERROR, message="Fatal error in MPI_Send: Invalid tag"), False, True, False),
        (HANG, hang("MPI_Barrier", "MPI_Recv", "MPI_Recv"), True, True, True),
        (HANG, hang("MPI_Recv", "MPI_Barrier", line=3), False, True, True),
        (HANG, hang("MPI_Recv", "MPI_Recv"), False, True, False),
        (HANG, replace(HANG, progress=Movement.NOT_SEEN), False, True, True),
        (HANG, replace(HANG, progress=Movement.MOVING), False, True, False),
    ],
)
def test_each_question_overlooks_its_own_details(one, other, one_entry, one_bug, one_signature):
    first, second = a_result(diagnosis=one), a_result(diagnosis=other)
    assert (group_key(first) == group_key(second)) == one_entry
    assert (len(distinct_failures([first, second])) == 1) == one_bug
    assert signature_of(one).is_like(signature_of(other)) == one_signature


def test_a_signature_survives_a_line_number_in_the_message():
    moved = replace(WRONG, message=WRONG.message.replace("a.c:12", "a.c:3"))
    assert signature_of(moved) == signature_of(WRONG)


def test_the_wording_of_a_reason_changes_nothing():
    result = a_result(diagnosis=WRONG)
    reworded = replace(result, reason="other words")
    assert group_key(result) == group_key(reworded)
    assert distinct_failures([result, reworded]) == [[result, reworded]]


def test_an_unknown_signal_is_not_a_different_signal():
    old = a_result("crash", reason="rank 0 died of SIGBUS")
    segfault, aborted = a_result(diagnosis=CRASH), a_result(diagnosis=ABORTED)
    assert distinct_failures([old, segfault]) == [[old, segfault]]
    assert distinct_failures([old, segfault, aborted]) == [[old, segfault], [aborted]]


def test_stored_reasons_are_compared_only_with_each_other():
    seven, eight, short = (a_result("wrong", reason=r) for r in ("got 7", "got 8", "too short"))
    assert distinct_failures([seven, eight, short]) == [[seven, eight], [short]]
    assert len(distinct_failures([short, a_result(diagnosis=WRONG)])) == 1


def test_reproducers_share_a_skip_but_not_a_failure():
    for verdict, entries in [("skip", 1), ("broken", 1), ("crash", 2)]:
        assert len({group_key(a_result(verdict, repro=name)) for name in "ab"}) == entries


@pytest.mark.parametrize(
    ("one", "other", "is_alike"),
    [
        ("got 0", "got 6.9e-310", True),
        ("got 1.2D-310", "got -nan", True),
        ("rank0 got:7", "rank1 got:8", True),
        ("WRONG: bcast:5", "WRONG: reduce:7", False),
        ("info 1", "o 1", False),
    ],
)
def test_a_signature_leaves_out_numbers_and_no_word(one, other, is_alike):
    first, second = (signature_of(replace(WRONG, message=each)) for each in (one, other))
    assert (first.is_like(second), first.may_be(second)) == (is_alike, is_alike)
