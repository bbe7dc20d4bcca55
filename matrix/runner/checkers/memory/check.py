"""Gives a memory checker's account of a launch, without the library's noise."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from matrix.core.protocol.finding import Blame, Checked, Finding, merged
from matrix.runner.checkers.checked_launch import CheckedLaunch
from matrix.runner.checkers.memory import arguments, sanitizers, valgrind
from matrix.runner.checkers.memory.blame import finding_for, is_the_librarys_overrun

READERS = {"asan": sanitizers.faults, "valgrind": valgrind.faults}


def noise_of(checker: str, control: CheckedLaunch) -> set[str]:
    """Return the signature of all that a correct program drew."""
    return {fault.signature for fault in READERS[checker](control)}


def check(checker: str, launch: CheckedLaunch, noise: Collection[str]) -> Checked:
    faults = list(dict.fromkeys(READERS[checker](launch)))
    overran = {fault.rank for fault in faults if is_the_librarys_overrun(fault)}
    findings = list(arguments.findings(launch, overran))
    for fault in faults:
        finding = finding_for(fault)
        if finding.blame is Blame.PROGRAM or fault.signature not in noise:
            findings.append(finding)
    unseen = set(range(launch.size)) - arguments.checked_ranks(launch)
    return Checked(
        checker,
        merged(_without_consequences(findings)),
        not_checked=tuple(_not_checked(checker, launch)),
        inactive=f"rank {min(unseen)} made no MPI call under it" if unseen else "",
    )


def _without_consequences(findings: list[Finding]) -> Iterator[Finding]:
    """A library is not to blame for what it does with wrong arguments, or after a wrong access."""
    errors = [each for each in findings if each.accuses_the_program]
    is_in_doubt = bool(errors) or any(each.kind == arguments.TOO_SMALL for each in findings)
    for finding in findings:
        same_line = [each for each in errors if each.location == finding.location]
        if finding.accuses_the_program:
            yield _with_its_block(finding, findings)
        elif not is_in_doubt or (finding.blame is Blame.PROGRAM and not same_line):
            yield finding
        elif not same_line:
            yield replace(finding, blame=Blame.UNKNOWN)


def _with_its_block(finding: Finding, findings: list[Finding]) -> Finding:
    """Add where a buffer was allocated, which only the report of an access can tell."""
    if finding.kind != arguments.TOO_SMALL:
        return finding
    accesses = (each for each in findings if each.location == finding.location and each.sites)
    return replace(finding, sites=next(accesses, finding).sites)


def _not_checked(checker: str, launch: CheckedLaunch) -> Iterator[str]:
    if arguments.has_old_headers(launch):
        yield "the sizes of the buffers that MPI calls are given, since this MPI is older than 3.0"
    if checker == "valgrind" and any(rank.spawn for rank in launch.ended.ranks):
        yield "processes that MPI_Comm_spawn starts"
