"""Finds the words of a file that may be the names of other files. Nothing is run or compiled."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache

from tree_sitter import Node

from matrix.catalog import shell
from matrix.catalog.gathering.fortran import modules_of
from matrix.catalog.projects.scripts import is_shell_text
from matrix.decoding import decode
from matrix.model.reproducer import SUFFIXES, Language, language_of

UNKNOWN = "\0"  # in a mention, stands for what is filled in at run time
HEADER = re.compile(r".*\.(h|hh|hpp|hxx|h\+\+|inc|inl|ipp|tpp|tcc|txx|def|fh|fi|fpp|cuh)", re.I)
BUILD_FILE = re.compile(
    r"(GNU)?makefile(\..*)?|CMakeLists\.txt|meson\.build|meson[._]options(\.txt)?|configure(\.\w+)?"
    r"|Cargo\.(toml|lock)|(pyproject|repro)\.toml|(setup|pytest|tox)\.(cfg|ini)|ltmain\.sh"
    r"|.*\.(mk|cmake|m4|h\.in)",
    re.IGNORECASE,
)
_BUILD_TOOLS = {
    *("make", "gmake", "cmake", "ctest", "configure", "autoreconf", "meson", "ninja", "cargo"),
    *("pytest", "py.test"),
}
# Commands that run another, which is among their arguments.
_WRAPPER = re.compile(
    r"time|env|exec|eval|nice|nohup|timeout|stdbuf|sudo|xargs|(ba)?sh|python[\d.]*|uv|coverage"
    r"|mpi(run|exec).*|srun"
)
_ONLY_PRINTS = ("echo", "printf", ":", "ls", "module", "which")
_PROSE = re.compile(r"(README|LICENSE|\.git)[^.]*(\.txt)?|.*\.(md|rst|log|html)", re.IGNORECASE)
_OPENS_NOTHING = re.compile(
    r"\b(f?print|puts|perror|cout|cerr|write\s*\(|str(n?cmp|str|len)|getenv|environ|Info_set|sizeof)"
    r"|(starts|ends)with|\(void\)"
)
_WORD = re.compile(r"[\w./+@~*?\0-]+")
_IDENTIFIER = re.compile(r"\w+")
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
_EXPANSION = re.compile(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`|\$?\{[^{}]*\}|\$[\w@*#?]\w*")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_HOME = re.compile(r"\$HOME\b|\$\{HOME\}")
_WRITES = re.compile(
    r"""["'][wax][b+t]{0,2}["']|MODE_(CREATE|WRONLY)|O_(CREAT|WRONLY)|ofstream|ios\w*::(out|trunc)"""
    r"""|status\s*=\s*["'](new|replace)|action\s*=\s*["']write|H5Fcreate|\bnc\w*_create"""
    r"|\b(unlink|remove|mkdir|makedirs|savez?|savetxt|savefig|tofile|to_csv|write_text)\s*\("
    r"|File_delete|File\.Delete",
    re.IGNORECASE,
)
_OPENS = re.compile(r"open|fstream|load|read|fromfile", re.IGNORECASE)
_LISTS = re.compile(r"(open|list|scan|iter|ch)dir|directory_iterator|walk|glob")
_HOLDER = re.compile(
    r"#\s*define\s+(\w+)\s*$|printf\s*\(\s*(\w+)|(\w+)\s*(?:\[\w*\])?\s*=\s*\w*\(?$"
)
_LAUNCH = re.compile(r"mpirun|mpiexec|srun|add_test", re.IGNORECASE)
_MAIN = re.compile(r"\bmain\s*\(|^\s*program\b|\bmpi4py\b", re.IGNORECASE | re.MULTILINE)
_MOST_USES = 8
_MOST_BEFORE = 300  # characters of a statement, on each side of a literal


class Use(Enum):
    """What a file does with a name."""

    WORD = auto()  # nothing that we can tell
    INCLUDE = auto()  # every compiler reaches it
    CODE = auto()  # it may be included, imported or linked
    READ = auto()
    WRITE = auto()


@dataclass(frozen=True)
class Mention:
    text: str  # a path, which may be a glob or hold UNKNOWN
    use: Use = Use.WORD
    takes_folder: bool = False  # with all that is in it


@dataclass(frozen=True)
class Mentions:
    names: tuple[Mention, ...] = ()
    words: frozenset[str] = frozenset()  # which UNKNOWN may stand for
    modules: frozenset[str] = frozenset()  # of Fortran, whose files may have other names
    looks_above: bool = False  # Python that changes its path
    runs_build_tool: bool = False


@lru_cache(maxsize=256)
def mentions_in(name: str, content: bytes) -> Mentions:
    """`name` has no folder."""
    if b"\0" in content:
        return Mentions()
    text = decode(content).replace("\r\n", "\n").replace("\r", "\n")
    language = language_of(name) or (Language.C if HEADER.fullmatch(name) else None)
    if re.match(r"#!.*python", text):
        language = Language.PYTHON
    if _PROSE.fullmatch(name):
        return Mentions()
    if BUILD_FILE.fullmatch(name):
        found = Mentions(tuple(_in_build_file(text)))
    elif language:
        found = _in_source(text, name, language)
    elif is_shell_text(name, content):
        return mentions_in_shell(text)
    else:
        found = Mentions(tuple(map(Mention, _plain_words(re.sub(r"(?m)^\s*#.*", "", text)))))
    return _settled(found, text)


