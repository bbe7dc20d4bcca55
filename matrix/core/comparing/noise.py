"""Tells a difference between two builds from noise, by what experiments on each have shown.

What changes under a slow clock, other addresses and late ranks is noise. A timer that prints 0.0
changes only under the fast clock. That also cuts short a program with a deadline, so it excuses a
word only if the other build's varies too.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from matrix.core.comparing.output import (
    ChangedFile,
    ChangedLine,
    Pair,
    Shape,
    aligned,
    are_equal,
    changed_files,
    common_ends,
    shape_of,
    spans_of,
    value_of,
    words_of,
)
from matrix.core.protocol.comparison import (
    FAST_CLOCK,
    LEFT_OUT,
    RERUN,
    REVERSED,
    SLOW_CLOCK,
    CapturedOutput,
)

_RERUNS_AFTER_A_FAILURE = 5
_ROWS_OF_A_TABLE = 2
_MOST_SHAPES_MATCHED = 300  # since each is tried against each
# `experiment.c` runs the slow clock at a quarter or less, and the fast one at 30 times or more.
_SLOW_AT_MOST, _FAST_AT_LEAST, _FAST_AT_MOST = 0.5, 10, 1e9
_RATE_AT_MOST = 1e-3  # of itself, under the fast clock


def next_experiment(made: Sequence[tuple[str, bool]]) -> str | None:
    """Return the one to make next, if any. `made` has each so far, with whether it passed.

    Only plain reruns tell whether an altered run failed through us, or met a race.
    """
    tried, reruns = dict(made), [passed for name, passed in made if name == RERUN]
    if not all(tried.values()) and all(reruns) and len(reruns) < _RERUNS_AFTER_A_FAILURE:
        return RERUN
    second = REVERSED if tried.get(SLOW_CLOCK, True) else RERUN
    return next((each for each in (SLOW_CLOCK, second, FAST_CLOCK) if each not in tried), None)


class _Variation:
    """How one process's lines differ between runs of one build. Line numbers are the first run's.

    A kind of line is a shape. Kinds that come and go, or that move, are compared apart from the
    rest, so that they excuse nothing but themselves.
    """

    def __init__(self, runs: Sequence[list[str]], tolerance: float | None) -> None:
        self.lines, self._tolerance = runs[0], tolerance
        self._templates: dict[frozenset[int], set[Shape]] = defaultdict(set)
        self._intermittent: set[Shape] = set()
        self._apart: set[Shape] = set()
        self._sort_columns: dict[Shape, list[int]] = {}
        self._optional: set[int] = set()  # lines that some run lacks
        self._words: dict[int, set[int]] = defaultdict(set)
        self._ends: dict[int, tuple[int, int]] = {}  # the words around a part whose length varies
        self._columns: dict[tuple[Shape, int], set[str]] = {}  # the values that each has had
        if others := [run for run in runs[1:] if run != self.lines]:
            for other in others:
                self._learn_templates(other)
            self._learn_kinds([self.lines, *others])
            self._learn_words(others)

    def pairs(self, other: list[str]) -> Iterator[Pair]:
        """Yield the numbers of the lines that belong together, as `aligned` does."""
        ours, theirs = self._by_kind(self.lines), self._by_kind(other)
        for kind in dict.fromkeys([*ours, *theirs]):
            lefts, rights = ours.get(kind, []), theirs.get(kind, [])
            for a, b in aligned([self.lines[n] for n in lefts], [other[n] for n in rights]):
                yield None if a is None else lefts[a], None if b is None else rights[b]

    def unequal_words(self, line: int, text: str) -> list[tuple[int, int]] | None:
        """Return the steady words that differ in `text`, or None if the words do not pair up."""
        if text == self.lines[line] or line in self._optional:
            return []
        ours, theirs = words_of(self.lines[line]), words_of(text)
        head, tail = self._ends.get(line, (len(ours), 0))
        if len(theirs) < head + tail or (line not in self._ends and len(theirs) > head):
            return None
        pairs = [(n, n) for n in range(head)]
        pairs += [(len(ours) - back, len(theirs) - back) for back in range(tail, 0, -1)]
        kind = self._kind(self.lines[line]) if self._columns else ()
        return [
            (a, b)
            for a, b in pairs
            if a not in self._words.get(line, ())
            and not are_equal(ours[a], theirs[b], self._tolerance)
            and not self._is_by_chance(kind, a, {ours[a], theirs[b]})
        ]

    def comes_and_goes(self, text: str) -> bool:
        return self._kind(text) in self._intermittent

    def varies(self, line: int, word: int | None) -> bool:
        """With no word, return whether the line's length varies."""
        if line in self._optional or word in self._words.get(line, ()):
            return True
        if line not in self._ends:
            return False
        head, tail = self._ends[line]
        return word is None or head <= word < len(words_of(self.lines[line])) - tail

    def column_varies(self, line: int, word: int) -> bool:
        return (self._kind(self.lines[line]), word) in self._columns

    def steady_values(self) -> Iterator[bool]:
        """Yield whether each possible result is steady: a line's numbers, or else its words."""
        for line, text in enumerate(self.lines):
            if line not in self._optional:
                words = words_of(text)
                numbers = [n for n, word in enumerate(words) if value_of(word) is not None]
                yield from (not self.varies(line, n) for n in numbers or range(len(words)))

    def _is_by_chance(self, kind: Shape, word: int, values: set[str]) -> bool:
        """Return whether a word was steady by chance, as its column varies in other rows."""
        seen = self._columns.get((kind, word))
        return seen is not None and (kind in self._intermittent or values <= seen)

    def _kind(self, text: str) -> Shape:
        shape = shape_of(text)
        for blanks, templates in self._templates.items():
            if (kind := _blanked(shape, blanks)) in templates:
                return kind
        return shape

    def _by_kind(self, lines: list[str]) -> dict[Shape | None, list[int]]:
        found: dict[Shape | None, list[int]] = defaultdict(list)
        for number, text in enumerate(lines):
            kind = self._kind(text) if self._apart else None
            found[kind if kind in self._apart else None].append(number)
        for sorted_kind, columns in self._sort_columns.items():
            keys = {n: _picked(lines[n], columns) for n in found[sorted_kind]}
            found[sorted_kind].sort(key=keys.__getitem__)
        return found

    def _learn_templates(self, other: list[str]) -> None:
        """Make one kind of two lines that differ in a few words, such as those of a date."""
        ours, theirs = (dict.fromkeys(map(shape_of, lines)) for lines in (self.lines, other))
        gained = [shape for shape in theirs if shape not in ours][:_MOST_SHAPES_MATCHED]
        for shape in [shape for shape in ours if shape not in theirs][:_MOST_SHAPES_MATCHED]:
            alike = (each for each in gained if len(each) == len(shape))
            unequal = (frozenset(n for n, w in enumerate(each) if w != shape[n]) for each in alike)
            blanks = min(unequal, key=len, default=None)
            if blanks and 2 * len(blanks) <= len(shape):
                self._templates[blanks].add(_blanked(shape, blanks))
        # The widest first, since a line may have varied in more words in a later run.
        widest = sorted(self._templates.items(), key=lambda item: -len(item[0]))
        self._templates = defaultdict(set, widest)

    def _learn_kinds(self, runs: list[list[str]]) -> None:
        if any(LEFT_OUT in lines for lines in runs):
            return
        kinds = [list(map(self._kind, lines)) for lines in runs]
        counts = list(map(Counter, kinds))
        unsteady = {k for each in counts for k in each if len({c[k] for c in counts}) > 1}
        # If all other lines keep their places, these did not come and go, but changed.
        if len({tuple(None if k in unsteady else k for k in each) for each in kinds}) > 1:
            self._intermittent = unsteady
        steady = [[kind for kind in each if kind not in unsteady] for each in kinds]
        moved = {kind for place in zip(*steady, strict=True) if len({*place}) > 1 for kind in place}
        tables: dict[Shape, list[list[str]]] = defaultdict(lambda: [[] for _ in runs])
        for number, lines in enumerate(runs):
            for kind, text in zip(kinds[number], lines, strict=True):
                if kind not in unsteady and counts[0][kind] > 1:
                    tables[kind][number].append(text)
        for kind, table in tables.items():
            if columns := _columns_to_sort_by(table):
                self._sort_columns[kind] = columns
        self._apart = self._intermittent | moved | set(self._sort_columns)

    def _learn_words(self, others: list[list[str]]) -> None:
        values: dict[tuple[Shape, int], set[str]] = defaultdict(set)
        for other in others:
            for line, counterpart in self.pairs(other):
                if line is None:
                    continue
                if counterpart is None:
                    self._optional.add(line)
                elif other[counterpart] != self.lines[line]:
                    for word, pair in self._learn_line(line, other[counterpart]):
                        self._words[line].add(word)
                        values[self._kind(self.lines[line]), word].update(pair)
        # Among many rows, some come out equal by chance where a column has few values.
        rows = Counter(map(self._kind, self.lines))
        varying = Counter(
            (self._kind(self.lines[line]), word)
            for line, own in self._words.items()
            for word in own
        )
        for (kind, word), count in varying.items():
            if kind in self._intermittent or count >= max(_ROWS_OF_A_TABLE, rows[kind] / 4):
                self._columns[kind, word] = values[kind, word]

    def _learn_line(self, line: int, text: str) -> Iterator[tuple[int, tuple[str, str]]]:
        """Yield each word that differs in `text`, and note the ends of a line of another length."""
        ours, theirs = words_of(self.lines[line]), words_of(text)
        pairs = [(n, n) for n in range(len(ours))]
        if len(ours) != len(theirs):
            head, tail = _steady_ends(shape_of(self.lines[line]), shape_of(text))
            pairs = pairs[:head] + [(len(ours) - back, -back) for back in range(1, tail + 1)]
            known = self._ends.get(line, (head, tail))
            self._ends[line] = min(head, known[0]), min(tail, known[1])
        for a, b in pairs:
            if ours[a] != theirs[b] and not are_equal(ours[a], theirs[b], self._tolerance):
                yield a, (ours[a], theirs[b])


