"""Splits a line into words, and says whether two words mean the same."""

import math
import re
import struct
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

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
