import shlex

import pytest

from matrix.core.model.cell import Options
from matrix.core.protocol.diagnosis import Verdict
from matrix.reports.rerun import rerun_command
from matrix.reports.terminal import render
from matrix.reports.view import View
from matrix.results.status import GridStatus
from tests.builders import BUILDS, a_result, a_run

HANG = {"allowed": (Verdict.HANG,), "expected_reason": "a known race"}


def text_of(results):
    return "\n".join(line.plain for line in render(View(results, str, lambda result: "rerun"), 80))


def test_every_build_fits_80_columns():
    names = ["file-view", "inflight-checkpoint", "issend-flood", "column-scatter", "block-read"]
    text = text_of([a_result(mpi=mpi, repro=name) for mpi in BUILDS for name in names])
    assert max(map(len, text.splitlines())) <= 80
    assert text.count(" pass") == len(names) * len(BUILDS) + 1
    assert all(f"\n{mpi} " in text for mpi in BUILDS)


def test_marks_say_all_without_colour():
    runs = tuple(a_run(Verdict(verdict), 1, "") for verdict in ["hang"] * 3 + ["pass"] * 7)
    results = [
        a_result("hang", "mpich-3.2.1", runs=runs),
        a_result("hang", "mpich-3.3.2", **HANG),
        a_result("pass", "mpich-3.4.1", **HANG),
    ]
    assert "bug n2  hang 3/10!  (hang)  pass!" in text_of(results)
    assert "pass, but expected hang" in text_of(results)


def test_one_failure_is_told_once_whichever_rank_had_it():
    reasons = {"mpich-3.2.1": "rank 0 died of SIGSEGV", "mpich-3.3.2": "rank 1 died of SIGSEGV"}
    text = text_of([a_result("crash", mpi, reason=reason) for mpi, reason in reasons.items()])
    assert text.count("died of") == text.count("$ rerun") == 1
    assert all(f"bug/{mpi}/single/n2" in text for mpi in reasons)


def test_output_cannot_act_on_the_terminal():
    hostile = "\x1b[2J\x9b\u202e[bold]"
    text = text_of([a_result("wrong", reason=hostile, options=Options({"A": hostile}))])
    assert text.count(r"\x1b[2J\x9b\u202e[bold]") == 2


def test_the_rerun_command_survives_a_shell():
    options = Options({"A": "$(x) y"}, ("-DB=a b",), ("; ls",), timeout=5)
    words = shlex.split(rerun_command(a_result(options=options), "my bug.c"))
    assert words[2] == "my bug.c"
    assert words[-8:] == [
        "--var",
        "A=$(x) y",
        "--cflags",
        "'-DB=a b'",
        "--timeout",
        "5",
        "--",
        "; ls",
    ]


@pytest.mark.parametrize(
    ("results", "status"),
    [
        ([a_result(), a_result("skip"), a_result("hang", **HANG)], 0),
        ([a_result("pass", **HANG)], 1),
        ([a_result("nobuild")], 1),
        ([a_result("crash"), a_result("broken")], 3),
        ([a_result("skip")], 3),
    ],
)
def test_exit_status(results, status):
    assert GridStatus(results).exit_status == status
