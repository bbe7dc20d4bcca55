"""The keys of `--set`, and the names of environments."""

from collections.abc import Iterable, Mapping, Sequence

from matrix.environments import ENVIRONMENTS
from matrix.errors import unknown
from matrix.model.reproducer import VARIANT


def known_name(kind: str, name: str, known: Iterable[str]) -> str:
    """The name as we spell it, whatever its case and the spaces around it."""
    by_folded = {each.casefold(): each for each in known}
    if (found := by_folded.get(name.strip().casefold())) is None:
        raise unknown(kind, name, by_folded.values())
    return found


def environment_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(known_name("environment", name, ENVIRONMENTS) for name in names)


def checked_settings(
    given: Mapping[str, Sequence[str]], split: bool = False
) -> dict[str, tuple[str, ...]]:
    """`split` is for the command line, where commas part the values."""
    settings: dict[str, tuple[str, ...]] = {}
    for written, texts in given.items():
        key = known_name("setting", written, [VARIANT])
        values = [value for text in texts for value in (text.split(",") if split else [text])]
        settings[key] = (*settings.get(key, ()), *values)
    return settings
