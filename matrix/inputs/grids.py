"""Loads `matrix.toml`: grids, and builds of the user's own."""

import logging
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from matrix.core.errors import UsageError, known_name, prefixed
from matrix.core.model.build import Build, Debian, FromSource
from matrix.core.model.cell import Grid
from matrix.core.model.reproducer import Expectation
from matrix.core.paths import GRID_FILE, SHIPPED
from matrix.inputs.builds import (
    catalogue,
    check_build_name,
    in_order,
    own_build,
    own_path,
    release_in,
    release_named,
    select,
    source_build,
)
from matrix.inputs.comparing import aspect_names
from matrix.inputs.expectations import GridExpectTable
from matrix.inputs.files import find_file
from matrix.inputs.layouts import with_host_files_read
from matrix.inputs.reproducers import locate
from matrix.inputs.toml_file import Some, Table, Text, Words, load_toml, options_in, with_options
from matrix.platforms.environments import checked_settings, environment_names
from matrix.platforms.families.source import RECIPES

log = logging.getLogger(__name__)


class _BuildTable(Table):
    install: Text | None = None
    source: Text | None = None
    tarball: Text | None = None
    debian: Text | None = None
    release: Text | None = None
    url: Text | None = None
    sha256: Text = ""
    configure: Words = []
    patches: Some[Text] = []
    packages: Some[Text] = []
    debug: bool = False


def _defined_build(name: str, table: _BuildTable, folder: Path) -> Build:
    """The table's paths are relative to `folder`."""
    places = table.model_fields_set & {"install", "source", "tarball", "debian", "url"}
    if len(places) > 1 or not (places or table.release):
        raise UsageError("give one of release, tarball, source, debian and install")
    if table.install is not None:
        if others := table.model_fields_set - {"install"}:
            raise UsageError(f"an install is used as it is, so it takes no {min(others)}")
        return own_build(name, _existing(folder, table.install))
    sha256 = table.sha256.strip().lower()
    if sha256 and not re.fullmatch(r"[0-9a-f]{64}", sha256):
        raise UsageError("sha256 must be 64 hexadecimal digits")
    if odd := [p for p in table.packages if not re.fullmatch(r"[a-z0-9][a-z0-9.+-]+", p)]:
        raise UsageError(f"{odd[0]!r} is not the name of a Debian package")
    family, version, source = _located(table, folder)
    source = replace(
        source,
        sha256=sha256,
        configure=tuple(table.configure),
        patches=tuple(str(_existing(folder, patch)) for patch in table.patches),
        packages=tuple(table.packages),
        debug=table.debug,
    )
    return source_build(name, family, version, source)


def _located(table: _BuildTable, folder: Path) -> tuple[str, str, FromSource]:
    """Return the build's family, its version and the place of its source."""
    named = release_named(table.release) if table.release else None
    if table.source is not None:
        tree = _existing(folder, table.source)
        release = named or release_in(tree)
        if not release:
            raise UsageError(f'cannot tell which MPI {tree} holds; add release = "FAMILY-VERSION"')
        return *release, FromSource("folder", str(tree))
    if table.tarball is not None:
        file = _existing(folder, table.tarball)
        return *(named or release_named(file.name)), FromSource("tarball", str(file))
    if table.debian is not None:
        versions = {
            build.family: build.version
            for build in catalogue()
            if isinstance(build.origin, Debian)
            and not build.distribution
            and build.family in RECIPES
        }
        family = known_name("Debian source package", table.debian, versions)
        return family, versions[family], FromSource("debian", family)
    if not named or not table.sha256:
        raise UsageError("a download needs both release and sha256")
    return *named, FromSource("download", table.url or RECIPES[named[0]].download_address(named[1]))


def _existing(folder: Path, written: str) -> Path:
    path = (folder / Path(written.strip()).expanduser()).absolute()
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    return path


@with_options(lambda option: option.field != "only")
class _GridTable(Table):
    repro: Some[Text]  # the one key that it must have


class _MatrixTable(Table):
    grid: list[_GridTable] = []
    build: dict[str, _BuildTable] = {}
    expect: list[GridExpectTable] = []


@dataclass(frozen=True)
class MatrixFile:
    """The builds that can be named, and the grids to run by default."""

    builds: tuple[Build, ...]
    path: Path | None = None
    tables: tuple[_GridTable, ...] = ()
    expectations: tuple[Expectation, ...] | None = None

    def grids(self) -> list[Grid]:
        if self.path is None:
            return load_matrix_file(SHIPPED / GRID_FILE).grids()
        if not self.tables:
            raise UsageError(f"{self.path} has no [[grid]]; add one, or name a reproducer")
        with prefixed(self.path):
            return [self._grid(table, self.path.parent) for table in self.tables]

    def _grid(self, table: _GridTable, folder: Path) -> Grid:
        grid = resolved(Grid(**options_in(table)), folder)
        for selector in grid.mpi:
            select(selector, self.builds)
        if grid.stdin:
            return replace(grid, stdin=os.path.abspath(folder / os.path.expanduser(grid.stdin)))
        return grid


def load_matrix_file(path: Path | None = None) -> MatrixFile:
    """Load the named file, or else the current folder's `matrix.toml` if it has one."""
    path = path or find_file(Path.cwd(), GRID_FILE)
    if path is None:
        return MatrixFile(catalogue())
    log.info("reading %s", path)
    table = load_toml(path, _MatrixTable)
    own = []
    for name, entry in table.build.items():
        with prefixed(path):
            check_build_name(name)
            with prefixed(f"in build.{name}"):
                own.append(_defined_build(name, entry, path.parent))
    builds, expectations = in_order([*catalogue(), *own]), []
    for number, expect in enumerate(table.expect, 1):
        with prefixed(f"{path}: in expect[{number}]"):
            expectations.append(expect.expectation_in(path.parent, builds))
    return MatrixFile(builds, path, tuple(table.grid), tuple(expectations))


def resolved(grid: Grid, folder: Path, splits_settings: bool = False) -> Grid:
    """Return a grid with its names checked, and its relative paths taken from `folder`."""
    return replace(
        grid,
        repro=tuple(locate(reference, folder) for reference in grid.repro),
        mpi=tuple(_anchored(selector, folder) for selector in grid.mpi),
        env=environment_names(grid.env),
        settings=checked_settings(grid.settings, splits_settings),
        launcher_args=with_host_files_read(grid.launcher_args, folder),
        compare=_anchored(grid.compare, folder),
        compare_on=aspect_names(grid.compare_on),
    )


def _anchored(selector: str, folder: Path) -> str:
    """Make the path of NAME=PATH absolute."""
    own = own_path(selector)
    return f"{own[0]}={(folder / own[1].expanduser()).absolute()}" if own else selector
