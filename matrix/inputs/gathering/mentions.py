"""Finds the words of a file that may be the names of other files. Nothing is run or compiled."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from tree_sitter import Node

from matrix.core.errors import UsageError
from matrix.core.model.reproducer import SUFFIXES, Language, language_of
from matrix.core.protocol.shebang import BOURNE_SHELLS
from matrix.inputs import shell
from matrix.inputs.files import decode, read_bytes
from matrix.inputs.gathering.sources import (
    IDENTIFIER,
    Mention,
    Mentions,
    Use,
    mentions_in_source,
    plain_words,
)
from matrix.inputs.shell import UNKNOWN, is_shell_text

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
    r"time|env|exec|eval|nice|nohup|timeout|stdbuf|sudo|xargs|python[\d.]*|uv|coverage"
    rf"|mpi(run|exec).*|srun|{'|'.join(BOURNE_SHELLS)}"
)
_ONLY_ASKS = {"--version", "-version", "--help"}
_ONLY_PRINTS = ("echo", "printf", ":", "ls", "module", "which")
_PROSE = re.compile(r"(README|LICENSE|\.git)[^.]*(\.txt)?|.*\.(md|rst|log|html)", re.IGNORECASE)
_EXPANSION = re.compile(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`|\$?\{[^{}]*\}|\$[\w@*#?]\w*")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_HOME = re.compile(r"\$HOME\b|\$\{HOME\}")
_LAUNCH = re.compile(r"mpirun|mpiexec|srun|add_test", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"(?m)^ *(?:(?:export|override) +)?(\w+)[ \t]*[:?+]*=[ \t]*(.*)")
_RULE = re.compile(
    r"(?m)^([^\s:=][^:=\n]*)::?+(?!=)([^;\n]*)(.*(?:\n(?:\t.*|(?:ifn?(?:eq|def)|else|endif).*|$))*)"
)
_LAUNCH_IN_A_RECIPE = re.compile(
    r"mpi_?(run|exec)|\bsrun|\$[({]\w*(run(ner)?|launch\w*)[)}]", re.IGNORECASE
)
_MOST_NESTED = 3
_LONGEST = 10_000
_Glob = Callable[[Path, str], Iterator[Path]]


@lru_cache(maxsize=256)
def mentions_in(name: str, content: bytes) -> Mentions:
    """`name` has no folder."""
    if b"\0" in content or _PROSE.fullmatch(name):
        return Mentions()
    text = decode(content).replace("\r\n", "\n").replace("\r", "\n")
    language = language_of(name) or (Language.C if HEADER.fullmatch(name) else None)
    if re.match(r"#!.*python", text):
        language = Language.PYTHON
    if BUILD_FILE.fullmatch(name):
        found = Mentions(tuple(_in_build_file(text)))
    elif language:
        found = mentions_in_source(text, name, language)
    elif is_shell_text(name, content):
        return mentions_in_shell(text)
    else:
        found = Mentions(tuple(map(Mention, plain_words(re.sub(r"(?m)^\s*#.*", "", text)))))
    return _deduplicated(found, text)


def mentions_in_shell(text: str) -> Mentions:
    root = shell.parse(text)
    names, runs_build_tool = list(_in_shell(text, root)), _runs_build_tool(root)
    if runs_build_tool:
        names.append(Mention("[GMm]*akefile", Use.CODE))
    return _deduplicated(Mentions(tuple(names), runs_build_tool=runs_build_tool), text)


def mentions_in_arguments(words: Iterable[str]) -> Mentions:
    return Mentions(tuple(each for word in words for each in _in_word(word, Use.READ, True)))


def _deduplicated(found: Mentions, text: str) -> Mentions:
    """Drop repeats. A file that is written before it is read is an output."""
    written = {each.text for each in found.names if each.use is Use.READ_BACK}
    names: dict[Mention, None] = {}
    for each in found.names:
        if each.use is Use.WRITE and replace(each, use=Use.READ) not in names:
            written.add(each.text)
            names[each] = None
        elif each.use is Use.READ_BACK or (each.use is not Use.WRITE and each.text not in written):
            names[each] = None
    has_unknown = any(UNKNOWN in each.text for each in names)
    words = re.findall(r"\w+", text) + re.findall(r"[\w.-]+", text) if has_unknown else []
    return replace(found, names=tuple(names), words=frozenset(words))


def _in_build_file(text: str) -> Iterator[Mention]:
    for line in re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ").split("\n"):
        if re.match(r"\s*[-@]?(rm|\$\(RM\))\s", line):
            continue
        targets = re.match(r"([^\s:=][^:=]*):(?!=)", line)
        outputs = re.findall(r"(?:>|\s-o\s|\btee\s|\bOUTPUT\s)\s*([^\s;&|)]+)", line)
        for word in [*(targets[1].split() if targets else ()), *outputs]:
            yield Mention(word.replace("%", "*"), Use.WRITE)
        for word in plain_words(re.sub(r"\$[({]\w+[)}]", UNKNOWN, line)):
            yield from _in_word(word, Use.READ if _LAUNCH.search(line) else Use.CODE, False)


def _in_shell(text: str, root: Node) -> Iterator[Mention]:
    kinds = ("word", "number", "string", "raw_string", "concatenation", "heredoc_body")
    if root.has_error:  # as in csh
        yield from map(Mention, plain_words(re.sub(r"(?m)(^|\s)#.*", "", text)))
    constants = _constants(text)
    for node in shell.nodes_of(root, "command"):
        yield from _listed(node)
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
        is_glob_alone = not IDENTIFIER.search(word)
        is_a_filter = command == "find" and before in ("-name", "-iname")
        if command == "rm" or is_a_filter or (is_glob_alone and word != written):
            continue
        if node.type == "heredoc_body":
            opening = shell.text_of(parent.parent or parent).partition("\n")[0].split()
            for source in filter(language_of, opening):
                yield from mentions_in(os.path.basename(source), written.encode()).names
            yield from (m for w in plain_words(word) for m in _in_word(w, Use.WORD, False))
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


def _listed(command: Node) -> Iterator[Mention]:
    """Yield globs for what `find` picks by name, or `grep` from the output of `find` or `ls`."""
    name, *words = shell.words_of(command) or ("",)
    if name not in ("find", "ls") or not {"-delete", "rm"}.isdisjoint(words):
        return
    globs = [
        glob
        for before, test, glob in zip(["", *words], words, words[1:], strict=False)
        if test in ("-name", "-iname") and before not in ("!", "-not")
    ]
    piped = command.parent and command.parent.type == "pipeline" and command.next_named_sibling
    grep = shell.words_of(piped) if piped and not globs else ()
    if grep[:1] in (("grep",), ("egrep",)) and not any(re.match(r"-\w*v", w) for w in grep):
        globs = [glob for word in grep[1:] if word[:1] != "-" for glob in _globs_for(word)]
    places = words[:1] if name == "find" else words
    folder = next((word for word in places if not word.startswith("-")), ".")
    descends = name == "find" and ("-maxdepth", "1") not in itertools.pairwise(words)
    for glob in filter(IDENTIFIER.search, globs):
        path = f"{folder}/{'**/' if descends else ''}{glob}"
        yield Mention(_EXPANSION.sub(UNKNOWN, path), Use.READ)


def _globs_for(regex: str) -> list[str]:
    if group := re.fullmatch(r"([^()]*?)\\?\(([^()]*?)\\?\)([^()]*)", regex):
        choices = re.split(r"\\?\|", group[2])
        return [glob for each in choices for glob in _globs_for(group[1] + each + group[3])]
    glob = re.sub(r"(\.|\[[^]]*\])\\?[*+]", "*", regex).replace("\\", "")
    return [re.sub(r"\*+", "*", f"*{glob}*".removeprefix("*^").removesuffix("$*"))]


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
    for part in plain_words(value):
        if part != value:
            yield Mention(part, takes_folder=takes_folder and " " not in value)
        stem = part.removesuffix(".o")
        if "." not in os.path.basename(stem) and not re.search(r"[\0*?]", stem):
            yield from (Mention(stem + suffix, Use.CODE) for suffix in SUFFIXES)
        elif re.fullmatch(r"\w+(\.\w+)+", part):  # as in `python -m package.module`
            yield Mention(part.replace(".", "/") + ".py", Use.CODE)


def _runs_build_tool(root: Node) -> bool:
    """Return whether any command is one, whether or not a run would come to it."""
    return any(_is_build_tool(shell.words_of(each)) for each in shell.nodes_of(root, "command"))


def _is_build_tool(words: tuple[str, ...]) -> bool:
    names = [os.path.basename(word) for word in words]
    if not names or "pip" in names or not _ONLY_ASKS.isdisjoint(words):
        return False
    if re.fullmatch(r"\$\{?(C?MAKE)\b.*", words[0]):
        return True
    if _WRAPPER.fullmatch(names[0]) or words[0].startswith("$"):
        inner = (shell.parse(word) for word in words[1:] if " " in word)
        return not _BUILD_TOOLS.isdisjoint(names) or any(map(_runs_build_tool, inner))
    return names[0] in _BUILD_TOOLS and words != ("make", "-v")


def made_by_launches(text: str, folder: Path, glob: _Glob) -> Iterator[Path]:
    """Yield the files that a Makefile makes by a launch, such as results and stamps."""
    rules = _rules_in(text)
    phony = {name for targets, needs, _ in rules if targets == [".PHONY"] for name in needs}
    needed = {name for _, needs, _ in rules for name in needs}
    only_read = {word for _, _, recipe in rules for word in recipe.split()} - needed
    for targets, needs, recipe in rules:
        for target in set(targets) - phony - {"%"} if _launches(recipe, folder) else ():
            start, is_pattern, end = target.partition("%")
            for path in glob(folder, target.replace("%", "*")):
                name = os.path.relpath(path, folder)
                # `%.out: %.in` does not make expected.out, which has no expected.in.
                stem = name.removeprefix(start).removesuffix(end)
                sources = [each.replace("%", stem) + "*" for each in needs if "%" in each]
                can_be_made = all(set(glob(folder, each)) - {path} for each in sources[:1])
                is_made = not is_pattern or (can_be_made if sources else name not in only_read)
                if is_made and os.path.isfile(path) and not BUILD_FILE.fullmatch(path.name):
                    yield Path(os.path.normpath(path))


def _rules_in(text: str) -> list[tuple[list[str], list[str], str]]:
    """Return each rule's targets, prerequisites and recipe, with plain variables filled in."""
    text = re.sub(r"(?m)(^|[ \t])#.*", "", text.replace("\r", "").replace("\\\n", " "))
    values = defaultdict[str, str](str)
    for name, value in _ASSIGNMENT.findall(text):
        values[name] = f"{values[name]} {value}".strip()

    def expanded(words: str) -> str:
        for _ in range(_MOST_NESTED):
            words = re.sub(r"\$[({](\w+)[)}]", lambda m: values[m[1]] or m[0], words[:_LONGEST])
        return words

    rules = []
    for targets, rest, recipe in _RULE.findall(text):
        pattern, _, needs = expanded(rest).rpartition(":")  # a static pattern rule has two colons
        names = f"{expanded(targets)} {pattern}".split()
        rules.append((names, needs.split(), f"{recipe}\n{expanded(recipe)}"))
    return rules


def _launches(recipe: str, folder: Path) -> bool:
    texts = [recipe]
    for script in set(re.findall(r"(?<![\w./-])(?:\./)?\w[\w/-]*\.sh\b", recipe)):
        with suppress(UsageError):
            texts.append(decode(read_bytes(folder / script)))
    return any(map(_LAUNCH_IN_A_RECIPE.search, texts))
