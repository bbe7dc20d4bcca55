"""Finds out what a host can do, by running small cells whose right outcome is known."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.cell import Grid
from matrix.core.paths import CONTAINERS
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Limit
from matrix.inputs.builds import catalogue
from matrix.inputs.expand import expand
from matrix.lab.lab import Lab
from matrix.platforms.environments import ENVIRONMENTS

_PROGRAM = Grid(repro=(str(CONTAINERS / "trials/trial.c"),), ranks=(2,), timeout=300)
_CANNOT_INSTALL = (
    "Builds come from Debian, conda-forge and PyPI. Check the network and the free disk; behind a"
    " proxy, set https_proxy, and SSL_CERT_FILE if it has its own certificate authority."
)


def _passed(diagnosis: Diagnosis) -> bool:
    return diagnosis.kind is Cause.PASSED


def _has_a_stack(diagnosis: Diagnosis) -> bool:
    return diagnosis.kind is Cause.SIGNAL and bool(diagnosis.place and diagnosis.place.location)


def _met_the_limit(diagnosis: Diagnosis) -> bool:
    return diagnosis.limit is Limit.MEMORY


@dataclass(frozen=True)
class HostTest:
    """A cell that shows one ability, and the remedy for a host that lacks it."""

    name: str
    environment: str
    remedy: str
    grid: Grid = _PROGRAM
    succeeded: Callable[[Diagnosis], bool] = _passed
    shortfall: str = ""  # what it means if the cell gets a verdict, but not the right one


@dataclass(frozen=True)
class HostTestResult:
    test: HostTest
    cause: str = ""  # a success has none
    remedy: str = ""


def _test_of(environment: str) -> HostTest:
    return HostTest(environment, environment, ENVIRONMENTS[environment].remedy)


_USUAL_TESTS = (
    _test_of("single"),
    HostTest(
        "ptrace",
        "single",
        "Stacks need ptrace: run `sudo sysctl kernel.yama.ptrace_scope=1` where the cells run."
        " Containers under emulation have none, so leave DOCKER_DEFAULT_PLATFORM unset.",
        replace(_PROGRAM, args=("crash",)),
        _has_a_stack,
        "a rank that crashed left no stack",
    ),
    HostTest(
        "memory limit",
        "single",
        "A rootless engine needs cgroup v2, with `Delegate=memory pids` in systemd's user@.service."
        " Otherwise, boot the host with cgroup_enable=memory.",
        replace(_PROGRAM, args=("memory",), memory=0.25),
        _met_the_limit,
        "a rank took more memory than it was given, and we did not see that",
    ),
    _test_of("two-node"),
    _test_of("nfs3"),
)


def host_tests(further_environments: Sequence[str]) -> list[HostTest]:
    tests = [*_USUAL_TESTS, *map(_test_of, further_environments)]
    return list({test.name: test for test in tests}.values())


def doctor(lab: Lab, tests: Sequence[HostTest]) -> list[HostTestResult]:
    """Run the tests in turn. If the first fails, so would all others, and they are left out."""
    results: list[HostTestResult] = []
    for test in tests:
        results.append(_run(lab, test))
        if results[0].cause:
            break
    return results


def _run(lab: Lab, test: HostTest) -> HostTestResult:
    # Where there is a choice, this is MPICH, which is the quicker to install and to start.
    mpi = ENVIRONMENTS[test.environment].default_builds[-1:]
    (cell,) = expand([replace(test.grid, env=(test.environment,), mpi=mpi)], catalogue(), {})
    try:
        with contextlib.suppress(UnavailableError):  # the trial says why
            lab.install(cell)
    except BrokenError as error:
        return HostTestResult(test, str(error), _CANNOT_INSTALL)
    (trial,) = lab.trials([cell])
    if test.succeeded(trial.diagnosis):
        return HostTestResult(test)
    if trial.verdict.is_judged:
        cause = test.shortfall or f"a correct program gave `{trial.verdict}`: {trial.reason}"
        return HostTestResult(test, cause, test.remedy)
    return HostTestResult(test, trial.reason, test.remedy)
