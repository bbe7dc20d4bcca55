import pytest

from matrix.core.errors import BrokenError
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Limit, Place
from matrix.investigate.doctor import doctor, host_tests
from tests.scripted import ScriptedLab

TESTS = {test.name: test for test in host_tests(["checkpoint", "nfs3"])}
CRASH = {"kind": Cause.SIGNAL, "rank": 0, "signal": "SIGSEGV"}


@pytest.fixture
def concluded(tmp_path):
    def conclude(name, **diagnosis):
        return doctor(ScriptedLab(tmp_path, lambda cell: Diagnosis(**diagnosis)), [TESTS[name]])[0]

    return conclude


def test_an_environment_that_is_asked_for_is_tried_once():
    names = [test.name for test in host_tests(["checkpoint", "nfs3"])]
    assert names == ["single", "ptrace", "memory limit", "two-node", "nfs3", "checkpoint"]


@pytest.mark.parametrize(
    ("name", "diagnosis"),
    [
        ("single", {"kind": Cause.PASSED}),
        ("ptrace", CRASH | {"place": Place(location="trial.c:20")}),
        ("memory limit", {"kind": Cause.LIMIT, "limit": Limit.MEMORY}),
    ],
)
def test_the_right_outcome_needs_no_remedy(concluded, name, diagnosis):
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
def test_a_failure_has_its_cause_and_its_remedy(concluded, name, diagnosis, cause, remedy):
    result = concluded(name, **diagnosis)
    assert cause in result.cause
    assert remedy in result.remedy


def test_an_image_that_cannot_be_built_is_not_blamed_on_containers(tmp_path):
    def install(request):
        raise BrokenError("cannot build base")

    lab = ScriptedLab(tmp_path)
    lab.installer.install = install
    (result,) = doctor(lab, list(TESTS.values()))
    assert "https_proxy" in result.remedy
