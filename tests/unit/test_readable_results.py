"""Whatever a reply holds, the results folder opens again, with all its cells."""

import json
import math

import pytest

from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import LaunchReport, Report, SuiteTestReport
from matrix.results.folder import ResultsFolder, writing
from tests.builders import HOSTILE, a_result
from tests.unit import test_reruns

engine = test_reruns.engine


def a_report(text="", seconds=1.0, status=1):
    failed = Diagnosis(Cause.EXIT_STATUS, text, rank=0, status=status)
    return Report(
        failed,
        text,
        stacks=text,
        seconds=seconds,
        warnings=[text],
        launches=[LaunchReport(command=text, typed=text, diagnosis=failed, stacks=text)],
        tests=[SuiteTestReport(name=text, diagnosis=failed, seconds=seconds)],
    )


@pytest.mark.parametrize(
    "odd",
    [
        {"seconds": math.nan},
        {"seconds": -math.inf},
        {"seconds": 1.7e308},
        {"status": 10**30},
        {"text": f"{HOSTILE}\ud800 {'9' * 5000}"},
    ],
    ids=range(5),
)
def test_no_reply_closes_the_folder(command, engine, odd):
    engine.script = [a_report(**odd)]
    command(*test_reruns.RUN, "-n1,2", "-j1", status=1)
    assert [cell["verdict"] for cell in command.cells()] == ["wrong", "pass"]
    json.dumps(command.cells(), allow_nan=False)
    for form in ("markdown", "junit", "html"):
        command("report", f"--format={form}")
    command("show", "n1")
    command("merge", "results", "--results=whole")


def test_a_cell_that_cannot_be_mended_is_broken_and_costs_no_other(here):
    with writing(here) as folder:
        folder.add(a_result(repro="odd", warnings=(b"bytes",)))
        folder.add(a_result(settings={"checkpoint-on": "9" * 5000}))
    assert [each.verdict for each in ResultsFolder(here).results.values()] == ["broken", "pass"]
