"""Decides which cells may run outside a container, and which may have a privileged one.

Reproducers, grid files and results folders are often other people's, so they can permit neither.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from matrix.core import paths
from matrix.core.errors import BrokenError
from matrix.core.files import write_atomically
from matrix.core.model.build import Build, Conda, OwnInstall, Wheels
from matrix.core.model.cell import Cell, Grid, Options
from matrix.core.model.digest import digest
from matrix.core.model.host import Ability, Host
from matrix.inputs.builds import catalogue, own_path, select, uncatalogued
from matrix.inputs.comparing import reference_cell
from matrix.inputs.reproducers import load_reproducer, shipped_names
from matrix.lab.plan import obstacle
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.families import FAMILIES


def asks_for_the_host(typed: Grid, builds: Sequence[Build]) -> bool:
    """Return whether a command line has `--env site`, or names an install."""
    if any(ENVIRONMENTS[name].needs is Ability.OWN_INSTALL for name in typed.env):
        return True
    reference = typed.compare if own_path(typed.compare) else typed.compare.partition("/")[0]
    return any(_names_an_install(each, builds) for each in (*typed.mpi, reference) if each)


def _names_an_install(selector: str, builds: Sequence[Build]) -> bool:
    """A family or a pattern names none, though it may select one that a grid file defines."""
    name = selector.strip().lower()
    if own_path(selector):
        return isinstance(select(selector, builds)[0].origin, OwnInstall)
    called = [build for build in builds if name in (build.id.lower(), build.suffix.lower())]
    if not called or name in (*FAMILIES, "all"):
        return False
    return all(isinstance(build.origin, OwnInstall) for build in select(selector, builds))


def refuse_unisolated(cells: Iterable[Cell], host: Host, typed: Grid) -> None:
    """Raise BrokenError if anything but a shipped case would run outside a container."""
    for cell in cells:
        for each in [cell, reference_cell(cell)] if cell.options.comparing.reference else [cell]:
            is_an_install = isinstance(each.build.origin, OwnInstall)
            if obstacle(ENVIRONMENTS[each.environment], host):
                continue
            if is_an_install and Ability.OWN_INSTALL in host.abilities:
                raise BrokenError(
                    f"{each.build.id} is an install, so it and {each.reproducer.name} would run as"
                    " you, with your files and your network. If you trust both, add --engine"
                    " local, or run it with an --mpi that names the install"
                )
            if not host.isolates and not _is_ours(each, typed):
                raise BrokenError(
                    f"this machine has no Docker daemon, so {each.reproducer.name} would run as"
                    " you, with your files and your network. If you trust it, add --engine local;"
                    " otherwise install Docker, or use --engine apptainer"
                )


def remember_privileges(cells: Iterable[Cell], results: Path) -> None:
    """Note in the cache, which never travels with the results, what the user has permitted."""
    for cell in filter(_needs_privileges, cells):
        if cell.environment_is_named:
            write_atomically(_permit(cell, results), b"")


def with_remembered_privileges(cell: Cell, results: Path, typed: Grid) -> Cell:
    """Return a cell that was read from a results folder, whose word counts for nothing."""
    if not _needs_privileges(cell):
        return cell
    is_permitted = _is_ours(cell, typed) or _permit(cell, results).exists()
    return replace(cell, environment_is_named=is_permitted)


def _needs_privileges(cell: Cell) -> bool:
    names = {cell.environment, cell.options.comparing.environment} & ENVIRONMENTS.keys()
    return any(ENVIRONMENTS[name].is_privileged for name in names)


def _permit(cell: Cell, results: Path) -> Path:
    # Settings bring in no code, and `check` adds one.
    name = replace(cell, settings={}).id
    return paths.cache("permits", digest(str(results.resolve()), cell.reproducer.origin, name))


def _is_ours(cell: Cell, typed: Grid) -> bool:
    """Return whether a cell is a shipped case, to which only the command line has added."""
    build, options = cell.build, cell.options
    if _shipped_digest(cell.reproducer.origin) != cell.reproducer.digest:
        return False
    is_known = build in catalogue() or build == uncatalogued(build.family, build.version)
    if isinstance(build.origin, Conda | Wheels) and not is_known:
        return False
    if any(value not in typed.variables.get(name, ()) for name, value in options.variables.items()):
        return False
    return all(
        getattr(options, name) in (getattr(Options(), name), getattr(typed, name))
        for name in ("cflags", "args", "launcher_args", "command", "pip", "conda", "apt")
    )


@cache
def _shipped_digest(origin: str) -> str:
    return load_reproducer(origin).digest if origin in shipped_names() else ""
