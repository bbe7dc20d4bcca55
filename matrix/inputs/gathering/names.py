"""What a file says about the names of other files."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

UNKNOWN = "\0"  # in a mention, stands for what is filled in at run time
IDENTIFIER = re.compile(r"\w+")
_WORD = re.compile(r"[\w./+@~*?\0-]+")


class Use(Enum):
    """What a file does with a name."""

    WORD = auto()  # nothing that we can tell
    INCLUDE = auto()  # every compiler reaches it
    CODE = auto()  # it may be included, imported or linked
    READ = auto()
    WRITE = auto()
    READ_BACK = auto()  # after a write, which a run may never come to
    DELETE = auto()


Moment = tuple[int, ...]  # places in a source: those of the calls that lead to one, and its own
Access = tuple[Moment, Use]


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


def use_of(accesses: Iterable[Access]) -> Use:
    """A file that is written before it is read is an output."""
    uses = [use for _, use in sorted(accesses, key=lambda each: each[0]) if use is not Use.WORD]
    if not uses or uses[0] is Use.READ:
        return uses[0] if uses else Use.WORD
    return Use.READ_BACK if Use.READ in uses and Use.DELETE not in uses else Use.WRITE


def put_together(path: str, pieces: Mapping[str, set[Access]]) -> Mention | None:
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
    return Mention("/".join(map("".join, names)), use_of(accesses))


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
