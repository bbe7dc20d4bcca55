"""Says where two outputs differ: in their words, their lines and their files.

Nothing here knows of noise. A word means the same whatever stands beside it.
"""

import base64
import hashlib
import itertools
import math
import re
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from matrix.core.protocol.comparison import BLOCK_BYTES, LEFT_OUT, CapturedOutput, WrittenFile

# A reordered sum is off by a few of its last bits, and by more where terms cancel.
_SINGLE_TOLERANCE, _DOUBLE_TOLERANCE = 1e-5, 1e-8
# What is left of rounding where the exact answer is 0. Unset memory often reads as far less.
_RESIDUE = (1e-18, 1e-11)
_EXACT_IN_SINGLE = 2**23
_DIGITS_OF_PLAIN_FORMATS = 6
# The search for the best pairing is quadratic, so past this many lines they pair in order.
_MOST_SEARCHED = 1000
_BYTES_SHOWN, _PIECE = 8, 4096

_EXPONENT = r"(?:[eEdD][-+]?[0-9]{1,3})?"
_DIGITS = rf"(?:[0-9]{{1,400}}(?:\.[0-9]{{0,400}})?|\.[0-9]{{1,400}}){_EXPONENT}"
_NUMBER = re.compile(rf"[-+]?{_DIGITS}")
_NAN = re.compile(r"-?nan", re.IGNORECASE)
# A unit may follow a fraction with no space. After a whole number, it may be part of a name.
_WORD = re.compile(
    rf"(?<![\w.])[-+]?(?:[0-9]{{1,400}}\.[0-9]{{1,400}}{_EXPONENT}|(?>{_DIGITS})(?!\w))"
    r"|-(?i:nan)\b|\w+|\S"
)
_VALUE = re.compile(r"\d|^-?(?i:nan|inf|infinity)$")

Shape = tuple[str, ...]
Spans = tuple[tuple[int, int], ...]
Pair = tuple[int | None, int | None]


class ChangedLine(NamedTuple):
    """One line of a process in two runs. None means that a run lacks it."""

    process: str
    left: str | None
    right: str | None
    left_spans: Spans = ()  # where the words that differ lie
    right_spans: Spans = ()

    def swapped(self) -> "ChangedLine":
        return ChangedLine(self.process, self.right, self.left, self.right_spans, self.left_spans)


class ChangedFile(NamedTuple):
    name: str
    # The bytes from `offset` in hexadecimal, as far as they are known. None means no such file.
    left: str | None
    right: str | None
    offset: int | None = None
    is_exact: bool = True  # if not, `offset` is the start of the first block that differs

    def swapped(self) -> "ChangedFile":
        return self._replace(left=self.right, right=self.left)


@lru_cache(maxsize=4096)
def words_of(line: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(line))


@lru_cache(maxsize=2**17)
def shape_of(line: str) -> Shape:
    """Return the line's words, with those that hold a digit or stand for a number left blank."""
    return _shared(tuple("" if _VALUE.search(word) else word for word in words_of(line)))


@lru_cache(maxsize=4096)
def _shared(shape: Shape) -> Shape:
    """Return one copy of equal shapes, since a long output has few."""
    return shape


def spans_of(line: str | None, words: Sequence[int] = ()) -> Spans:
    """Return where these words lie in the line, or with none, the whole line."""
    if line is None:
        return ()
    spans = [found.span() for found in _WORD.finditer(line)]
    return tuple(spans[number] for number in sorted(words)) or ((0, len(line)),)


def are_equal(one: str, other: str, tolerance: float | None) -> bool:
    """With no `tolerance`, the numbers themselves decide how near is near enough."""
    if one == other or (_NAN.fullmatch(one) and _NAN.fullmatch(other)):
        return True
    first, second = value_of(one), value_of(other)
    if first is None or second is None:
        return False
    if tolerance is not None:
        return abs(first - second) <= Decimal(tolerance) * max(abs(first), abs(second))
    if first == second:
        return True
    if _is_exact(one, first) and _is_exact(other, second):
        return False
    if _is_residue(first) and _is_residue(second):
        return True
    if 1000 * abs(first - second) > abs(first):  # which spares most numbers the slow test below
        return False
    both_single = _fits_single_precision(first) and _fits_single_precision(second)
    relative = _SINGLE_TOLERANCE if both_single else _DOUBLE_TOLERANCE
    allowed = Decimal(relative) * max(abs(first), abs(second))
    return abs(first - second) <= allowed + min(_rounding(first), _rounding(second))


