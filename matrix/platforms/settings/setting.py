"""What every key of `--set` can do."""

from collections.abc import Iterable
from typing import Protocol

from matrix.core.errors import known_name
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution


class Inventory(Protocol):
    """An inventory tells what an installed build has."""

    def __call__(self, command: list[str] | None = None) -> str:
        """Return the output of the command, or of the family's own. A failure gives nothing."""


class Setting:
    """A setting is an axis of the grid: a key, the values that it takes, and what each adds."""

    splits_at_commas = True  # on the command line

    def __init__(self, key: str, choices: Iterable[str] = (), noun: str = "") -> None:
        """With no choices, any value is taken. `noun` names a value in an error message."""
        self.key, self.choices, self._noun = key, tuple(choices), noun or key

    def parse(self, value: str) -> str:
        """Return the value as we spell it, or raise UsageError."""
        if self.choices:
            return known_name(self._noun, value, self.choices)
        return value

    def contribute(self, value: str, context: CellContext) -> Contribution:
        """Raise UnavailableError if the value is known not to exist for this cell."""
        return Contribution()

    def check_installed(self, value: str, cell: Cell, inventory: Inventory) -> None:
        """Raise UnavailableError if the installed build turns out to lack the value."""
