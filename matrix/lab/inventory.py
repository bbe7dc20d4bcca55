"""Checks a cell against what its installed build says that it has."""

from matrix.core.errors import UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext
from matrix.core.protocol.launcher_line import remote_shell_notes
from matrix.core.protocol.tuning import Review, Tuning, parameters_in_files, review
from matrix.inputs.settings import all_settings, settings_in_force
from matrix.lab.launcher_lines import launcher_form, own_line
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.families import FAMILIES
from matrix.platforms.settings.setting import Inventory


def check_settings(cell: Cell, inventory: Inventory) -> None:
    settings = all_settings()
    for key, value in settings_in_force(cell).items():
        settings[key].check_installed(value, cell, inventory)
    ENVIRONMENTS[cell.environment].check_installed(cell, inventory)


def tuning_of(cell: Cell, prefix: str) -> Tuning:
    family = FAMILIES[cell.build.family]
    return Tuning(
        build=cell.build.id,
        inventory=family.inventory_command(prefix),
        own=list(family.parameter_prefixes),
        foreign=sorted({start for each in FAMILIES.values() for start in each.parameter_prefixes}),
    )


def check_variables(context: CellContext, prefix: str, inventory: Inventory) -> Review:
    """Review what the user has set. Raise UnavailableError for a component that the build lacks.

    A script's launcher flags are reviewed with each launch, since they are a part of its line.
    """
    cell, variables = context.cell, context.cell.variables
    notes = [] if context.layout.remote_ranks else remote_shell_notes(variables)
    tuning, in_files = tuning_of(cell, prefix), {}
    if cell.launcher_args and not cell.command:
        line = own_line(context, launcher_form(context, prefix))
        variables = line.given_to(line.sections[0]) | variables
        in_files = parameters_in_files(line.sections[0].flags, variables, cell.reproducer.files.get)
        notes += line.notes
    found = review(variables, tuning, inventory)
    if lacking := found.lacking or review(in_files, tuning, inventory).lacking:
        raise UnavailableError(lacking)
    found.warnings += notes
    return found