def _blanked(shape: Shape, blanks: frozenset[int]) -> Shape:
    return tuple("" if number in blanks else word for number, word in enumerate(shape))


def _picked(text: str, columns: list[int]) -> list[str]:
    words = words_of(text)
    return [words[column] for column in columns]


def _columns_to_sort_by(runs: list[list[str]]) -> list[int]:
    """Return the columns whose values only change places, if sorting by them brings runs closer."""
    if all(lines == runs[0] for lines in runs):
        return []
    values = [list(map(sorted, zip(*map(words_of, lines), strict=True))) for lines in runs]
    columns = [n for n, own in enumerate(values[0]) if all(each[n] == own for each in values)]
    columns.sort(key=lambda n: -len(set(values[0][n])))  # first the one that best names a line
    tables = [[_picked(text, columns) for text in lines] for lines in runs]

    def distance(first: list[list[str]], *others: list[list[str]]) -> int:
        rows = (pair for other in others for pair in zip(first, other, strict=True))
        return sum(a != b for one, other in rows for a, b in zip(one, other, strict=True))

    return columns if distance(*map(sorted, tables)) < distance(*tables) else []


def _steady_ends(one: Shape, other: Shape) -> tuple[int, int]:
    """Return how many words at either end lie outside the part of a line that grows."""
    head, tail = common_ends(one, other)
    growing = {*one[head : len(one) - tail], *other[head : len(other) - tail]}
    while head and one[head - 1] in growing:
        head -= 1
    while tail and one[-tail] in growing:
        tail -= 1
    return head, tail


