"""Decides whose fault each report of `asan` or `valgrind` is.

The program is accused only when that is sure. `containers/preloads/buffers.c` helps, by noting the
arguments of MPI calls.
"""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from matrix.core.protocol.diagnosis import Blame, Checked, Finding, Severity, Site, merged
from matrix.runner.instruments.memory_reports import (
    MemoryFault,
    Stack,
    memory_faults,
    rank_of,
    split_at_the_program,
    start_of,
)
from matrix.runner.launch.instrument import CheckedLaunch

_TOO_SMALL = "buffer-too-small"
_NOTE = re.compile(r"^(short|unset)\t([012])\t(\w+)\t(.*?)\t(\d+)\t(\d+)\t(.*)\n", re.MULTILINE)
_IF_TOUCHED, _CERTAIN = "1", "2"
_OURS = re.compile(r"buffers\.so|libasan")
# These hand on the program's arguments as they are.
_BINDING = re.compile(r"libmpi_(?:mpifh|usempi|cxx)|libmpi(?:ch)?(?:fort|cxx)|MPI\.")
_LIBRARY = re.compile(r"libmpi(?:ch)?\.|mca_|libmca_|libopen")
_ARGUMENT_FIXES = {
    "short": (
        "Make it as large as the call's counts say, or lower the count. A count is of elements, not"
        " bytes, and in a gather, a scatter or an all-to-all it is for each rank."
    ),
    "unset": "Give it a value before the call.",
}
_FRAMES_KEPT = 12
_STAY_INSIDE = "Keep the index or the length inside the array, or make the array larger."
_SUGGESTED_FIXES = {
    "heap-use-after-free": "Free the block only after its last use.",
    "stack-use-after-scope": "Declare the variable where it lives for as long as it is used.",
    "double-free": "Free each block once.",
    "bad-free": "Free only what malloc returned.",
    "invalid-free": "Free each block once, and only what malloc returned.",
    "invalid-read": "Keep the access inside the block, and free the block after its last use.",
    "invalid-write": "Keep the access inside the block, and free the block after its last use.",
    "index-out-of-bounds": _STAY_INSIDE,
    "null-pointer": "Allocate the memory first, and check that the allocation worked.",
    "division-by-zero": "Test the divisor first. It may be 0 for only some rank counts.",
    "signed-integer-overflow": "Compute in a wider type, such as long or MPI_Aint.",
    "missing-return": "Return a value on every path.",
    "uninitialised-value": "Give every variable a value before it is read.",
}


def check(
    checker: str, launch: CheckedLaunch, false_reports: Collection[str], follows_spawns: bool
) -> Checked:
    faults = list(dict.fromkeys(memory_faults(launch)))
    overran = {fault.rank for fault in faults if _is_the_librarys_overrun(fault)}
    findings = list(_argument_findings(launch, overran))
    for fault in faults:
        finding = finding_for(fault)
        if finding.blame is Blame.PROGRAM or fault.signature not in false_reports:
            findings.append(finding)
    notes, not_checked = list(launch.folder.glob("*.buffers")), []
    if any(start_of(file).startswith("old\n") for file in notes):
        not_checked.append(
            "the sizes of the buffers that MPI calls are given, since this MPI is older than 3.0"
        )
    if launch.has_spawned and not follows_spawns:
        not_checked.append("processes that MPI_Comm_spawn starts")
    unseen = set(range(launch.size)) - set(map(rank_of, notes))
    inactive = f"rank {min(unseen)} made no MPI call under it" if unseen else ""
    findings = [replace(each, checker=checker) for each in _without_consequences(findings)]
    return Checked(checker, merged(findings), tuple(not_checked), inactive)


def _without_consequences(findings: list[Finding]) -> Iterator[Finding]:
    """A library is not to blame for what it does with wrong arguments, or after a wrong access."""
    errors = [each for each in findings if each.accuses_the_program]
    is_in_doubt = bool(errors) or any(each.kind == _TOO_SMALL for each in findings)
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
    if finding.kind != _TOO_SMALL:
        return finding
    accesses = (each for each in findings if each.location == finding.location and each.sites)
    return replace(finding, sites=next(accesses, finding).sites)


@dataclass(frozen=True)
class _Caller:
    location: str
    blame: Blame


