"""Tells what a source does with a file's name, and in which order, from its text alone."""

import itertools
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import cache, cached_property

from matrix.core.model.reproducer import Language
from matrix.inputs.gathering.names import Access, Moment, Use

_OPENS_NOTHING = re.compile(
    r"\b(f?print|puts|perror|cout|cerr|write\s*\(|str(n?cmp|str|len)|getenv|environ|Info_set|sizeof)"
    r"|(starts|ends)with|\(void\)"
)
_WRITES = re.compile(
    r"""["'][wax][b+t]{0,2}["']|MODE_(CREATE|WRONLY)|O_(CREAT|WRONLY)|ofstream|ios\w*::(out|trunc)"""
    r"""|status\s*=\s*["'](new|replace)|action\s*=\s*["']write|H5Fcreate|\bnc\w*_create"""
    r"|\b(mkdir|makedirs|savez?|savetxt|savefig|tofile|to_csv|write_text)\s*\(",
    re.IGNORECASE,
)
_OPENS = re.compile(r"open|fstream|load|read|fromfile", re.IGNORECASE)
_DELETES = re.compile(r"\b(unlink|remove)\s*\(|File[_.]delete|DELETE_ON_CLOSE", re.IGNORECASE)
# These open a file as it is, for both reading and writing.
_UPDATES = re.compile(r"""["']a[bt]?\+|RDWR""", re.IGNORECASE)
_SETTLES = re.compile(r"""TRUNC|_EXCL|(status|action)\s*=\s*["'](?!unknown|readwrite)""", re.I)
_HANDLE = re.compile(
    r"(?i)\bopen\s*\(\s*(?:\w*unit\s*=\s*)?(\w+)\s*,.*\bfile\s*=|(?:&|\bas\s)\s*(\w+)\W*$|(\w+)\s*="
)
_TRANSFER = re.compile(
    r"(?i)(?:(?<!th)(read|scanf|gets|getline)|(write|fprintf|fputs|dump)|close)\w*\s*\("
)
_PAIR = r"\((?:[^()]|\([^()]*\))*\)"
# What a string is put into: a macro, a variable, a stream or the label of a format.
_HOLDER = re.compile(
    r"#\s*define\s+(\w+)[^\n]*$|(?:sn?printf|strn?c(?:at|py))\s*\(\s*&?(\w+)"
    r"|\bwrite\s*\(\s*([a-z]\w*)\s*,|^\s*(\d+)\s+format|^\s*(?!cout|cerr)(\w+)\s*<<"
    r"|\bstring\s+(\w+)\s*\("
    rf"|\b(\w+)\s*(?:\[\w*\])?\s*\+?=(?:[^=()]|{_PAIR}|(?:join|Path|string|format)\()*\(?$",
    re.IGNORECASE,
)
_FUNCTIONS = {
    Language.C: re.compile(rf"\b(?!(?:if|for|while|switch|catch)\b)(?P<name>\w+)\s*{_PAIR}\s*\{{"),
    Language.FORTRAN: re.compile(
        r"(?ms)\b(?:subroutine|function) +(?P<name>\w+).*?"
        r"(?:^[ \t]*end *(?:(?:subroutine|function)[ \w]*)?$|\Z)"
    ),
    Language.PYTHON: re.compile(
        r"(?m)^(?=([ \t]*)(?:async )?def (?P<name>\w+)(?P<body>.*(?:\n(?:\1[ \t)].*|[ \t]*$))*))"
    ),
}
_MAIN = re.compile(r"\bmain\s*\(|^\s*program\b|\bmpi4py\b", re.IGNORECASE | re.MULTILINE)
_MOST_USES = 16
_MOST_TRANSFERS = 100
_MOST_HOLDERS = 2  # that a string is followed through
_MOST_BEFORE = 300  # characters of a statement, on each side of a literal