class _Noise:
    """What varies between some runs of one build."""

    def __init__(self, runs: Sequence[CapturedOutput], tolerance: float | None) -> None:
        self._runs, self._tolerance = runs, tolerance
        self._known: dict[str, _Variation] = {}

    def of(self, process: str) -> _Variation:
        if process not in self._known:
            lines = [run.lines.get(process, []) for run in self._runs]
            self._known[process] = _Variation(lines, self._tolerance)
        return self._known[process]

    @cached_property
    def files(self) -> set[str]:
        blocks = [{n: file.blocks for n, file in (run.files or {}).items()} for run in self._runs]
        names = {name for each in blocks for name in each}
        return {name for name in names if any(b.get(name) != blocks[0].get(name) for b in blocks)}


class Runs:
    """The run of a build that is compared, and its further runs."""

    def __init__(self, runs: Sequence[CapturedOutput], tolerance: float | None) -> None:
        self.first, self.count, self.tolerance = runs[0], len(runs), tolerance
        self.slow = [run for run in runs if run.experiment in (SLOW_CLOCK, REVERSED)]
        self.fast = [run for run in runs if run.experiment == FAST_CLOCK]
        self.noise = _Noise([run for run in runs if run.experiment != FAST_CLOCK], tolerance)
        self.fast_noise = _Noise([self.first, *self.fast], tolerance)
        # A new container gives out the same ids again.
        self.lasting_pids = set(self.first.pids).intersection(*(run.pids for run in runs))

    @cached_property
    def steady_share(self) -> float:
        """Return how much of what could be a result stays the same from run to run."""
        steady = [each for name in self.first.lines for each in self.noise.of(name).steady_values()]
        return sum(steady) / len(steady) if steady else float(not self.first.lines)

    @property
    def is_too_unsteady(self) -> bool:
        return self.count > 1 and 3 * self.steady_share < 1

    def ratios(self, process: str, line: int, word: int) -> tuple[list[float], list[float]]:
        """Return by what a number was multiplied in the slow runs, and in the fast one."""
        text = self.first.lines[process][line]
        plain = float(value_of(words_of(text)[word]) or 0)

        def ratio(run: CapturedOutput, noise: _Noise) -> float:
            lines = run.lines.get(process, [])
            own = next((b for a, b in noise.of(process).pairs(lines) if a == line), None)
            words = () if own is None else words_of(lines[own])
            value = value_of(words[word]) if len(words) == len(words_of(text)) else None
            return -1 if value is None or not plain else float(value) / plain

        slow = [ratio(run, self.noise) for run in self.slow]
        return slow, [ratio(run, self.fast_noise) for run in self.fast]


