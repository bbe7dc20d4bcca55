"""Finds out what a host can do, by running small cells whose right outcome is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from matrix.core.model.build import Build
from matrix.core.model.cell import Cell, Grid
from matrix.core.paths import CONTAINERS
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Limit
from matrix.engines.engine import Engine, Installer
from matrix.inputs.expand import expand
from matrix.lab.resources import SessionPool
from matrix.lab.worker import Outcome, Worker, WorkerContext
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
class HostTrial:
    """A host trial is a cell that shows one ability, and the remedy for a host that lacks it."""

    name: str
    environment: str
    remedy: str
    grid: Grid = _PROGRAM
    succeeded: Callable[[Diagnosis], bool] = _passed
    shortfall: str = ""  # what it means if the cell gets a verdict, but not the right one


@dataclass(frozen=True)
class TrialResult:
    """A trial result has the cause of a failure and its remedy. A success has neither."""

    trial: HostTrial
    cause: str = ""
    remedy: str = ""


def _trial_of(environment: str) -> HostTrial:
    return HostTrial(environment, environment, ENVIRONMENTS[environment].remedy)


_USUAL_TRIALS = (
    _trial_of("single"),
    HostTrial(
        "ptrace",
        "single",
        "Stacks need ptrace: run `sudo sysctl kernel.yama.ptrace_scope=1` where the cells run."
        " Containers under emulation have none, so leave DOCKER_DEFAULT_PLATFORM unset.",
        replace(_PROGRAM, args=("crash",)),
        _has_a_stack,
        "a rank that crashed left no stack",
    ),
    HostTrial(
        "memory limit",
        "single",
        "A rootless engine needs cgroup v2, with `Delegate=memory pids` in systemd's user@.service."
        " Otherwise, boot the host with cgroup_enable=memory.",
        replace(_PROGRAM, args=("memory",), memory=0.25),
        _met_the_limit,
        "a rank took more memory than it was given, and we did not see that",
    ),
    _trial_of("two-node"),
    _trial_of("nfs3"),
)


def trials_for(further_environments: Sequence[str]) -> list[HostTrial]:
    trials = [*_USUAL_TRIALS, *map(_trial_of, further_environments)]
    return list({trial.name: trial for trial in trials}.values())


def run_trials(
    trials: Sequence[HostTrial],
    engine: Engine,
    installer: Installer,
    builds: Sequence[Build],
    on_start: Callable[[Cell], None],
) -> list[TrialResult]:
    """Run the trials in turn. If the first fails, so would all others, and they are left out."""
    results: list[TrialResult] = []
    worker = Worker(WorkerContext(installer, SessionPool(engine), 1, remembers=False))
    try:
        for trial in trials:
            # Where there is a choice, this is MPICH, which is the quicker to install and to start.
            mpi = ENVIRONMENTS[trial.environment].default_builds[-1:]
            (cell,) = expand([replace(trial.grid, env=(trial.environment,), mpi=mpi)], builds, {})
            on_start(cell)
            results.append(conclude(trial, next(worker.outcomes(cell))))
            if results[0].cause:
                break
    finally:
        worker.release()
    return results


def conclude(trial: HostTrial, outcome: Outcome) -> TrialResult:
    report = outcome.report
    if trial.succeeded(report.diagnosis):
        return TrialResult(trial)
    if outcome.plan is None and report.diagnosis.kind is Cause.SETUP:
        return TrialResult(trial, report.reason, _CANNOT_INSTALL)
    if report.verdict.is_judged:
        cause = trial.shortfall or f"a correct program gave `{report.verdict}`: {report.reason}"
        return TrialResult(trial, cause, trial.remedy)
    return TrialResult(trial, report.reason, trial.remedy)
