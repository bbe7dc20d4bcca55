"""Has a job's checker read a launch that has ended, and lets its findings bear on the verdict."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from matrix.core.protocol.diagnosis import (
    Cause,
    Checked,
    Diagnosis,
    Place,
    Severity,
    Verdict,
    merged,
)
from matrix.core.protocol.job import Job
from matrix.core.protocol.limits import SANITIZER_STATUS
from matrix.runner.instruments.checked_launch import CheckedLaunch
from matrix.runner.launch.launch import Launch


def noise_of(job: Job, probe: Launch) -> set[str]:
    if job.get("checker", "mpi") == "mpi":
        return set()
    from matrix.runner.instruments import memory as memory

    return memory.noise_of(job["checker"], _as_checked(job, probe))


def check_launch(job: Job, ended: Launch, noise: Collection[str]) -> Checked | None:
    if "checker" not in job:
        return None
    from matrix.runner.instruments import memory as memory
    from matrix.runner.instruments.mpi import rules

    checker, launch = job["checker"], _as_checked(job, ended)
    checked = rules.check(launch) if checker == "mpi" else memory.check(checker, launch, noise)
    findings = [replace(each, checker=checker) for each in checked.findings]
    return replace(checked, findings=tuple(findings))


def of_all_launches(checker: str, launches: Mapping[int, Checked]) -> Checked:
    """Join the accounts of a script's launches, which are given by their numbers."""
    findings = merged(finding for each in launches.values() for finding in each.findings)
    not_checked = [phrase for each in launches.values() for phrase in each.not_checked]
    unseen = {number: each.inactive for number, each in sorted(launches.items()) if each.inactive}
    if len(unseen) == len(launches):
        return Checked(checker, findings, inactive=next(iter(unseen.values()), "nothing ran"))
    for reason in dict.fromkeys(unseen.values()):
        numbers = ", ".join(str(number) for number in unseen if unseen[number] == reason)
        not_checked.append(f"the launches numbered {numbers}: {reason}")
    return Checked(checker, findings, tuple(dict.fromkeys(not_checked)))


def in_the_light_of(checked: Checked | None, diagnosis: Diagnosis) -> Diagnosis:
    """Return the diagnosis of a checked run. A failure stays, unless the checker caused it."""
    if checked is None:
        return diagnosis
    if checked.checker == "valgrind" and diagnosis.signal == "SIGILL":
        failure = "valgrind may not know an instruction of the program or of the MPI (SIGILL)"
        return Diagnosis(Cause.SETUP, failure)
    deciding = [each for each in checked.findings if each.severity is Severity.ERROR]
    if checked.checker == "asan" and diagnosis.status == SANITIZER_STATUS:
        deciding = list(checked.findings)
    elif diagnosis.verdict is not Verdict.PASS:
        return diagnosis
    if deciding:
        first = merged(deciding)[0]
        place = Place(first.call, location=first.location)
        return Diagnosis(Cause.FINDING, first.message, first.rank, place=place, finding=first.kind)
    if checked.inactive and diagnosis.verdict is Verdict.PASS:
        failure = f"the checker `{checked.checker}` was not active: {checked.inactive}"
        return Diagnosis(Cause.SETUP, failure)
    return diagnosis


def _as_checked(job: Job, ended: Launch) -> CheckedLaunch:
    return CheckedLaunch(ended.check_folder, ended, ended.sources, job["stack_tools"])
