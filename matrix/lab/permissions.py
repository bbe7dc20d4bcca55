"""Decides which cells may run outside a container, and which may have a privileged one.

Reproducers, grid files and results folders are often other people's, so they can permit neither.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from matrix.core import paths
from matrix.core.errors import BrokenError, UsageError
from matrix.core.files import write_atomically
from matrix.core.model.build import Build, Conda, Wheels
from matrix.core.model.cell import Cell, Grid, Options
from matrix.core.model.digest import digest
from matrix.core.model.host import Ability, Host
from matrix.core.model.reproducer import Reproducer
from matrix.engines.engine import Installer
from matrix.engines.local import LocalEngine
from matrix.inputs.builds import catalogue, own_path, select, uncatalogued, unknown_build
from matrix.inputs.comparing import reference_cell
from matrix.inputs.reproducers import load_reproducer, shipped_names
from matrix.inputs.selection import Selection
from matrix.lab.plan import obstacle
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.families import FAMILIES
from matrix.results.folder import ResultsFolder


def admit(
    cells: Sequence[Cell],
    selection: Selection,
    installer: Installer,
    engine: str | None,
    results: Path,
) -> None:
    """Refuse cells that may not run, or whose build does not exist. `engine` is the one named."""
    if engine != LocalEngine.name and not asks_for_the_host(selection):
        refuse_unisolated(cells, installer.engine.host, selection.asked)
    remember_privileges(cells, results)
    listed = selection.matrix_file.builds
    unlisted = [
        b for b in {cell.build.id: cell.build for cell in cells}.values() if b not in listed
    ]
    # A build that has results exists, and asking again could need the network.
    stored = {r.mpi for r in ResultsFolder(results).results.values()} if unlisted else set()
    for build in unlisted:
        if build.id not in stored and not installer.exists(build):
            raise unknown_build(build.id, listed)


def projects_of(cells: Iterable[Cell]) -> Iterator[tuple[Reproducer, Path]]:
    """Yield each script or command, with the folder from which its files were taken."""
    for reproducer in {cell.reproducer.name: cell.reproducer for cell in cells}.values():
        origin = paths.SHIPPED / reproducer.origin
        if reproducer.command and reproducer.origin not in shipped_names():
            entry = Path(reproducer.entry).parts
            is_the_entry = entry and origin.parts[-len(entry) :] == entry
            yield reproducer, origin.parents[len(entry) - 1] if is_the_entry else origin


def check_projects(cells: Iterable[Cell], results: Path) -> None:
    for _, folder in projects_of(cells):
        if folder.resolve() == results.resolve():
            raise UsageError(
                f"{folder} is copied into each cell, so it cannot be the results folder too;"
                " name another with --results"
            )


def asks_for_the_host(selection: Selection) -> bool:
    """Return whether a command line has `--env site`, or names an install."""
    typed, builds = selection.asked, selection.matrix_file.builds
    if any(ENVIRONMENTS[name].needs is Ability.OWN_INSTALL for name in typed.env):
        return True
    reference = typed.compare if own_path(typed.compare) else typed.compare.partition("/")[0]
    return any(_names_an_install(each, builds) for each in (*typed.mpi, reference) if each)


def _names_an_install(selector: str, builds: Sequence[Build]) -> bool:
    """A family or a pattern names none, though it may select one that a grid file defines."""
    name = selector.strip().lower()
    if own_path(selector):
        return select(selector, builds)[0].is_own_install
    called = [build for build in builds if name in (build.id.lower(), build.suffix.lower())]
    if not called or name in (*FAMILIES, "all"):
        return False
    return all(build.is_own_install for build in select(selector, builds))


def refuse_unisolated(cells: Iterable[Cell], host: Host, typed: Grid) -> None:
    """Raise BrokenError if anything but a shipped case would run outside a container."""
    for cell in cells:
        for each in [cell, reference_cell(cell)] if cell.options.comparing.reference else [cell]:
            is_an_install = each.build.is_own_install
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
