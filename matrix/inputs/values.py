"""Reads the values of options: settings, environments and quoted words."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matrix.core.errors import UsageError, known_name
from matrix.core.model.cell import Cell
from matrix.core.options import split_words
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.settings import SETTINGS, Setting


def split_option(text: str) -> tuple[str, ...]:
    """Split an option's value as a shell would. Raise UsageError if that cannot be done."""
    try:
        return split_words(text)
    except ValueError as error:
        raise UsageError(str(error)) from None


def environment_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(known_name("environment", name, ENVIRONMENTS) for name in names)


def all_settings() -> dict[str, Setting]:
    """Return the general settings, and those that belong to an environment."""
    owned = {each.key: each for owner in ENVIRONMENTS.values() for each in owner.settings}
    return SETTINGS | owned


def checked_settings(
    given: Mapping[str, Sequence[str]], split: bool = False
) -> dict[str, tuple[str, ...]]:
    """`split` is for the command line, where commas separate the values."""
    known = all_settings()
    checked: dict[str, tuple[str, ...]] = {}
    for written, values in given.items():
        setting = known[known_name("setting", written, known)]
        if split and setting.splits_at_commas:
            values = [value for text in values for value in text.split(",")]
        checked[setting.key] = (*checked.get(setting.key, ()), *map(setting.parse, values))
    return checked


def settings_in_force(cell: Cell) -> dict[str, str]:
    return ENVIRONMENTS[cell.environment].implied_settings(cell) | cell.settings


def applies(key: str, environment: str) -> bool:
    """A key that belongs to some environments is left out of the others' cells."""
    return key in SETTINGS or any(each.key == key for each in ENVIRONMENTS[environment].settings)


def frozen(value: Any) -> Any:
    """Return a value from TOML with tuples for its lists."""
    if isinstance(value, dict):
        return {key: frozen(each) for key, each in value.items()}
    return tuple(value) if isinstance(value, list) else value
