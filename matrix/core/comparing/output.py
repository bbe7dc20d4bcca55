"""Splits a line into words, and says whether two words mean the same."""

import itertools
import math
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from matrix.core.protocol.comparison import LEFT_OUT, CapturedOutput

# A reordered sum is off by a few of its last bits, and by more where terms cancel.
SINGLE_TOLERANCE, DOUBLE_TOLERANCE = 1e-5, 1e-8
# What is left of rounding where the exact answer is 0. Unset memory often reads as far less.
_RESIDUE = (1e-18, 1e-11)
_EXACT_IN_SINGLE = 2**23
_DIGITS_OF_PLAIN_FORMATS = 6

_DIGITS = r"(?:[0-9]{1,400}(?:\.[0-9]{0,400})?|\.[0-9]{1,400})(?:[eEdD][-+]?[0-9]{1,3})?"
_REAL = r"(?:[0-9]{0,20}\.[0-9]{1,20}(?:[eEdD][-+]?[0-9]{1,3})?|[0-9]{1,20}[eE][-+]?[0-9]{1,3})"
_UNIT_OF_TIME = r"(?:[mµμun]?s|[mun]?secs?|(?:milli|micro|nano)?seconds?|mins?|minutes?)"
_UNIT_OF_SPEED = r"(?i:[a-z]{1,12}(?:/s(?:ec)?|\ per\ sec(?:ond)?)|[kmgt]?flops?|[kmg]bps)"
_NAME_OF_A_TIME = (
    r"(?i:\w{0,20}time|timings?|elapsed|took|duration|latency|bandwidth|throughput|speedup|wall)"
)
_DAY = r"(?:[A-Z][a-z]{2}\ +[A-Z][a-z]{2}\ +\d\d?\ |\d{4}-\d\d-\d\d[T\ ])"
_WORD = re.compile(
    rf"""
    (?P<time>{_DAY}?\b\d\d?:\d\d:\d\d(?:\.\d+)?
        | (?<![\w.]){_DIGITS}\ ?(?:{_UNIT_OF_TIME}|{_UNIT_OF_SPEED})\b(?!\ ?[=:]))
    | \b(?P<time_label>{_NAME_OF_A_TIME}\b(?:\ (?:taken|elapsed|used|is|was))?
        (?:\ ?[(\[]\w{{1,7}}[)\]])?[\ \t:=]{{1,30}})(?P<labelled_time>{_REAL})
        (?:\ ?(?:{_UNIT_OF_TIME}|{_UNIT_OF_SPEED})\b(?!\ ?[=:]))?
    | \b(?P<pid_label>(?i:p?pid|process\ id)[\ :=]{{1,9}})(?P<pid>\d+)
    | (?P<address>\b0[xX]0{{0,6}}[2-7afAF][0-9a-fA-F]{{9,11}}\b)
    | \b(?P<address_label>(?i:address|addr|pointer|ptr|at)[\ :=]{{1,3}})
        (?P<labelled_address>0[xX][0-9a-fA-F]{{6,16}}\b)
    | (?P<number>(?:(?<![\w.])[-+])?(?<![\w.])(?>{_DIGITS})(?!\w))
    | -?(?P<nan>(?i:nan))\b
    | \w+ | \S
    """,
    re.VERBOSE,
)
_FRACTION_OR_LONG = re.compile(r"\.\d*[1-9]|^(?=.*\d).{6}")
_KNOWN_NOISE = {
    "time": "<time>",
    "labelled_time": "<time>",
    "pid": "<pid>",
    "address": "<address>",
    "labelled_address": "<address>",
    "nan": "nan",
}
_LABELS = {"labelled_time": "time_label", "pid": "pid_label", "labelled_address": "address_label"}


class Word(NamedTuple):
    """A word is a piece of a line. What is known to vary has a placeholder as its text."""

    text: str
    start: int
    end: int
    is_number: bool = False


