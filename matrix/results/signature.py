"""Decides whether two failures are the same one.

Three callers ask, and each overlooks different details: the list under the grid (`group_key`), a
history of releases (`distinct_failures`) and `shrink` (`signature`). `remark_key` does the same for
warnings.

A result of the first release has an opaque diagnosis. Its reason is compared as one message,
and no fact is read out of it.
"""

import re
from collections.abc import Hashable, Iterable
from dataclasses import replace

from matrix.core.comparing.output import shape_of, words_of
from matrix.core.model.result import Result
from matrix.core.protocol.comparison import Difference
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Movement, Place, Verdict
from matrix.results.suites import failed_tests

# Which process came first, and where things lay in memory, differ between runs of one failure.
_PROCESS_OR_ADDRESS = re.compile(r"\b(?:rank|node|process) \d+|\b0x[0-9a-f]{9,}")
# Releases name one call `MPI_Send`, `PMPI_Send` or `internal_Send`.
_CALL_PREFIX = re.compile(r"\binternal_|\bP(?=MPI_)")
_NUMBER = re.compile(r"(?<![:\w])-?\d[\d.,-]*")
_QUOTATION = re.compile(r""": | ["']""")
_FILE_AND_LINE = re.compile(r"(?<!\S)\S+:\d+\)?:?")


def group_key(result: Result) -> Hashable:
    """Return a value that is equal for cells that one entry under the grid can describe."""
    # A skip or a fault of ours is the same event whichever reproducer met it.
    subject = None
    if result.verdict.is_judged:
        subject = (result.repro, result.as_expected, result.expected_reason)
    diagnosis = result.diagnosis
    places = frozenset(_place_key(group.place) for group in diagnosis.places)
    rest = replace(diagnosis, message=_masked(diagnosis.message), rank=None, place=None, places=())
    rest = replace(rest, difference=None)
    if diagnosis.difference:
        return result.verdict, subject, rest, _difference_key(diagnosis.difference)
    if diagnosis.test:
        rest = replace(rest, launch=0)  # a parallel suite starts its launches in any order
    return result.verdict, subject, rest, _place_key(diagnosis.place), places, failed_tests(result)


def remark_key(text: str) -> str:
    """Return a value that is equal for remarks that differ only in numbers and in what they quote.

    The text is compared, and no fact is read out of it.
    """
    return _essence(_QUOTATION.split(text, maxsplit=1)[0])


def distinct_failures(failures: Iterable[Result]) -> list[list[Result]]:
    """Split the failures of several releases into groups that may be different bugs."""
    groups: list[list[Result]] = []
    for failure in failures:
        for group in groups:
            if not any(_known_to_differ(failure, other) for other in group):
                group.append(failure)
                break
        else:
            groups.append([failure])
    return groups


def signature(diagnosis: Diagnosis) -> Hashable:
    """Return what stays equal while `shrink` removes lines and ranks from a failing program."""
    if diagnosis.verdict is Verdict.HANG:
        places = [group.place for group in diagnosis.places if group.place]
        calls = frozenset(place.mpi_call for place in places if place.mpi_call)
        return diagnosis.kind, diagnosis.progress is Movement.MOVING, calls, diagnosis.test
    if difference := diagnosis.difference:
        if diagnosis.kind is Cause.OUTPUT_DIFFERS:
            lines = (difference.expected, difference.actual)
            return diagnosis.kind, *(None if line is None else shape_of(line) for line in lines)
        return diagnosis.kind, difference.subject
    call, _ = _place_key(diagnosis.place)
    message = _essence(_FILE_AND_LINE.sub("", diagnosis.message))
    circumstances = (diagnosis.limit, diagnosis.phase, diagnosis.message_lost, diagnosis.test)
    return diagnosis.kind, diagnosis.signal, call, message, circumstances


def _difference_key(difference: Difference) -> Hashable:
    """Leave out the amounts of time and memory, and a line's known noise."""
    lines = (difference.expected or "", difference.actual or "")
    words = tuple(word.text for line in lines for word in words_of(line))
    return difference.reference, difference.subject, difference.offset, words


def _essence(message: str) -> str:
    """Return a message without its numbers, which vary between builds and rank counts."""
    return _NUMBER.sub("", _masked(message))


def _known_to_differ(one: Result, other: Result) -> bool:
    if one.verdict is not other.verdict:
        return True
    if failed_tests(one) != failed_tests(other):
        return True
    first, second = (None if r.diagnosis.is_opaque else r.diagnosis for r in (one, other))
    if first and second and _step(first) != _step(second):
        # A parallel suite can meet the same failed tests in another order.
        return not (first.test and second.test and failed_tests(one))
    if one.verdict is Verdict.WRONG:
        if first and second:
            return (first.kind, _essence(first.message)) != (second.kind, _essence(second.message))
        if first or second:
            return False  # a stored reason cannot be compared with a diagnosis
        return _essence(one.reason) != _essence(other.reason)
    # An MPI rewords its errors between releases, and one crash can strike in several calls. That
    # leaves the signal, where both are known.
    signals = {each.signal for each in (first, second) if each and each.signal}
    return len(signals) > 1


def _step(diagnosis: Diagnosis) -> str | int:
    """Return the part of a script that failed: a test, or else a launch."""
    return diagnosis.test or diagnosis.launch


def _place_key(place: Place | None) -> tuple[str, str]:
    """Return the call and the line. The innermost function counts only if neither is known."""
    if place is None:
        return "", ""
    if place.mpi_call or place.location:
        return place.mpi_call, place.location
    return place.function, ""


def _masked(message: str) -> str:
    return _CALL_PREFIX.sub("", _PROCESS_OR_ADDRESS.sub("", message))
