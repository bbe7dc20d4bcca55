"""Keeps two reproducers of one name apart."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from matrix.core.model.digest import digest
from matrix.core.model.reproducer import Reproducer

# A name in a results folder -> the origin and the digest of the reproducer that has it.
Taken = Mapping[str, tuple[str, str]]


def with_distinct_names(reproducers: Iterable[Reproducer], taken: Taken) -> dict[str, Reproducer]:
    """Return the reproducers by origin, renamed where two would have one name.

    A reproducer keeps the name that it already has in the results folder.
    """
    by_origin = {reproducer.origin: reproducer for reproducer in reproducers}
    earlier = {origin: name for name, (origin, _) in taken.items()}
    unchanged = {source: name for name, source in taken.items()}
    uses = Counter(reproducer.name.casefold() for reproducer in by_origin.values())
    holders = {name.casefold(): content for name, (_, content) in taken.items()}

    def name_of(reproducer: Reproducer) -> str:
        # After a merge, a folder can have two sources from one origin.
        if known := unchanged.get((reproducer.origin, reproducer.digest)):
            return known
        if reproducer.origin in earlier:
            return earlier[reproducer.origin]
        name = reproducer.name.casefold()
        # The same content from another place is a reproducer that has moved.
        if uses[name] == 1 and holders.get(name, reproducer.digest) == reproducer.digest:
            return reproducer.name
        return _name_with_place(reproducer.name, reproducer.origin)

    return {origin: replace(each, name=name_of(each)) for origin, each in by_origin.items()}


def name_beside(name: str, origin: str, content: str, taken: Taken) -> str:
    """Return the name under which a stored reproducer joins others, none of which it replaces."""
    if taken.get(name) == (origin, content):
        return name
    for other, source in taken.items():
        if source == (origin, content):
            return other
    holders = {each.casefold(): held for each, (_, held) in taken.items()}
    for candidate in (name, _name_with_place(name, origin)):
        if holders.get(candidate.casefold(), content) == content:
            return candidate
    return f"{name}-{content}"


def _name_with_place(name: str, origin: str) -> str:
    place = f"./{os.path.relpath(origin)}" if os.path.isabs(origin) else origin
    return f"{name}-{digest(place, length=6)}"
