"""Tells the user what a script or a command takes along."""

from collections.abc import Sequence
from pathlib import Path

import click
from rich.filesize import decimal

from matrix.core.errors import UsageError
from matrix.core.model.cell import Cell
from matrix.core.paths import SHIPPED
from matrix.core.text import one_line, plural


def announce_projects(cells: Sequence[Cell], results: Path) -> None:
    """Say how much of each folder was taken, since a script may lie among private files."""
    for reproducer in {cell.reproducer.name: cell.reproducer for cell in cells}.values():
        tree, origin = reproducer.files, SHIPPED / reproducer.origin
        if not reproducer.command:
            continue
        folder = origin.parent if origin.name == reproducer.entry else origin
        if folder.resolve() == results.resolve():
            raise UsageError(
                f"{folder} is copied into each cell, so it cannot be the results folder too;"
                " name another with --results"
            )
        taken = f"{plural(len(tree), 'file')} ({decimal(tree.size)})"
        if folder.exists():
            lines = [f"{reproducer.name} takes {taken} from {folder}; --exclude leaves some out."]
        else:
            lines = [f"{reproducer.name} has {taken}."]
        for line in [*lines, *(f"warning: {each}" for each in tree.warnings)]:
            click.echo(one_line(line), err=True)
