"""Pairs the lines of two outputs, so that each is compared with its counterpart."""

import itertools
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from matrix.core.comparing.words import shape_of
from matrix.core.protocol.comparison import LEFT_OUT

# The search for the best pairing is quadratic, so past this many lines they pair in order.
_MOST_SEARCHED = 1000

Pair = tuple[int | None, int | None]


def aligned(left: Sequence[str], right: Sequence[str]) -> Iterator[Pair]:
    """Yield the numbers of lines that belong together. None means that one side has no line."""
    if LEFT_OUT in left or LEFT_OUT in right:
        yield from _ends(left, right)
        return
    if len(left) == len(right):
        yield from zip(range(len(left)), range(len(right)), strict=True)
        return
    lefts, rights = list(map(shape_of, left)), list(map(shape_of, right))
    start = _common_length(lefts, rights)
    end = _common_length(lefts[start:][::-1], rights[start:][::-1])
    left_end, right_end = len(left) - end, len(right) - end
    yield from zip(range(start), range(start), strict=True)
    if max(left_end, right_end) - start > _MOST_SEARCHED:
        yield from itertools.zip_longest(range(start, left_end), range(start, right_end))
    else:
        matcher = SequenceMatcher(None, lefts[start:left_end], rights[start:right_end], False)
        for _, a, a_end, b, b_end in matcher.get_opcodes():
            yield from itertools.zip_longest(
                range(start + a, start + a_end), range(start + b, start + b_end)
            )
    yield from zip(range(left_end, len(left)), range(right_end, len(right)), strict=True)


def _common_length(left: Sequence[object], right: Sequence[object]) -> int:
    unequal = (number for number, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(unequal, min(len(left), len(right)))


def _ends(left: Sequence[str], right: Sequence[str]) -> Iterator[Pair]:
    """Pair only the start and the end, as far as both sides have them."""
    heads, tails = [], []
    for lines in (left, right):
        if LEFT_OUT in lines:
            heads.append(lines.index(LEFT_OUT))
            tails.append(len(lines) - heads[-1] - 1)
    shortest = min(len(left), len(right))
    head = min(*heads, shortest)
    tail = min(*tails, shortest - head)
    yield from ((number, number) for number in range(head))
    yield from ((len(left) - back, len(right) - back) for back in range(tail, 0, -1))
