"""The judge against what real MPIs did. `python -m tests.launches` records the launches again."""

import pytest

from matrix.core.adapters import adapter_for
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.runner.judge.judge import judge
from tests.builders import a_cell, a_plan
from tests.launches import launch_from, recordings

RECORDINGS = recordings()
# What each program was written to do, so that a new recording cannot bless a wrong diagnosis.
PLANTED = {
    "pass": (Cause.PASSED, None),
    "talk": (Cause.PASSED, None),
    "return-11": (Cause.EXIT_STATUS, 1),
    "exit-early": (Cause.EXIT_STATUS, 1),
    "no-finalize": (Cause.NO_FINALIZE, 1),
    "wrong-line": (Cause.FORBIDDEN_OUTPUT, 1),
    "abort": (Cause.ABORT, 1),
    "abort-zero": (Cause.ABORT, 1),
    "segfault": (Cause.SIGNAL, 1),
    "assert": (Cause.SIGNAL, 1),
    "sigterm": (Cause.SIGNAL, 1),
    "error": (Cause.MPI_ERROR, 1),
    "hang": (Cause.TIMEOUT, None),
    "launcher-crashes": (Cause.LAUNCHER_FAILED, None),
    "skip": (Cause.SKIP_STATUS, None),
    "python-error": (Cause.MPI_ERROR, 1),
    "python-raise": (Cause.ABORT, 1),
}


@pytest.mark.parametrize(("build", "variant"), RECORDINGS)
def test_a_recorded_launch_gets_its_diagnosis(build, variant):
    recorded, (cause, rank) = RECORDINGS[build, variant], PLANTED[variant]
    job = a_plan(a_cell(build, source="main.py" if "python" in variant else "main.c")).job
    launch = launch_from(recorded["launch"])
    found = judge(launch, job["patterns"], job["checks"], job["library"] | {"folders": []})
    assert found == adapter_for(Diagnosis).validate_python(recorded["diagnosis"])
    assert found.kind is cause
    assert rank in (None, found.rank)


def test_every_ending_is_recorded_for_both_families():
    seen = {(build.partition("-")[0], variant) for build, variant in RECORDINGS}
    assert seen == {(family, variant) for family in ("mpich", "openmpi") for variant in PLANTED}
