"""Checks a cell against what its installed build says that it has."""

from matrix.catalog.settings import all_settings, settings_in_force
from matrix.environments import ENVIRONMENTS
from matrix.model.cell import Cell
from matrix.mpi import FAMILIES
from matrix.settings.setting import Inventory


def check_settings(cell: Cell, inventory: Inventory) -> None:
    settings = all_settings()
    for key, value in settings_in_force(cell).items():
        settings[key].check_installed(value, cell, inventory)
    ENVIRONMENTS[cell.environment].check_installed(cell, inventory)


def warnings_for(cell: Cell, inventory: Inventory) -> list[str]:
    """Name the tuning variables that the build ignores, since the cell then tests nothing."""
    prefixes = tuple(prefix for each in FAMILIES.values() for prefix in each.parameter_prefixes)
    warnings = []
    for name in cell.variables:
        if not name.startswith(prefixes):
            continue
        known = FAMILIES[cell.build.family].knows(name, inventory())
        if known is None:
            warnings.append(f"this build does not say whether it knows {name}")
        elif not known:
            warnings.append(f"this build does not know {name}, so the variable has no effect")
    return warnings
