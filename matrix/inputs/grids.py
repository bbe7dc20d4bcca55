"""Loads `matrix.toml`: grids, and builds of the user's own."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from matrix.core.errors import UsageError
from matrix.core.model.build import Build
from matrix.core.model.grid import Grid
from matrix.core.paths import GRID_FILE, SHIPPED
from matrix.inputs import limits
from matrix.inputs.build_tables import BuildTable, defined_build
from matrix.inputs.builds import catalogue, in_order
from matrix.inputs.comparing import aspect_names
from matrix.inputs.layouts import with_host_files_read
from matrix.inputs.reproducers import locate
from matrix.inputs.selectors import own_path, select
from matrix.inputs.settings import checked_settings, environment_names
from matrix.inputs.text import find_file
from matrix.inputs.toml_file import (
    AptName,
    Command,
    CondaSpec,
    Gibibytes,
    JUnitGlob,
    KeptGlob,
    Pattern,
    PipRequirement,
    Ranks,
    Seconds,
    Some,
    Table,
    Text,
    Tolerance,
    VariableName,
    Words,
    load_toml,
)

log = logging.getLogger(__name__)


class _GridTable(Table):
    """A grid table is one `[[grid]]` of the file."""

    repro: Some[Text]
    mpi: Some[Text] = []
    env: Some[str] = []
    ranks: Some[Ranks] = []
    set: dict[str, Some[Text]] = {}
    vars: dict[VariableName, Some[Text]] = {}
    cflags: Words = []
    pip: Some[PipRequirement] = []
    conda: Some[CondaSpec] = []
    apt: Some[AptName] = []
    stdin: Text = ""
    launcher_args: Words = []
    keep: Some[KeptGlob] = []
    command: Command = ""
    junit: JUnitGlob = ""
    exclude: Some[Text] = []
    args: Words | None = None
    timeout: Seconds | None = None
    command_timeout: Seconds | None = None
    memory: Gibibytes | None = None
    repeat: Annotated[int, Field(ge=1, le=limits.REPEAT)] | None = None
    compare: Text = ""
    compare_on: Some[str] = []
    tolerance: Tolerance | None = None
    ignore: Some[Pattern] = []
    slowdown: Annotated[float, Field(gt=1, le=limits.SLOWDOWN)] | None = None


class _MatrixTable(Table):
    """This table is the whole of `matrix.toml`."""

    grid: list[_GridTable] = []
    build: dict[str, BuildTable] = {}


@dataclass(frozen=True)
class MatrixFile:
    """A matrix file has the builds that can be named, and the grids to run by default."""

    builds: tuple[Build, ...]
    path: Path | None = None
    tables: tuple[_GridTable, ...] = ()

    def grids(self) -> list[Grid]:
        if self.path is None:
            return load_matrix_file(SHIPPED / GRID_FILE).grids()
        if not self.tables:
            raise UsageError(f"{self.path} has no [[grid]]; add one, or name a reproducer")
        try:
            return [self._grid(table, self.path.parent) for table in self.tables]
        except UsageError as error:
            raise UsageError(f"{self.path}: {error}") from None

    def _grid(self, table: _GridTable, folder: Path) -> Grid:
        selectors = tuple(anchored(selector, folder) for selector in table.mpi)
        for selector in selectors:
            select(selector, self.builds)
        return Grid(
            repro=tuple(locate(reference, folder) for reference in table.repro),
            mpi=selectors,
            env=environment_names(table.env),
            ranks=tuple(table.ranks),
            settings=checked_settings(table.set),
            variables={name: tuple(values) for name, values in table.vars.items()},
            cflags=tuple(table.cflags),
            args=None if table.args is None else tuple(table.args),
            timeout=table.timeout,
            command_timeout=table.command_timeout,
            memory=table.memory,
            repeat=table.repeat,
            command=table.command,
            junit=table.junit,
            exclude=tuple(table.exclude),
            pip=tuple(table.pip),
            conda=tuple(table.conda),
            apt=tuple(table.apt),
            stdin=os.path.abspath(folder / os.path.expanduser(table.stdin)) if table.stdin else "",
            launcher_args=with_host_files_read(table.launcher_args, folder),
            keep=tuple(table.keep),
            compare=anchored(table.compare, folder),
            compare_on=aspect_names(table.compare_on),
            tolerance=table.tolerance,
            ignore=tuple(table.ignore),
            slowdown=table.slowdown,
        )


def load_matrix_file(path: Path | None = None) -> MatrixFile:
    """Load the named file, or else the current folder's `matrix.toml` if it has one."""
    path = path or find_file(Path.cwd(), GRID_FILE)
    if path is None:
        return MatrixFile(catalogue())
    log.info("reading %s", path)
    table = load_toml(path, _MatrixTable)
    try:
        own = [defined_build(name, entry, path.parent) for name, entry in table.build.items()]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return MatrixFile(in_order([*catalogue(), *own]), path, tuple(table.grid))


def anchored(selector: str, folder: Path) -> str:
    """Make the path of NAME=PATH absolute."""
    own = own_path(selector)
    return f"{own[0]}={(folder / own[1].expanduser()).absolute()}" if own else selector