class Flow:
    def __init__(self, code: str, bare: str, language: Language) -> None:
        """The code has no comments. `bare` is the same, with its strings blotted out."""
        self._code, self._language = code, Language.C if language is Language.CXX else language
        self.bare = bare.lower() if language is Language.FORTRAN and bare.isascii() else bare
        ends = (
            r"(?m)[;}]|(?<!\w)\{|^[ \t]*#.*" if self._language is Language.C else r";|(?<![,(])\n"
        )
        # A directive ends with its line, and all else at the character that was found.
        places = (each.end() - (len(each[0]) == 1) for each in re.finditer(ends, bare))
        self._ends = [-1, *places, len(bare)]
        self._opened, self._openings = cache(self._accesses_at), cache(self._find_openings)
        self._has_main = bool(_MAIN.search(bare))

    def statement(self, start: int, end: int) -> str:
        """Return the statement around a place, less what is there."""
        first, last = self._bounds(start, end)
        return f"{self._code[first:start]} {self._code[end:last]}"

    def leads_to(self, start: int, end: int) -> str:
        """Return the first statement that opens what a string names, or else its own."""
        return self.statement(*[*self._openings(start, end), (start, end)][0])

    def accesses(self, start: int, end: int) -> set[Access]:
        """Return what is done with the file that a string names."""
        found = {each for place in self._openings(start, end) for each in self._opened(*place)}
        if found:
            return found
        statements = [self.statement(start, end)]
        if holder := self._holder(start):
            statements = [self.statement(*each) for each in self._uses(holder, end)]
        # Another file may use what a header or a module defines.
        is_idle = all(map(_OPENS_NOTHING.search, statements)) and (statements or self._has_main)
        return {(self._moment(start), Use.WORD if is_idle else Use.READ)}

    def _bounds(self, start: int, end: int) -> tuple[int, int]:
        first = self._ends[bisect_left(self._ends, start) - 1] + 1
        last = self._ends[bisect_left(self._ends, end)]
        return max(first, start - _MOST_BEFORE), min(last, end + _MOST_BEFORE)

    def _holder(self, start: int) -> str:
        before = self.bare[self._bounds(start, start)[0] : start]
        if found := re.search(r"[=(<#]", before) and _HOLDER.search(before):
            return found[found.lastindex or 0]
        return self._owners[start] if re.search(r"\breturn\b[^(]*$", before) else ""

    def _uses(self, holder: str, start: int) -> list[tuple[int, int]]:
        places = self._places[holder]
        first = bisect_left(places, start)
        if holder.isdigit():  # a format may stand anywhere
            labels = re.finditer(rf"write\s*\(\w+\s*,\s*(?:fmt=)?({holder})\)", self.bare)
            places, first = [each.start(1) for each in labels], 0
        return [(each, each + len(holder)) for each in places[first : first + _MOST_USES]]

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """Return where each word is used, other than to assign to it."""
        places = defaultdict[str, list[int]](list)
        for found in re.finditer(r"\b\w++(?!\s*=[^=])", self.bare):
            places[found[0]].append(found.start())
        return places

    def _find_openings(self, start: int, end: int, depth: int = 0) -> list[tuple[int, int]]:
        """Return the places at which a string, or what holds it, is opened."""
        first, last = self._bounds(start, end)
        statement, holder = self.statement(start, end), self._holder(start)
        around = f"{self.bare[first:start]} {self.bare[end:last]}".replace(holder or "\0", "")
        if _OPENS.search(around) or _WRITES.search(statement) or _DELETES.search(statement):
            return [(start, end)]
        places: list[tuple[int, int]] = []
        if holder and depth < _MOST_HOLDERS:
            seen = last
            for use in self._uses(holder, last):
                assigned = places and re.search(rf"\b{holder}\s*=[^=]", self.bare[seen : use[1]])
                is_refilled = self._holder(self._bounds(*use)[1] - 1) == holder
                if assigned or (places and is_refilled):  # it holds another name from here on
                    break
                places += [] if is_refilled else self._openings(*use, depth + 1)
                seen = use[1]
        return places

    def _accesses_at(self, start: int, end: int) -> list[Access]:
        statement, moment = self.statement(start, end), self._moment(start)
        writes = bool(_WRITES.search(statement))
        is_plain = self._language is Language.FORTRAN and re.search(r"(?i)\bopen\s*\(", statement)
        updates = is_plain or (_UPDATES.search(statement) and writes)
        if _DELETES.search(statement):
            return [(moment, Use.DELETE)]
        if updates and not _SETTLES.search(statement):
            return self._transfers(statement, moment, writes) or [(moment, Use.READ)]
        return [(moment, Use.WRITE if writes else Use.READ)]

    def _transfers(self, opening: str, since: Moment, creates: bool) -> list[Access]:
        """Return the reads and writes through an open file, until it is closed."""
        named = _HANDLE.search(opening)
        handle = re.compile(rf"(?i)\b{named[named.lastindex or 0]}\b" if named else "(?!)")
        first = bisect_right(self._all_transfers, since, key=lambda each: each[0])
        later = self._all_transfers[first : first + _MOST_TRANSFERS]
        own = (each for each in later if handle.search(each[2]))
        found = [(at, use) for at, use, _ in itertools.takewhile(lambda e: e[1] != Use.WORD, own)]
        if found or not creates:
            return found
        # A function may know the file by another name.
        others = (e for e in later if not re.search(r"std(out|err)|\(\s*\*", e[2]))
        return [(at, use) for at, use, _ in others if use is not Use.WORD]

    @cached_property
    def _all_transfers(self) -> list[tuple[Moment, Use, str]]:
        """Return each read, write and close with its statement. A close is a WORD."""
        uses = {1: Use.READ, 2: Use.WRITE, None: Use.WORD}
        found = [
            (self._moment(e.start()), uses[e.lastindex], self.bare[slice(*self._bounds(*e.span()))])
            for e in _TRANSFER.finditer(self.bare)
        ]
        return sorted(found, key=lambda each: each[0])

    def _moment(self, place: int) -> Moment:
        """A function counts where it is first called, and last of all if it never is."""
        return (*self._first_calls.get(self._owners[place], (len(self.bare),)), place)

    @cached_property
    def _owners(self) -> list[str]:
        """Return the function that each character belongs to."""
        owners = [""] * len(self.bare)
        for found in _FUNCTIONS[self._language].finditer(self.bare):
            start, end = found.start("name"), found.end()
            if self._language is Language.PYTHON:
                end = found.end("body")
            elif self._language is Language.C:
                depth = 1
                for brace in re.compile("[{}]").finditer(self.bare, end):
                    depth, end = depth + (1 if brace[0] == "{" else -1), brace.end()
                    if not depth:
                        break
            owners[start:end] = [found["name"]] * (end - start)
        return owners

    @cached_property
    def _first_calls(self) -> dict[str, Moment]:
        calls = defaultdict[str, list[tuple[str, int]]](list)
        for found in re.finditer(r"\bcall\s+(\w+)|\b(\w+)\s*\(", self.bare):
            calls[self._owners[found.start()]].append((found[1] or found[2], found.start()))
        first: dict[str, Moment] = {}
        # Outside its functions, C only declares them.
        waiting: list[tuple[str, Moment]] = [("main" if self._language is Language.C else "", ())]
        while waiting:
            name, moment = waiting.pop()
            if name not in first:
                first[name] = moment
                waiting += [(each, (*moment, at)) for each, at in reversed(calls[name])]
        return first
