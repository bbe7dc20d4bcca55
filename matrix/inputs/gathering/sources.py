"""Finds the names of other files in a program's source, and what it does with each."""

import itertools
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, cached_property

from matrix.core.model.reproducer import Language
from matrix.inputs.gathering.compiler import modules_of
from matrix.inputs.shell import UNKNOWN

IDENTIFIER = re.compile(r"\w+")
_WORD = re.compile(r"[\w./+@~*?\0-]+")
_Moment = tuple[int, ...]  # places in a source: those of the calls that lead to one, and its own
_LITERAL = r"""(?P<quoted>"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+')"""
_TOKENS = {
    Language.C: re.compile(rf"//.*|/\*(?s:.*?)(?:\*/|\Z)|{_LITERAL}"),
    Language.FORTRAN: re.compile(r"""!(?!\$).*|(?P<quoted>"[^"\n]*"|'[^'\n]*')"""),
    Language.PYTHON: re.compile(rf"""#.*|(\"{{3}}|'{{3}})(?s:.*?)(?:\1|\Z)|{_LITERAL}"""),
}
_INCLUDE = re.compile(
    r"""^[ \t]*(?:#[ \t]*(?:include(?:_next)?|import|embed)|(?:!\$[ \t]+)?include)[ \t]*(\S.*)""",
    re.IGNORECASE | re.MULTILINE,
)
_IMPORT = re.compile(r"\b(?:import|from)\b[^\n(]*(?:\([^)]*\))?")
_FORMAT = re.compile(r"%[-+0-9.l]*[dius]|\{[^{}]*\}")
_LISTS = re.compile(r"(open|list|scan|iter|ch)dir|directory_iterator|walk|glob")
_LISTS_A_FOLDER = re.compile(r"(read|list|scan|iter)dir|directory_iterator|\b(walk|[ri]?glob)\s*\(")
_DESCENDS = re.compile(r"\b(walk|rglob)\s*\(|recursive_directory")
_COMPARES = re.compile(r"ends_?with|suffix|splitext|extension|str(str|cmp)|==|!=|\bin\b")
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


class Use(Enum):
    """What a file does with a name."""

    WORD = auto()  # nothing that we can tell
    INCLUDE = auto()  # every compiler reaches it
    CODE = auto()  # it may be included, imported or linked
    READ = auto()
    WRITE = auto()
    READ_BACK = auto()  # after a write, which a run may never come to
    DELETE = auto()


Access = tuple[_Moment, Use]


@dataclass(frozen=True)
class Mention:
    text: str  # a path, which may be a glob or hold UNKNOWN
    use: Use = Use.WORD
    takes_folder: bool = False  # with all that is in it


@dataclass(frozen=True)
class Mentions:
    names: tuple[Mention, ...] = ()
    words: frozenset[str] = frozenset()  # which UNKNOWN may stand for
    pieces: Mapping[str, set[Access]] = field(default_factory=dict)  # of a source's strings
    modules: frozenset[str] = frozenset()  # of Fortran, whose files may have other names
    looks_above: bool = False  # Python that changes its path
    runs_build_tool: bool = False


def plain_words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if IDENTIFIER.search(word)]


def _use_of(accesses: Iterable[Access]) -> Use:
    """A file that is written before it is read is an output."""
    uses = [use for _, use in sorted(accesses, key=lambda each: each[0]) if use is not Use.WORD]
    if not uses or uses[0] is Use.READ:
        return uses[0] if uses else Use.WORD
    return Use.READ_BACK if Use.READ in uses and Use.DELETE not in uses else Use.WRITE


def joined_mention(path: str, pieces: Mapping[str, set[Access]]) -> Mention | None:
    """Return a mention of a path, if a source can join it from its strings and from numbers."""
    names: list[list[str]] = []
    for name in path.split("/"):
        if not (parts := _split(name, pieces)):
            return None
        names.append(parts)
    known = [pieces[part] for parts in reversed(names) for part in parts if part != UNKNOWN]
    if not known or sum(map(len, names)) == 1:
        return None
    # A piece such as ".dat" goes into several names. This one's accesses are those of all its own.
    accesses = known[0]
    for each in known:
        accesses = accesses & each or accesses
    return Mention("/".join(map("".join, names)), _use_of(accesses))


def _split(name: str, pieces: Mapping[str, object]) -> list[str]:
    """Return the fewest pieces that make up a name, with UNKNOWN for each number."""
    best: dict[int, list[str]] = {0: []}
    for start in (each for each in range(len(name)) if each in best):
        for end in range(start + 1, len(name) + 1):
            part = name[start:end]
            if part in pieces or part.isdigit():
                parts = [*best[start], UNKNOWN if part.isdigit() else part]
                best[end] = min(best.get(end, parts), parts, key=len)
    return best.get(len(name), [])


