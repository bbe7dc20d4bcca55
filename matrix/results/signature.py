"""Finds the cells and the remarks that a report can describe together."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import replace

from matrix.core.comparing.output import words_of
from matrix.core.model.result import Result
from matrix.core.model.signature import without_identities, without_numbers
from matrix.core.protocol.comparison import Difference
from matrix.core.protocol.diagnosis import Place
from matrix.results.suites import failed_tests

_QUOTATION = re.compile(r""": | ["']""")


def group_key(result: Result) -> Hashable:
    """Return a value that is equal for cells that one entry under the grid can describe."""
    # A skip or a fault of ours is the same event whichever reproducer met it.
    subject = None
    if result.verdict.is_judged:
        subject = (result.repro, result.as_expected, result.expected_reason)
    diagnosis = result.diagnosis
    places = frozenset(_place_key(group.place) for group in diagnosis.places)
    rest = replace(
        diagnosis, message=without_identities(diagnosis.message), rank=None, place=None, places=()
    )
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
    return without_numbers(_QUOTATION.split(text, maxsplit=1)[0])


def distinct_failures(failures: Iterable[Result]) -> list[list[Result]]:
    """Split the failures of several releases into groups that may be different bugs."""
    groups: list[list[Result]] = []
    for failure in failures:
        for group in groups:
            if all(_may_be_one_bug(failure, other) for other in group):
                group.append(failure)
                break
        else:
            groups.append([failure])
    return groups


def _difference_key(difference: Difference) -> Hashable:
    """Leave out the amounts of time and memory, and a line's known noise."""
    lines = (difference.expected or "", difference.actual or "")
    words = tuple(word for line in lines for word in words_of(line))
    return difference.reference, difference.subject, difference.offset, words


def _may_be_one_bug(one: Result, other: Result) -> bool:
    first, second = one.representative_run.signature, other.representative_run.signature
    if not (first and second) or failed_tests(one) != failed_tests(other):
        return False
    # A parallel suite can meet the same failed tests in another order.
    if failed_tests(one) and first.test and second.test and first.test != second.test:
        return one.verdict is other.verdict
    return first.may_be(second)


def _place_key(place: Place | None) -> tuple[str, str]:
    """Return the call and the line. The innermost function counts only if neither is known."""
    if place is None:
        return "", ""
    if place.mpi_call or place.location:
        return place.mpi_call, place.location
    return place.function, ""
