"""Reads what `containers/preloads/buffers.c` noted about the arguments of MPI calls."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from matrix.core.protocol.finding import Blame, Finding, Severity
from matrix.runner.checkers.checked_launch import CheckedLaunch
from matrix.runner.checkers.memory.fault import rank_of, start_of

TOO_SMALL = "buffer-too-small"
_NOTE = re.compile(r"^(short|unset)\t([012])\t(\w+)\t(.*?)\t(\d+)\t(\d+)\t(.*)\n", re.MULTILINE)
_IF_TOUCHED, _CERTAIN = "1", "2"
_OURS = re.compile(r"buffers\.so|libasan")
# These hand on the program's arguments as they are.
_BINDING = re.compile(r"libmpi_(?:mpifh|usempi|cxx)|libmpi(?:ch)?(?:fort|cxx)|MPI\.")
_LIBRARY = re.compile(r"libmpi(?:ch)?\.|mca_|libmca_|libopen")
_MENDS = {
    "short": (
        "Make it as large as the call's counts say, or lower the count. A count is of elements, not"
        " bytes, and in a gather, a scatter or an all-to-all it is for each rank."
    ),
    "unset": "Give it a value before the call.",
}


@dataclass(frozen=True)
class _Caller:
    """A caller is the code that gave an MPI call its arguments."""

    location: str
    blame: Blame


def checked_ranks(launch: CheckedLaunch) -> set[int | None]:
    """Return the ranks that made an MPI call with the checker in their process."""
    return {rank_of(file) for file in launch.folder.glob("*.buffers")}


def has_old_headers(launch: CheckedLaunch) -> bool:
    return any(start_of(file).startswith("old\n") for file in launch.folder.glob("*.buffers"))


def findings(launch: CheckedLaunch, overran: Collection[int | None]) -> Iterator[Finding]:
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
                TOO_SMALL if kind == "short" else "uninitialised-argument",
                Severity.ERROR if is_an_error else Severity.WARNING,
                caller.blame,
                rank,
                caller.location,
                _message(kind, call, argument, int(needed), int(held)),
                call=call,
                mend=_MENDS[kind] if caller.blame is Blame.PROGRAM else "",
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
