"""Decides whose fault a memory checker's report is. The program is accused only when it is sure."""

from matrix.core.protocol.finding import Blame, Finding, Severity, Site
from matrix.runner.checkers.memory.fault import MemoryFault, Stack, split_at_the_program

_FRAMES_KEPT = 12
_STAY_INSIDE = "Keep the index or the length inside the array, or make the array larger."
_MENDS = {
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


def finding_for(fault: MemoryFault) -> Finding:
    called, own = split_at_the_program(fault.stack)
    blame, is_sure = _blame(fault)
    calls = [each.mpi_call for each in called if each.mpi_call]
    mend = _STAY_INSIDE if fault.is_overrun else _MENDS.get(fault.kind, "")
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


def is_the_librarys_overrun(fault: MemoryFault) -> bool:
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