@lru_cache(maxsize=4096)
def words_of(line: str) -> tuple[Word, ...]:
    words = []
    for found in _WORD.finditer(line):
        kind = found.lastgroup or ""
        if kind in _LABELS:
            label = _LABELS[kind]
            words.append(Word("".join(found[label].split()), *found.span(label)))
        if kind in _KNOWN_NOISE:
            words.append(Word(_KNOWN_NOISE[kind], found.start(kind), found.end()))
        else:
            words.append(Word(found[0], *found.span(), is_number=kind == "number"))
    return tuple(words)


def shape_of(line: str) -> tuple[str, ...]:
    """Return the line's words with those that hold a digit left blank."""
    return tuple("" if re.search(r"\d", word.text) else word.text for word in words_of(line))


def could_be_noise(line: str) -> bool:
    """Return whether a line has a word that looks like a timing or a name made by chance."""
    return any(_FRACTION_OR_LONG.search(word.text) for word in words_of(line))


def are_equal(one: Word, other: Word, tolerance: float | None) -> bool:
    """With no `tolerance`, the numbers themselves decide how near is near enough."""
    if one.text == other.text:
        return True
    if not (one.is_number and other.is_number):
        return False
    first, second = _value(one), _value(other)
    if tolerance is not None:
        return abs(first - second) <= Decimal(tolerance) * max(abs(first), abs(second))
    if first == second:
        return True
    if _is_exact(one, first) and _is_exact(other, second):
        return False
    if _is_residue(first) and _is_residue(second):
        return True
    both_single = _fits_single_precision(first) and _fits_single_precision(second)
    relative = SINGLE_TOLERANCE if both_single else DOUBLE_TOLERANCE
    allowed = Decimal(relative) * max(abs(first), abs(second))
    return abs(first - second) <= allowed + min(_rounding(first), _rounding(second))


def _value(word: Word) -> Decimal:
    return Decimal(word.text.lower().replace("d", "e"))


def _is_exact(word: Word, value: Decimal) -> bool:
    """Counts are never rounded, and neither are sums of small whole numbers."""
    if word.text.lstrip("+-").isdecimal():
        return True
    is_whole = value == value.to_integral_value() and _last_place(value) <= 1
    return is_whole and abs(value) < _EXACT_IN_SINGLE


def _is_residue(value: Decimal) -> bool:
    return value == 0 or _RESIDUE[0] < abs(value) < _RESIDUE[1]


def _last_place(value: Decimal) -> Decimal:
    return Decimal(1).scaleb(int(value.as_tuple().exponent))


def _rounding(value: Decimal) -> Decimal:
    """Return by how much printing may have moved a number. A short one is taken as it stands."""
    if len(value.as_tuple().digits) < _DIGITS_OF_PLAIN_FORMATS:
        return Decimal(0)
    return _last_place(value)


def _fits_single_precision(value: Decimal) -> bool:
    if not math.isfinite(float(value)) or abs(value) > Decimal("3e38"):
        return False
    (nearest,) = struct.unpack("f", struct.pack("f", float(value)))
    return abs(Decimal(nearest) - value) <= _last_place(value) / 2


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

    def __init__(self, runs: Sequence[CapturedOutput], tolerance: float | None) -> None:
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

    def without_it(self, product: CapturedOutput) -> Lines:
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

    def _kept_lines(self, product: CapturedOutput) -> Lines:
        pids, found = frozenset(product.pids), {}
        for process, texts in product.lines.items():
            kept = _in_the_order_of_ranks(texts)
            if self._steady is not None:
                kept = [text for text in kept if shape_of(text) in self._steady]
            if process in self._unordered:
                kept = sorted(kept, key=_in_any_order)
            found[process] = [Line(text, pids=pids) for text in kept]
        return found

    def _learn(self, runs: Sequence[CapturedOutput]) -> None:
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

    def _learn_fickle_lines(self, runs: Sequence[CapturedOutput], processes: set[str]) -> None:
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

    def _is_most_of(self, runs: Sequence[CapturedOutput]) -> bool:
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
