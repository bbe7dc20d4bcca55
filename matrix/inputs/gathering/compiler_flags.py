"""Finds the words of a compiler's command line that name files and folders."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto


class Role(Enum):
    """A role says what a compiler does with the value of a flag."""

    INCLUDE_FOLDER = auto()
    INCLUDE = auto()
    DEFINITION = auto()
    LIBRARY_FOLDER = auto()
    LIBRARY = auto()
    INPUT = auto()  # a source, an object or a library, with no flag before it
    OTHER = auto()


_ROLES = {
    **dict.fromkeys(["-I", "-isystem", "-iquote", "-idirafter"], Role.INCLUDE_FOLDER),
    **dict.fromkeys(["--include-directory=", "-fintrinsic-modules-path"], Role.INCLUDE_FOLDER),
    **dict.fromkeys(["-include", "-imacros", "--include="], Role.INCLUDE),
    "-D": Role.DEFINITION,
    "-L": Role.LIBRARY_FOLDER,
    "-l": Role.LIBRARY,
    **dict.fromkeys(["-o", "-x", "-U", "-J", "-MF", "-MT", "-Xlinker", "--param"], Role.OTHER),
}
_PATHS = (Role.INCLUDE_FOLDER, Role.INCLUDE, Role.LIBRARY_FOLDER, Role.INPUT)


@dataclass(frozen=True)
class Operand:
    """An operand is the value of a flag, which is the end of one word of the command line."""

    role: Role
    flag: str
    value: str
    position: int


def operands(cflags: Sequence[str]) -> Iterator[Operand]:
    words = enumerate(cflags)
    for position, word in words:
        flag = next((flag for flag in _ROLES if word.startswith(flag)), None)
        if flag is None:
            if word and not word.startswith("-"):
                yield Operand(Role.INPUT, "", word, position)
        elif word != flag:
            yield Operand(_ROLES[flag], flag, word.removeprefix(flag), position)
        elif following := next(words, None):
            yield Operand(_ROLES[flag], flag, following[1], following[0])


def values_of(cflags: Sequence[str], *roles: Role) -> list[str]:
    return [operand.value for operand in operands(cflags) if operand.role in roles]


def with_paths(cflags: Sequence[str], paths: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """Return the flags with the paths that `paths` knows replaced. A folder may become two."""
    words = [[word] for word in cflags]
    for operand in operands(cflags):
        if operand.role in _PATHS and paths.get(operand.value):
            first, *others = paths[operand.value]
            start = cflags[operand.position].removesuffix(operand.value)
            words[operand.position] = [start + first, *(operand.flag + each for each in others)]
    return tuple(word for group in words for word in group)
