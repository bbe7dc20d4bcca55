import pytest

from matrix.core.protocol.diagnosis import Cause, Diagnosis, Limit, Place
from matrix.core.protocol.messages import Report
from matrix.investigate.doctor import conclude, trials_for
from matrix.lab.worker import Outcome
from tests.builders import a_cell, a_plan

TRIALS = {trial.name: trial for trial in trials_for(["checkpoint", "nfs3"])}
CRASH = {"kind": Cause.SIGNAL, "rank": 0, "signal": "SIGSEGV"}


def concluded(name, planned=True, **diagnosis):
    plan = a_plan(a_cell()) if planned else None
    return conclude(TRIALS[name], Outcome(a_cell(), Report(Diagnosis(**diagnosis)), plan))


def test_an_environment_that_is_asked_for_is_tried_once():
    names = [trial.name for trial in trials_for(["checkpoint", "nfs3"])]
    assert names == ["single", "ptrace", "memory limit", "two-node", "nfs3", "checkpoint"]


@pytest.mark.parametrize(
    ("name", "diagnosis"),
    [
        ("single", {"kind": Cause.PASSED}),
        ("ptrace", CRASH | {"place": Place(location="trial.c:20")}),
        ("memory limit", {"kind": Cause.LIMIT, "limit": Limit.MEMORY}),
    ],
)
def test_the_right_outcome_needs_no_remedy(name, diagnosis):
    result = concluded(name, **diagnosis)
    assert (result.cause, result.remedy) == ("", "")


@pytest.mark.parametrize(
    ("name", "diagnosis", "cause", "remedy"),
    [
        ("ptrace", CRASH, "left no stack", "ptrace_scope=1"),
        ("memory limit", {"kind": Cause.PASSED}, "more memory than it was given", "cgroup v2"),
        ("two-node", {"kind": Cause.SETUP, "message": "node1 is mute"}, "is mute", "aardvark-dns"),
        ("checkpoint", {"kind": Cause.HOST_LACKS, "message": "refused"}, "refused", "as root"),
        ("single", CRASH, "a correct program gave `crash`", "docker run"),
    ],
)
def test_a_failure_has_its_cause_and_its_remedy(name, diagnosis, cause, remedy):
    result = concluded(name, **diagnosis)
    assert cause in result.cause
    assert remedy in result.remedy


def test_an_image_that_cannot_be_built_is_not_blamed_on_containers():
    result = concluded("single", planned=False, kind=Cause.SETUP, message="cannot build base")
    assert "https_proxy" in result.remedy