def value_of(word: str) -> Decimal | None:
    return Decimal(word.lower().replace("d", "e")) if _NUMBER.fullmatch(word) else None


def _is_exact(word: str, value: Decimal) -> bool:
    """Counts are never rounded, and neither are sums of small whole numbers."""
    if word.lstrip("+-").isdecimal():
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


def aligned(left: Sequence[str], right: Sequence[str]) -> Iterator[Pair]:
    """Yield the numbers of lines that belong together. None means that one side has no line."""
    if LEFT_OUT in left or LEFT_OUT in right:
        yield from _ends(left, right)
        return
    if len(left) == len(right):
        yield from zip(range(len(left)), range(len(right)), strict=True)
        return
    start, end = common_ends(left, right)
    lefts, rights = (list(map(shape_of, each[start : len(each) - end])) for each in (left, right))
    head, tail = common_ends(lefts, rights)
    start += head
    lefts, rights = lefts[head : len(lefts) - tail], rights[head : len(rights) - tail]
    left_end, right_end = start + len(lefts), start + len(rights)
    yield from zip(range(start), range(start), strict=True)
    if max(len(lefts), len(rights)) > _MOST_SEARCHED:
        yield from itertools.zip_longest(range(start, left_end), range(start, right_end))
    else:
        for _, a, a_end, b, b_end in SequenceMatcher(None, lefts, rights, False).get_opcodes():
            yield from itertools.zip_longest(
                range(start + a, start + a_end), range(start + b, start + b_end)
            )
    yield from zip(range(left_end, len(left)), range(right_end, len(right)), strict=True)


def common_ends(left: Sequence[object], right: Sequence[object]) -> tuple[int, int]:
    """Return how many items are equal at the start, and how many of the rest at the end."""

    def length(one: Sequence[object], other: Sequence[object]) -> int:
        unequal = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
        return next(unequal, min(len(one), len(other)))

    start = length(left, right)
    return start, length(left[start:][::-1], right[start:][::-1])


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


def excerpts(change: ChangedLine, length: int) -> tuple[str | None, str | None]:
    """Return both lines, each cut down to about this length around its first difference."""
    texts = change.left or "", change.right or ""
    starts = [spans[0][0] if spans else 0 for spans in (change.left_spans, change.right_spans)]
    if change.left_spans == spans_of(change.left):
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


def describe_file(path: Path, with_content: bool) -> WrittenFile:
    blocks, packer, packed = [], zlib.compressobj(1), []
    with path.open("rb") as stream:
        while block := stream.read(BLOCK_BYTES):
            blocks.append(hashlib.sha256(block).hexdigest()[:16])
            if with_content:
                packed.append(packer.compress(block))
    if not with_content:
        return WrittenFile(blocks)
    return WrittenFile(blocks, base64.b64encode(b"".join([*packed, packer.flush()])).decode())


def without_contents(output: CapturedOutput, but: str = "") -> CapturedOutput:
    """Return the output with only the digests of its files, apart from the one that is named."""
    if output.files is None:
        return output
    files = {n: f if n == but else WrittenFile(f.blocks) for n, f in output.files.items()}
    return replace(output, files=files)


def changed_files(
    left: Mapping[str, WrittenFile], right: Mapping[str, WrittenFile]
) -> Iterator[ChangedFile]:
    for name in sorted({*left, *right}):
        one, other = left.get(name), right.get(name)
        if one is None or other is None:
            yield ChangedFile(name, None if one is None else "", None if other is None else "")
        elif one.blocks != other.blocks:
            yield _first_change(name, one, other)


def _first_change(name: str, one: WrittenFile, other: WrittenFile) -> ChangedFile:
    pairs = enumerate(zip(one.blocks, other.blocks, strict=False))
    shorter = min(len(one.blocks), len(other.blocks))
    offset = BLOCK_BYTES * next((number for number, (a, b) in pairs if a != b), shorter)
    if one.content is None or other.content is None:
        return ChangedFile(name, "", "", offset, is_exact=False)
    first, second = (zlib.decompress(base64.b64decode(x)) for x in (one.content, other.content))
    end = min(len(first), len(second))
    for step in (_PIECE, 1):
        while offset < end and first[offset : offset + step] == second[offset : offset + step]:
            offset += step
    shown = slice(offset, offset + _BYTES_SHOWN)
    return ChangedFile(name, first[shown].hex(" "), second[shown].hex(" "), offset)
