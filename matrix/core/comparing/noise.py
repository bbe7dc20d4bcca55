"""Learns, from several runs of one build, which parts of a program's output vary by themselves."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from matrix.core.comparing.alignment import aligned
from matrix.core.comparing.words import Word, are_equal, shape_of, words_of
from matrix.core.protocol.comparison import LEFT_OUT, Product

Shape = tuple[str, ...]
WHOLE_LINE = frozenset({-1})
# A column varies as a whole if it does in half the lines of a table that has this many.
_ROWS_OF_A_TABLE = 3
_A_RANK = re.compile(
    r"\b(?:rank|from|source|src|sender|proc(?:ess(?:or)?)?|worker|task|thread)[ :=#]{0,12}(\d+)\b",
    re.IGNORECASE,
)


class Line(NamedTuple):
    """A line is one that a process printed, with what is known about its noise."""

    text: str
    varying: frozenset[int] = frozenset()  # the numbers of its words, or WHOLE_LINE
    pids: frozenset[str] = frozenset()


Lines = dict[str, list[Line]]  # by process


def unequal_words(one: Line, other: Line, tolerance: float | None) -> frozenset[int]:
    """Return the numbers of the words that differ, or WHOLE_LINE if their counts do."""
    if one.text == other.text or WHOLE_LINE in (one.varying, other.varying):
        return frozenset()
    firsts, seconds = words_of(one.text), words_of(other.text)
    if len(firsts) != len(seconds):
        return WHOLE_LINE
    unequal = set()
    for number, (first, second) in enumerate(zip(firsts, seconds, strict=True)):
        both_pids = first.text in one.pids and second.text in other.pids
        if not both_pids and not are_equal(first, second, tolerance):
            unequal.add(number)
    return frozenset(unequal - one.varying - other.varying)


class Noise:
    """Noise is what differed between the runs of one build. `without_it` marks that in any run."""

    def __init__(self, runs: Sequence[Product], tolerance: float | None) -> None:
        self._tolerance = tolerance
        self._unordered: set[str] = set()  # processes whose lines come in any order
        self._fickle: set[Shape] = set()  # of lines that come and go
        self._steady: set[Shape] | None = None  # if set, no other line is compared
        self._varying: dict[tuple[str, int], frozenset[int]] = {}
        self._columns: dict[Shape, set[int]] = defaultdict(set)
        self._first: Lines = {}
        self.is_most_of_the_output = False
        if len(runs) > 1:
            self._learn(runs)

    def without_it(self, product: Product) -> Lines:
        found = self._kept_lines(product)
        if not self._varying:
            return found
        for process, lines in found.items():
            firsts = self._first.get(process, [])
            for first, own in aligned(_texts(firsts), _texts(lines)):
                if own is None:
                    continue
                line = lines[own]
                varying = frozenset(self._columns.get(shape_of(line.text), ()))
                if first is not None:
                    varying |= self._varying.get((process, first), frozenset())
                lines[own] = line._replace(varying=WHOLE_LINE if -1 in varying else varying)
        return found

    def _kept_lines(self, product: Product) -> Lines:
        pids, found = frozenset(product.pids), {}
        for process, texts in product.lines.items():
            kept = _in_the_order_of_ranks(texts)
            if self._steady is not None:
                kept = [text for text in kept if shape_of(text) in self._steady]
            if process in self._unordered:
                kept = sorted(kept, key=_in_any_order)
            found[process] = [Line(text, pids=pids) for text in kept]
        return found

    def _learn(self, runs: Sequence[Product]) -> None:
        processes = {process for run in runs for process in run.lines}
        self._learn_fickle_lines(runs, processes)
        kept = [self._kept_lines(run) for run in runs]
        for process in processes:
            first, *others = (lines.get(process, []) for lines in kept)
            if any(self._is_reordering(first, other) for other in others):
                self._unordered.add(process)
        self._first, *later = (self._kept_lines(run) for run in runs)
        for lines in later:
            for process, firsts in self._first.items():
                self._learn_words(process, firsts, lines.get(process, []))
        self._learn_columns()
        self.is_most_of_the_output = self._is_most_of(runs)

    def _learn_fickle_lines(self, runs: Sequence[Product], processes: set[str]) -> None:
        seen: set[Shape] = set()
        for process in processes:
            outputs = [run.lines.get(process, []) for run in runs]
            counts = [Counter(map(shape_of, lines)) for lines in outputs]
            shapes = set().union(*counts)
            seen |= shapes
            is_cut = any(LEFT_OUT in lines for lines in outputs)
            if not is_cut and len(set(map(len, outputs))) > 1:
                self._fickle |= {s for s in shapes if len({count[s] for count in counts}) > 1}
        if self._fickle:
            self._steady = seen - self._fickle

    def _is_reordering(self, one: list[Line], other: list[Line]) -> bool:
        """Return whether sorting the lines of two runs leaves fewer words that differ."""
        if len(one) != len(other):
            return False

        def count(firsts: list[Line], seconds: list[Line]) -> int:
            pairs = zip(firsts, seconds, strict=True)
            return sum(len(unequal_words(a, b, self._tolerance)) for a, b in pairs)

        in_order = count(one, other)
        if not in_order:
            return False
        first, second = (sorted(x, key=lambda line: _in_any_order(line.text)) for x in (one, other))
        return 2 * count(first, second) <= in_order

    def _learn_words(self, process: str, firsts: list[Line], lines: list[Line]) -> None:
        for first, own in aligned(_texts(firsts), _texts(lines)):
            if first is None or own is None:
                continue
            if unequal := unequal_words(firsts[first], lines[own], self._tolerance):
                known = self._varying.get((process, first), frozenset())
                self._varying[process, first] = known | unequal

    def _learn_columns(self) -> None:
        """One timing among many may come out equal in a few runs by chance."""
        rows: Counter[Shape] = Counter()
        varying: Counter[tuple[Shape, int]] = Counter()
        for process, lines in self._first.items():
            for number, line in enumerate(lines):
                shape = shape_of(line.text)
                rows[shape] += 1
                varying.update((shape, word) for word in self._varying.get((process, number), ()))
        for (shape, word), count in varying.items():
            # A bare number on a line is no table: the next such line may be the result.
            if rows[shape] >= _ROWS_OF_A_TABLE and len(shape) > 1 and 2 * count >= rows[shape]:
                self._columns[shape].add(word)

    def _is_most_of(self, runs: Sequence[Product]) -> bool:
        """Return whether so little is left that an agreement would say nothing."""
        longest = max(runs, key=lambda run: sum(map(len, run.lines.values())))
        printed = [_values(words_of(t)) for texts in longest.lines.values() for t in texts]
        steady = 0
        for lines in self.without_it(longest).values():
            for line in lines:
                if line.varying != WHOLE_LINE:
                    steady += len(_values(words_of(line.text)) - line.varying)
        return 3 * steady < sum(map(len, printed))


def _texts(lines: list[Line]) -> list[str]:
    return [line.text for line in lines]


def _in_the_order_of_ranks(texts: list[str]) -> list[str]:
    """Sort neighbouring lines about other ranks, which come as those ranks' messages arrive."""
    ordered: list[str] = []
    for _, lines in itertools.groupby(texts, lambda text: bool(_A_RANK.search(text))):
        # The sort is stable, so lines that name no rank stay as they are.
        ordered += sorted(lines, key=_A_RANK.findall)
    return ordered


def _in_any_order(text: str) -> list[str]:
    return [word.text for word in words_of(text)]


def _values(words: Sequence[Word]) -> set[int]:
    """Return the numbers of the words that could be a result: numbers, or else all."""
    numbers = {number for number, word in enumerate(words) if word.is_number}
    return numbers or set(range(len(words)))