def mentions_in_shell(text: str) -> Mentions:
    commands = shell.commands_in(text)
    names = list(_in_shell(text))
    runs_build_tool = any(map(_is_build_tool, commands))
    if runs_build_tool:
        names.append(Mention("[GMm]*akefile", Use.CODE))
    return _settled(Mentions(tuple(names), runs_build_tool=runs_build_tool), text)


def mentions_in_arguments(words: Iterable[str]) -> Mentions:
    return Mentions(tuple(each for word in words for each in _in_word(word, Use.READ, True)))


def _settled(found: Mentions, text: str) -> Mentions:
    """Drop repeats. A file that is written before it is read is an output."""
    written: set[str] = set()
    names: dict[Mention, None] = {}
    for each in found.names:
        if each.use is Use.WRITE and replace(each, use=Use.READ) not in names:
            written.add(each.text)
            names[each] = None
        elif each.use is not Use.WRITE and each.text not in written:
            names[each] = None
    has_unknown = any(UNKNOWN in each.text for each in names)
    words = re.findall(r"\w+", text) + re.findall(r"[\w.-]+", text) if has_unknown else []
    return replace(found, names=tuple(names), words=frozenset(words))


def _in_source(text: str, name: str, language: Language) -> Mentions:
    is_fortran, is_python = language is Language.FORTRAN, language is Language.PYTHON
    if is_fortran:
        if name.lower().endswith((".f", ".for")):
            text = re.sub(r"(?m)^[cC*].*|\n {5}[^ 0\n]", "", text)
        text = re.sub(r"&[ \t]*(?:!.*)?\n\s*&?", "", text)
    tokens = _TOKENS.get(language, _TOKENS[Language.C])
    code = tokens.sub(lambda found: found["quoted"] or " ", text.replace("\\\n", ""))
    names = [] if is_python else list(_includes(code))
    rest = code if is_python else _INCLUDE.sub("", code)
    modules = _IDENTIFIER.findall(" ".join(_IMPORT.findall(code))) if is_python else []
    for found in tokens.finditer(rest):
        if literal := (found["quoted"] or "")[1:-1].strip():
            names += _in_literal(literal, _statement(rest, found, language))
            if is_python and re.fullmatch(r"[\w.]+", literal):
                modules += literal.split(".")
    if is_fortran:  # a unit that is never opened has a file all the same
        names += [Mention(f"fort.{unit}") for unit in re.findall(r"(?i)\bread\s*\(\s*(\d+)", code)]
    for module in filter(None, modules):
        names += [Mention(module + end, Use.CODE) for end in (".py", "/__init__.py", "/")]
    return Mentions(
        tuple(names),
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


def _statement(code: str, literal: re.Match[str], language: Language) -> str:
    """Return the statement that a literal is used in, looking through one variable or macro.

    Return nothing if that variable is only printed.
    """
    ends = ";{}" if language in (Language.C, Language.CXX) else "\n;"

    def around(start: int, end: int) -> tuple[str, str]:
        before = code[max(0, start - _MOST_BEFORE) : start]
        after = code[end : end + _MOST_BEFORE]
        before = re.split(rf"[{ends}](?<!,\n)(?<!\(\n)(?<!\w{{)", before)[-1]
        stop = "\n" if before.rpartition("\n")[2].lstrip().startswith("#") else ends
        return before, re.split(rf"[{stop}](?<!,\n)", after)[0]

    before, after = around(*literal.span())
    holder = _HOLDER.search(before)
    if holder and not _OPENS.search(before):
        use = re.compile(rf"\b{holder[holder.lastindex or 0]}\b")
        found = itertools.islice(use.finditer(code, literal.end()), _MOST_USES)
        later = [" ".join(around(*each.span())) for each in found]
        for statement in later:
            if _OPENS.search(statement) or _WRITES.search(statement):
                return statement
        # Another file may use what a header or a module defines.
        if all(map(_OPENS_NOTHING.search, later)) and (later or _MAIN.search(code)):
            return ""
    return f"{before} {after}"


def _in_literal(literal: str, statement: str) -> Iterator[Mention]:
    whole = _FORMAT.sub(UNKNOWN, literal)
    use = Use.WRITE if _WRITES.search(statement) else Use.READ
    if not statement or (_OPENS_NOTHING.search(statement) and not _OPENS.search(statement)):
        use = Use.WORD
    if _IDENTIFIER.search(whole):
        yield Mention(whole, use, bool(_LISTS.search(statement)))
        yield from (Mention(word) for word in _plain_words(whole) if word != whole)


def _plain_words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if _IDENTIFIER.search(word)]


