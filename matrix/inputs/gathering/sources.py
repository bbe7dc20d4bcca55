"""Finds the names of other files in a program's source."""

import re
from collections import defaultdict
from collections.abc import Iterator

from matrix.core.model.reproducer import Language
from matrix.inputs.gathering.flow import Flow
from matrix.inputs.gathering.fortran import modules_of
from matrix.inputs.gathering.names import (
    IDENTIFIER,
    UNKNOWN,
    Access,
    Mention,
    Mentions,
    Use,
    plain_words,
    use_of,
)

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
    flow = Flow(rest, tokens.sub(lambda found: "\1" * len(found[0]), rest), language)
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
                others.append(Mention(whole, use_of(accesses), takes_folder=True))
            if lists and (glob := _filter(whole, flow.statement(*found.span()))):
                others.append(Mention(depth + glob, Use.READ))
            if is_python and re.fullmatch(r"[\w.]+", literal):
                modules += literal.split(".")
    named = [Mention(each, use_of(literals[each])) for each in literals if IDENTIFIER.search(each)]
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