def mentions_in_source(text: str, name: str, language: Language) -> Mentions:
    is_fortran, is_python = language is Language.FORTRAN, language is Language.PYTHON
    if is_fortran:
        if name.lower().endswith((".f", ".for")):
            text = re.sub(r"(?m)^[cC*].*|\n {5}[^ 0\n]", "", text)
        text = re.sub(r"&[ \t]*(?:!.*)?\n\s*&?", "", text)
    tokens = _TOKENS.get(language, _TOKENS[Language.C])
    code = tokens.sub(lambda found: found["quoted"] or " ", text.replace("\\\n", ""))
    names = [] if is_python else list(_includes(code))
    rest = code if is_python else _INCLUDE.sub("", code)
    modules = IDENTIFIER.findall(" ".join(_IMPORT.findall(code))) if is_python else []
    flow = _Flow(rest, tokens.sub(lambda found: "\1" * len(found[0]), rest), language)
    literals, pieces = defaultdict[str, set[Access]](set), defaultdict[str, set[Access]](set)
    lists, others = _LISTS_A_FOLDER.search(flow.bare), list[Mention]()
    enters = _LISTS.search(flow.bare)
    depth = "**/" if _DESCENDS.search(flow.bare) else ""
    for found in tokens.finditer(rest):
        if literal := (found["quoted"] or "")[1:-1].strip():
            whole, accesses = _FORMAT.sub(UNKNOWN, literal), flow.accesses(*found.span())
            literals[whole.removeprefix("./")] |= accesses
            for piece in re.split(r"""[\0/"']""", whole):  # a Fortran format has quotes in it
                pieces[piece] |= accesses
            if enters and IDENTIFIER.search(whole) and _LISTS.search(flow.leads_to(*found.span())):
                others.append(Mention(whole, _use_of(accesses), takes_folder=True))
            if lists and (glob := _filter(whole, flow.statement(*found.span()))):
                others.append(Mention(depth + glob, Use.READ))
            if is_python and re.fullmatch(r"[\w.]+", literal):
                modules += literal.split(".")
    named = [Mention(each, _use_of(literals[each])) for each in literals if IDENTIFIER.search(each)]
    others += [Mention(w) for each in named for w in plain_words(each.text) if w != each.text]
    names += named + others
    if is_fortran:  # a unit that is never opened has a file all the same
        names += [Mention(f"fort.{unit}") for unit in re.findall(r"(?i)\bread\s*\(\s*(\d+)", code)]
    for module in filter(None, modules):
        names += [Mention(module + end, Use.CODE) for end in (".py", "/__init__.py", "/")]
    return Mentions(
        tuple(names),
        pieces=dict(pieces),
        modules=frozenset(modules_of(name, text.encode())[1] if is_fortran else ()),
        looks_above=is_python
        and bool(re.search(r"\bpath\.(insert|append|extend)|sitedir|from \.\.", code)),
    )


def _includes(code: str) -> Iterator[Mention]:
    depth = position = 0
    for found in _INCLUDE.finditer(code):
        directives = re.findall(r"(?m)^[ \t]*#[ \t]*(if|endif)", code[position : found.start()])
        depth, position = depth + 2 * directives.count("if") - len(directives), found.start()
        if named := re.match(r"""["'<]([^"'>]+)""", found[1]):
            yield Mention(named[1], Use.CODE if depth or found[1][0] == "<" else Use.INCLUDE)
        else:  # macros make the name
            yield from (Mention(word, Use.CODE) for word in re.findall(r"[\w./-]+\.\w+", code))
            yield from (Mention(f"{UNKNOWN}.{end}", Use.CODE) for end in ("h", "hh", "hpp", "inc"))


def _filter(literal: str, statement: str) -> str:
    """Return a glob for the names that a string picks from a folder's list, if it does."""
    if not re.fullmatch(r"[\w.*?-]*\w[\w.*?-]*", literal):
        return ""
    if "*" in literal:
        return literal
    if literal.startswith("."):
        return f"*{literal}" if _COMPARES.search(statement) else ""
    if re.search(r"starts_?with|strncmp", statement):
        return f"{literal}*"
    return f"*{literal}" if re.search("ends_?with", statement) else ""


class _Flow:
    """Tells what a source does with a file's name, and in which order, from its text alone."""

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

    def _transfers(self, opening: str, since: _Moment, creates: bool) -> list[Access]:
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
    def _all_transfers(self) -> list[tuple[_Moment, Use, str]]:
        """Return each read, write and close with its statement. A close is a WORD."""
        uses = {1: Use.READ, 2: Use.WRITE, None: Use.WORD}
        found = [
            (self._moment(e.start()), uses[e.lastindex], self.bare[slice(*self._bounds(*e.span()))])
            for e in _TRANSFER.finditer(self.bare)
        ]
        return sorted(found, key=lambda each: each[0])

    def _moment(self, place: int) -> _Moment:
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
    def _first_calls(self) -> dict[str, _Moment]:
        calls = defaultdict[str, list[tuple[str, int]]](list)
        for found in re.finditer(r"\bcall\s+(\w+)|\b(\w+)\s*\(", self.bare):
            calls[self._owners[found.start()]].append((found[1] or found[2], found.start()))
        first: dict[str, _Moment] = {}
        # Outside its functions, C only declares them.
        waiting: list[tuple[str, _Moment]] = [("main" if self._language is Language.C else "", ())]
        while waiting:
            name, moment = waiting.pop()
            if name not in first:
                first[name] = moment
                waiting += [(each, (*moment, at)) for each, at in reversed(calls[name])]
        return first