def _argument_findings(launch: CheckedLaunch, overran: Collection[int | None]) -> Iterator[Finding]:
    """`overran` has the ranks in which the library was seen to leave the program's memory."""
    callers: dict[str, _Caller] = {}
    for file in sorted(launch.folder.glob("*.buffers")):
        rank = rank_of(file)
        for kind, certainty, call, argument, needed, held, stack in _NOTE.findall(start_of(file)):
            if stack not in callers:
                callers[stack] = _caller(stack, launch)
            caller = callers[stack]
            is_certain = certainty == _CERTAIN or (certainty == _IF_TOUCHED and rank in overran)
            is_an_error = is_certain and caller.blame is Blame.PROGRAM
            yield Finding(
                _TOO_SMALL if kind == "short" else "uninitialised-argument",
                Severity.ERROR if is_an_error else Severity.WARNING,
                caller.blame,
                rank,
                caller.location,
                _message(kind, call, argument, int(needed), int(held)),
                call=call,
                mend=_ARGUMENT_FIXES[kind] if caller.blame is Blame.PROGRAM else "",
            )


def _message(kind: str, call: str, argument: str, needed: int, held: int) -> str:
    if kind == "unset":
        return f"{argument} that is given to {call} was never set"
    if not needed:
        return f"{argument} of {call} does not cover all that its count and datatype describe"
    if not held:
        return f"{argument} of {call} is not there: it has been freed, or the pointer is wrong"
    return f"{argument} of {call} is too small: it has {held} bytes, and the call says {needed}"


def _caller(stack: str, launch: CheckedLaunch) -> _Caller:
    """The program answers only for a call that it made itself, and not through another library."""
    blame, is_python = Blame.PROGRAM, False
    for frame in stack.split("\t"):
        address, _, module = frame.partition(":")
        name = os.path.basename(module)
        if _OURS.match(name) or _BINDING.match(name):
            is_python = is_python or name.startswith("MPI.")
            continue
        if _LIBRARY.match(name):
            blame = Blame.LIBRARY if blame is Blame.PROGRAM else blame
            continue
        if is_python:  # whose lines are not on this stack
            break
        if lines := launch.own_lines(module, [int(address, 16)]):
            return _Caller(lines[int(address, 16)], blame)
        if blame is Blame.PROGRAM:
            blame = Blame.UNKNOWN
    return _Caller("", blame)


def finding_for(fault: MemoryFault) -> Finding:
    called, own = split_at_the_program(fault.stack)
    blame, is_sure = _blame(fault)
    calls = [each.mpi_call for each in called if each.mpi_call]
    mend = _STAY_INSIDE if fault.is_overrun else _SUGGESTED_FIXES.get(fault.kind, "")
    stack = [each for each in called if each.module != "buffers.so"]
    stack += [each for each in own if each.is_own or each.is_in_mpi]
    return Finding(
        fault.kind,
        Severity.ERROR if fault.is_grave and is_sure else Severity.WARNING,
        blame,
        fault.rank,
        own[0].source if own else "",
        fault.message,
        call=calls[-1] if calls else "",
        sites=tuple(_sites(fault)),
        mend=mend if blame is Blame.PROGRAM else "",
        stack=tuple(map(str, stack[:_FRAMES_KEPT])) if len(stack) > 1 else (),
    )


def _is_the_librarys_overrun(fault: MemoryFault) -> bool:
    """Return whether the MPI left a block or a variable of the program's."""
    return fault.is_overrun and _is_in_mpi(fault.stack) and _is_the_programs_memory(fault)


def _blame(fault: MemoryFault) -> tuple[Blame, bool]:
    """Return who is to blame, and whether the fault is sure to be an error of somebody's."""
    called, own = split_at_the_program(fault.stack)
    if _is_in_mpi(fault.stack):
        if not _is_the_programs_memory(fault):
            return Blame.LIBRARY, True
        # buffers.c found all the memory that the arguments describe, so the library left that.
        was_checked = any(f.module == "buffers.so" and "Wait" not in f.function for f in called)
        return Blame.LIBRARY if was_checked and fault.is_overrun else Blame.UNKNOWN, True
    if not own or not all(f.is_in_the_runtime or f.module == own[0].module for f in called):
        return Blame.UNKNOWN, False  # in some other library, or in Python
    # The MPI chose the size and the life of its own blocks, and the arguments of a callback.
    is_a_callback = any(each.is_in_mpi for each in own)
    if is_a_callback or any(_is_in_mpi(stack) for _, stack in fault.history):
        return Blame.UNKNOWN, False
    return Blame.PROGRAM, True


def _is_in_mpi(stack: Stack) -> bool:
    return any(each.is_in_mpi for each in split_at_the_program(stack)[0])


def _is_the_programs_memory(fault: MemoryFault) -> bool:
    if fault.history:
        return not _is_in_mpi(fault.history[-1][1])
    return fault.is_in_a_variable


def _sites(fault: MemoryFault) -> list[Site]:
    sites = []
    for what, stack in fault.history:
        if own := split_at_the_program(stack)[1]:
            sites.append(Site(fault.rank, own[0].source, what))
    return sites