class _Decision(Enum):
    NOISE, UNDECIDED, CERTAIN = range(3)


class Change(NamedTuple):
    """A difference that is not known to be noise."""

    what: ChangedLine | ChangedFile
    is_certain: bool  # if not, an experiment that could explain it is missing


def changes(reference: Runs, own: Runs) -> Iterator[Change]:
    """Yield where `own` departs from what is steady on the reference: lines, and then files."""
    for process in dict.fromkeys([*reference.first.lines, *own.first.lines]):
        lines = own.first.lines.get(process, [])
        if lines != reference.first.lines.get(process, []):
            for left, right in reference.noise.of(process).pairs(lines):
                yield from _changed_line(reference, own, process, left, right)
    if reference.first.files is None or own.first.files is None:
        return
    for file in changed_files(reference.first.files, own.first.files):
        if file.name not in reference.noise.files:
            found = _decide(reference, own, _file_varies(file.name), _file_varies(file.name))
            if found is not _Decision.NOISE:
                yield Change(file, found is _Decision.CERTAIN)


_Varies = Callable[[_Noise], bool]  # whether one thing varies in a build's runs


def _file_varies(name: str) -> _Varies:
    return lambda noise: name in noise.files


def _word_varies(process: str, line: int, word: int | None) -> _Varies:
    return lambda noise: noise.of(process).varies(line, word)


