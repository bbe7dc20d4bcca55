"""What a compiler needs: the files that its flags name, and Fortran sources in module order."""

import graphlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import PurePosixPath

from matrix.inputs.files import decode

_INCLUDE = re.compile(r"""(?im)^[ \t#!$]*include[ \t]*["'<]([^"'>\n]+)""")
_COMMENT_OR_LITERAL = re.compile(r"""![^\n]*|"[^"\n]*"|'[^'\n]*'""")
_FREE_CONTINUATION = re.compile(r"&\s*+&?")
_FIXED_CONTINUATION = re.compile(r"\n {5}[^ 0\n]")
_MODULE = re.compile(r"module\s++(\w+)$")
_SUBMODULE = re.compile(r"submodule\s*+\(\s*+(\w+)\s*+(?::\s*+(\w+)\s*+)?\)\s*+(\w+)")
_USE = re.compile(r"use(?:\s*+(?:,\s*+non_intrinsic\s*+)?::|\s)\s*+(\w+)")


class Role(Enum):
    """What a compiler does with the value of a flag."""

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
class _Operand:
    """The value of a flag, which is the end of one word of the command line."""

    role: Role
    flag: str
    value: str
    position: int


def _operands(cflags: Sequence[str]) -> Iterator[_Operand]:
    words = enumerate(cflags)
    for position, word in words:
        flag = next((flag for flag in _ROLES if word.startswith(flag)), None)
        if flag is None:
            if word and not word.startswith("-"):
                yield _Operand(Role.INPUT, "", word, position)
        elif word != flag:
            yield _Operand(_ROLES[flag], flag, word.removeprefix(flag), position)
        elif following := next(words, None):
            yield _Operand(_ROLES[flag], flag, following[1], following[0])


def values_of(cflags: Sequence[str], *roles: Role) -> list[str]:
    return [operand.value for operand in _operands(cflags) if operand.role in roles]


def with_paths(cflags: Sequence[str], paths: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """Return the flags with the paths that `paths` knows replaced. A folder may become two."""
    words = [[word] for word in cflags]
    for operand in _operands(cflags):
        if operand.role in _PATHS and paths.get(operand.value):
            first, *others = paths[operand.value]
            start = cflags[operand.position].removesuffix(operand.value)
            words[operand.position] = [start + first, *(operand.flag + each for each in others)]
    return tuple(word for group in words for word in group)


def in_compile_order(sources: Sequence[str], files: Mapping[str, bytes]) -> list[str]:
    """Return the sources in the order given, but with each after the modules that it uses."""
    units = {name: modules_of(name, _with_includes(name, files)) for name in sources}
    makers = {module: name for name, (made, _) in units.items() for module in made}
    needs = {
        name: {makers[module] for module in used if module in makers} - {name}
        for name, (_, used) in units.items()
    }
    sorter = graphlib.TopologicalSorter(needs)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return list(sources)  # the compiler will say which module it lacks
    ordered: list[str] = []
    ready: set[str] = set()
    while sorter.is_active():
        ready.update(sorter.get_ready())
        ordered.append(next(name for name in sources if name in ready))
        ready.remove(ordered[-1])
        sorter.done(ordered[-1])
    return ordered


def modules_of(name: str, content: bytes) -> tuple[set[str], set[str]]:
    """Return the modules that a source makes and those that it uses, named as their files are."""
    text = _COMMENT_OR_LITERAL.sub("", decode(content).lower())
    if name.lower().endswith((".f", ".for")):
        text = _FIXED_CONTINUATION.sub(" ", text.replace("\r", ""))
    made, used = set(), set()
    for statement in map(str.strip, re.split(r"[;\n]", _FREE_CONTINUATION.sub("", text))):
        if found := _MODULE.match(statement):
            made.add(found[1])
        elif found := _USE.match(statement):
            used.add(found[1])
        elif found := _SUBMODULE.match(statement):
            ancestor, parent, own = found.groups()
            made.add(f"{ancestor}@{own}")
            used.add(f"{ancestor}@{parent}" if parent else ancestor)
    return made, used


def _with_includes(name: str, files: Mapping[str, bytes]) -> bytes:
    wanted = {PurePosixPath(each).name for each in _INCLUDE.findall(decode(files[name]))}
    included = (files[each] for each in files if PurePosixPath(each).name in wanted)
    return b"\n".join([files[name], *included])
