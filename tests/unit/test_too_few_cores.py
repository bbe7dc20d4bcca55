"""A launcher that refuses a job for want of cores."""

import pytest

from matrix.runner.launch.records import Calls, Output, Record
from tests.unit.test_judge import OPEN_MPI, judged, record

UNMAPPED = "Mapper result:  Out of resource\n  Application: ./a\n  Binding policy:  {}\n"


@pytest.mark.parametrize(
    ("said", "verdict"),
    [
        ("that would result in binding more\nprocesses than cpus on a resource", "skip"),
        ("would require binding\nprocesses to more cpus than are available in", "skip"),
        (UNMAPPED.format("CORE"), "skip"),
        (UNMAPPED.format("NONE"), "broken"),
        ("The mapping request contains an unrecognized modifier", "broken"),
    ],
)
def test_only_a_want_of_cores_makes_a_refusal_a_skip(said, verdict):
    unstarted = Record({}, Output("", False, [0], [0.0]), Calls())
    assert judged(unstarted, cell=OPEN_MPI, launcher=record(said, exit=1)).verdict == verdict
