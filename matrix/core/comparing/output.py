"""Finds the lines in which the outputs of two runs differ."""

from collections.abc import Iterator
from typing import NamedTuple

from matrix.core.comparing.alignment import aligned
from matrix.core.comparing.noise import WHOLE_LINE, Line, Lines, unequal_words
from matrix.core.comparing.words import words_of

Spans = tuple[tuple[int, int], ...]


class ChangedLine(NamedTuple):
    """A changed line is one line of a process in two runs. None means that a run lacks it."""

    process: str
    left: str | None
    right: str | None
    left_spans: Spans = ()  # where the words that differ lie
    right_spans: Spans = ()


def changed_lines(left: Lines, right: Lines, tolerance: float | None) -> Iterator[ChangedLine]:
    for process in dict.fromkeys([*left, *right]):
        lefts, rights = left.get(process, []), right.get(process, [])
        for a, b in aligned([line.text for line in lefts], [line.text for line in rights]):
            if a is None or b is None:
                one = None if a is None else lefts[a].text
                other = None if b is None else rights[b].text
                yield ChangedLine(process, one, other, _whole(one), _whole(other))
            elif words := unequal_words(lefts[a], rights[b], tolerance):
                spans = _spans(lefts[a], words), _spans(rights[b], words)
                yield ChangedLine(process, lefts[a].text, rights[b].text, *spans)


def excerpts(change: ChangedLine, length: int) -> tuple[str | None, str | None]:
    """Return both lines, each cut down to about this length around its first difference."""
    texts = change.left or "", change.right or ""
    starts = [spans[0][0] if spans else 0 for spans in (change.left_spans, change.right_spans)]
    if change.left_spans == _whole(change.left):
        pairs = enumerate(zip(*texts, strict=False))
        starts = [next((n for n, (a, b) in pairs if a != b), min(map(len, texts)))] * 2
    return _around(change.left, starts[0], length), _around(change.right, starts[1], length)


def _around(text: str | None, position: int, length: int) -> str | None:
    if text is None or len(text) <= length:
        return text
    start = max(0, min(position - length // 3, len(text) - length))
    before = "…" if start else ""
    after = "…" if start + length < len(text) else ""
    return f"{before}{text[start : start + length]}{after}"


def _whole(text: str | None) -> Spans:
    return () if text is None else ((0, len(text)),)


def _spans(line: Line, numbers: frozenset[int]) -> Spans:
    if numbers == WHOLE_LINE:
        return _whole(line.text)
    words = words_of(line.text)
    return tuple((words[number].start, words[number].end) for number in sorted(numbers))