def _in_build_file(text: str) -> Iterator[Mention]:
    for line in re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ").split("\n"):
        if re.match(r"\s*[-@]?(rm|\$\(RM\))\s", line):
            continue
        targets = re.match(r"([^\s:=][^:=]*):(?!=)", line)
        outputs = re.findall(r"(?:>|\s-o\s|\btee\s|\bOUTPUT\s)\s*([^\s;&|)]+)", line)
        for word in [*(targets[1].split() if targets else ()), *outputs]:
            yield Mention(word.replace("%", "*"), Use.WRITE)
        for word in _plain_words(re.sub(r"\$[({]\w+[)}]", UNKNOWN, line)):
            yield from _in_word(word, Use.READ if _LAUNCH.search(line) else Use.CODE, False)


def _in_shell(text: str) -> Iterator[Mention]:
    kinds = ("word", "number", "string", "raw_string", "concatenation", "heredoc_body")
    root = shell.parse(text)
    if root.has_error:  # as in csh
        yield from map(Mention, _plain_words(re.sub(r"(?m)(^|\s)#.*", "", text)))
    constants = _constants(text)
    for node in shell.nodes_of(root, *kinds):
        parent, written = node.parent, shell.text_of(node)
        if parent is None or parent.type in ("concatenation", "case_item"):
            continue
        name = parent.child_by_field_name("name") if parent.type == "command" else None
        command = shell.text_of(name) if name else ""
        before = shell.text_of(node.prev_sibling) if node.prev_sibling else ""
        written = _VARIABLE.sub(
            lambda found: constants.get(found[1] or found[2], found[0]), written
        )
        defaults = re.findall(r"\$\{\w+:?[-=]([^{}$]+)\}", written)
        yield from (each for value in defaults for each in _in_word(value, Use.WORD, True))
        word = re.sub(r"""["']|\\(?=\W)""", "", _EXPANSION.sub(UNKNOWN, _HOME.sub("~", written)))
        is_glob_alone = not _IDENTIFIER.search(word)
        if command == "rm" or (is_glob_alone and word != written):
            continue
        if node.type == "heredoc_body":
            opening = shell.text_of(parent.parent or parent).partition("\n")[0].split()
            for source in filter(language_of, opening):
                yield from mentions_in(os.path.basename(source), written.encode()).names
            yield from (m for w in _plain_words(word) for m in _in_word(w, Use.WORD, False))
        elif (
            before in (">", ">|", "&>", "-o", "--output")
            or command == "tee"
            or (command in ("cp", "mv", "ln") and node.next_sibling is None)
        ):
            yield Mention(word, Use.WRITE)
        elif command in _ONLY_PRINTS or command in ("mkdir", "touch") or before == ">>":
            yield from () if is_glob_alone else _in_word(word, Use.WORD, False)
        elif parent.type == "variable_assignment" and not _is_exported(parent):
            yield from _in_word(word, Use.WORD if word in constants.values() else Use.READ, True)
        else:
            is_a_program = parent.type == "command_name" and "/" not in word
            use = Use.WORD if is_glob_alone or is_a_program else Use.READ
            yield from _in_word(word, use, not is_a_program)


def _is_exported(assignment: Node) -> bool:
    """Otherwise only its uses tell what the script does with the value."""
    around = assignment.parent or assignment
    return around.type == "command" or shell.text_of(around).startswith("export")


def _constants(text: str) -> dict[str, str]:
    """Return the variables that a script sets just once, to a plain word."""
    names = Counter(re.findall(r"(?:\b(?:for|read)\s+(?:-r\s+)?(?=\w)|\b(?=\w+\+?=))(\w+)", text))
    plain = re.findall(r"""(?m)^\s*(?:export\s+)?(\w+)=["']?([\w./+-]+)["']?\s*$""", text)
    return {name: value for name, value in plain if names[name] == 1}


def _in_word(word: str, use: Use, takes_folder: bool) -> Iterator[Mention]:
    """Yield an argument, the paths inside it, and the sources that it may be the stem of."""
    value = re.sub(r"^(-[IL]|--?[\w-]+=|\w+=)", "", word)
    if word.startswith("-l"):
        yield from (Mention(f"lib{word[2:]}{end}", Use.CODE) for end in (".a", ".so*"))
    yield Mention(value, use, takes_folder)
    for part in _plain_words(value):
        if part != value:
            yield Mention(part, takes_folder=takes_folder and " " not in value)
        stem = part.removesuffix(".o")
        if "." not in os.path.basename(stem) and not re.search(r"[\0*?]", stem):
            yield from (Mention(stem + suffix, Use.CODE) for suffix in SUFFIXES)
        elif re.fullmatch(r"\w+(\.\w+)+", part):  # as in `python -m package.module`
            yield Mention(part.replace(".", "/") + ".py", Use.CODE)


def _is_build_tool(words: tuple[str, ...]) -> bool:
    names = [os.path.basename(word) for word in words]
    if not names:
        return False
    if re.fullmatch(r"\$\{?(C?MAKE)\b.*", words[0]):
        return True
    if _WRAPPER.fullmatch(names[0]) or words[0].startswith("$"):
        texts = [word for word in words[1:] if " " in word]
        inner = (words for text in texts for words in shell.commands_in(text))
        return not _BUILD_TOOLS.isdisjoint(names) or any(map(_is_build_tool, inner))
    return names[0] in _BUILD_TOOLS
