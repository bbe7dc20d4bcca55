"""Finds the files that a Makefile makes by a launch, such as results and stamps."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from matrix.core.decoding import decode
from matrix.core.errors import UsageError
from matrix.inputs import limits
from matrix.inputs.gathering.mentions import BUILD_FILE
from matrix.inputs.gathering.walker import Walker
from matrix.inputs.text import read_bytes

_ASSIGNMENT = re.compile(r"(?m)^ *(?:(?:export|override) +)?(\w+)[ \t]*[:?+]*=[ \t]*(.*)")
_RULE = re.compile(
    r"(?m)^([^\s:=][^:=\n]*)::?+(?!=)([^;\n]*)(.*(?:\n(?:\t.*|(?:ifn?(?:eq|def)|else|endif).*|$))*)"
)
_LAUNCH = re.compile(r"mpi_?(run|exec)|\bsrun|\$[({]\w*(run(ner)?|launch\w*)[)}]", re.IGNORECASE)
_MOST_NESTED = 3
_LONGEST = 10_000


def made_by_launches(text: str, folder: Path, walker: Walker) -> Iterator[Path]:
    rules = _rules_in(text)
    phony = {name for targets, needs, _ in rules if targets == [".PHONY"] for name in needs}
    needed = {name for _, needs, _ in rules for name in needs}
    only_read = {word for _, _, recipe in rules for word in recipe.split()} - needed
    for targets, needs, recipe in rules:
        for target in set(targets) - phony - {"%"} if _launches(recipe, folder) else ():
            start, is_pattern, end = target.partition("%")
            for path in walker.glob(folder, target.replace("%", "*")):
                name = os.path.relpath(path, folder)
                # `%.out: %.in` does not make expected.out, which has no expected.in.
                stem = name.removeprefix(start).removesuffix(end)
                sources = [each.replace("%", stem) + "*" for each in needs if "%" in each]
                can_be_made = all(set(walker.glob(folder, each)) - {path} for each in sources[:1])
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
            texts.append(decode(read_bytes(folder / script, limits.SOURCE_BYTES)))
    return any(map(_LAUNCH.search, texts))
