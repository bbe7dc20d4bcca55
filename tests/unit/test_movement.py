"""When a job that ran out of time may be called stuck."""

import pytest

from matrix.runner.launch.sampling import ThreadHistory, movement_of


def thread(cpu=0.0, switches=0, runnable=False, timed=False, after=(), **fields):
    stack = {"id": 1, "call": "", "function": "f", "line": "a.c:1", "own": True, "waits": ""}
    stack |= {"is_cut": False, **fields}
    start = {"runnable": False, "cpu_seconds": 0.0, "switches": 0, "timed": False}
    end = {"runnable": runnable, "cpu_seconds": cpu, "switches": switches, "timed": timed}
    return ThreadHistory(stack, stack | dict(after), [start, end, end])


def spinning(cpu=2.0, switches=0, call="MPI_Recv", **more):
    return thread(cpu, switches, runnable=True, call=call, **more)


HELPER = thread(own=False, line="", waits="outside")
CUT = {"call": "", "line": "", "own": False, "is_cut": True}


@pytest.mark.parametrize(
    ("threads", "ranks", "movement"),
    [
        ([spinning(), HELPER], 2, "stuck"),
        ([spinning(), thread()], 2, "stuck"),  # the second waits for a lock, or joins the first
        ([spinning(), thread(waits="sleep")], 2, "moving"),
        ([spinning(), thread(cpu=1, runnable=True)], 2, "moving"),
        ([spinning(after={"call": ""})], 2, "moving"),  # the MPI has called the program back
        ([spinning(), ThreadHistory(None, thread().after)], 2, "moving"),
        ([spinning(), thread(waits="outside")], 2, "not-seen"),
        ([spinning(), thread(timed=True)], 2, "not-seen"),
        ([spinning(), thread(cpu=1, runnable=True, own=False)], 2, "not-seen"),
        ([spinning(call="MPI_Init_thread")], 2, "not-seen"),
        ([spinning(after=CUT)], 2, "not-seen"),
        ([spinning(**CUT, after=spinning().after)], 2, "not-seen"),
        ([spinning(), thread(**CUT)], 2, "stuck"),  # an idle helper's stack does not matter
        ([spinning(), spinning(cpu=0.1)], 2, "starved"),
        ([spinning(cpu=1, switches=250)], 64, "starved"),
        ([spinning(cpu=1, switches=90_000)], 64, "stuck"),  # ranks that yield get many turns
    ],
)
def test_stuck_needs_every_thread_to_have_had_its_chance(threads, ranks, movement):
    assert movement_of(threads, ranks, all_trapped=True) == movement


def test_without_its_traps_a_job_is_not_called_stuck():
    assert movement_of([spinning()], 2, all_trapped=False) == "not-seen"