def _line_varies(process: str, text: str) -> _Varies:
    return lambda noise: noise.of(process).comes_and_goes(text)


def _changed_line(
    reference: Runs, own: Runs, process: str, left: int | None, right: int | None
) -> Iterator[Change]:
    variation = reference.noise.of(process)
    one = None if left is None else variation.lines[left]
    other = None if right is None else own.first.lines[process][right]
    decisions: dict[tuple[int, int] | None, _Decision] = {}  # by word, or for the whole line
    if left is None or right is None:
        varies = _line_varies(process, one or other or "")
        if not varies(reference.noise):
            decisions[None] = _decide(reference, own, varies, varies)
    elif (words := variation.unequal_words(left, other or "")) is None:
        lengths = _word_varies(process, left, None), _word_varies(process, right, None)
        decisions[None] = _decide(reference, own, *lengths)
    else:
        decisions = {
            (a, b): _decide_word(reference, own, process, (left, a), (right, b)) for a, b in words
        }
    for decision in (_Decision.CERTAIN, _Decision.UNDECIDED):
        if places := [place for place, found in decisions.items() if found is decision]:
            lefts, rights = ([place[side] for place in places if place] for side in (0, 1))
            line = ChangedLine(process, one, other, spans_of(one, lefts), spans_of(other, rights))
            yield Change(line, decision is _Decision.CERTAIN)
            return


def _decide(reference: Runs, own: Runs, on_reference: _Varies, on_own: _Varies) -> _Decision:
    """Decide about a difference that has been steady on the reference, but for its fast clock."""
    if reference.fast and not on_reference(reference.fast_noise):
        return _Decision.CERTAIN
    if on_own(own.noise):
        return _Decision.NOISE if reference.fast else _Decision.UNDECIDED
    # A short time may come out the same in one slow run by chance.
    is_steady = len(own.slow) > 1 or (own.fast and not on_own(own.fast_noise))
    return _Decision.CERTAIN if is_steady and reference.slow else _Decision.UNDECIDED


def _decide_word(
    reference: Runs, own: Runs, process: str, left: tuple[int, int], right: tuple[int, int]
) -> _Decision:
    """`left` and `right` are each the numbers of a line and of a word in it."""
    expected = words_of(reference.first.lines[process][left[0]])[left[1]]
    actual = words_of(own.first.lines[process][right[0]])[right[1]]
    if reference.count > 1 and expected in reference.lasting_pids and actual in own.first.pids:
        return _Decision.NOISE
    on_own = _word_varies(process, *right)
    found = _decide(reference, own, _word_varies(process, *left), on_own)
    if found is not _Decision.CERTAIN or value_of(expected) != 0 or not value_of(actual):
        return found
    # No clock moves a zero that is a rate, or the time of a wait that the reference never began.
    if (own.slow and not on_own(own.noise)) or (own.fast and not on_own(own.fast_noise)):
        return _Decision.CERTAIN
    if on_own(own.noise) and reference.noise.of(process).column_varies(*left):
        return _Decision.NOISE
    slow, fast = own.ratios(process, *right)
    if not (slow and fast):
        return _Decision.UNDECIDED
    if any(0 <= x <= _SLOW_AT_MOST for x in slow) and _FAST_AT_LEAST <= fast[0] <= _FAST_AT_MOST:
        return _Decision.NOISE
    # A rate does this, but so may a count of errors that a race causes.
    may_be_a_rate = max(slow) >= 1 / _SLOW_AT_MOST and 0 <= fast[0] <= _RATE_AT_MOST
    return _Decision.UNDECIDED if may_be_a_rate else _Decision.CERTAIN
