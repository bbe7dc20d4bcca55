"""Turns stored results back into cells, for `--failed`, `--resume` and `shell`."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from matrix.core.errors import UsageError, known_name
from matrix.core.model.build import Build
from matrix.core.model.cell import PIPED, Cell, Comparing, Grid, Input, StoredInput
from matrix.core.model.digest import digest
from matrix.core.model.host import DEFAULT_ENGINE
from matrix.core.model.reproducer import VARIANT, Expectation, Reproducer
from matrix.core.model.result import Result, StoredSource
from matrix.core.options import RANKS, REPEAT
from matrix.core.paths import SHIPPED
from matrix.inputs.builds import select, with_content
from matrix.inputs.expand import Taken, expand, read_input
from matrix.inputs.expectations import with_expectations
from matrix.inputs.files import is_archive
from matrix.inputs.reproducers import Request, load_reproducer
from matrix.platforms.environments import all_settings
from matrix.results.folder import ResultsFolder, ResultsWriter, with_origins
from matrix.results.sources import has_moved, stored_input, stored_reproducer, stored_tree

# A results folder has this file while a selection that was made with `--grid` is unfinished.
_UNFINISHED = ".unfinished"


def names_taken(folder: ResultsFolder) -> Taken:
    """Return the names of the folder's reproducers, each with its origin and digest."""
    sources = folder.current_sources()
    return {name: (folder.live_origin(s.origin), s.digest) for name, s in sources.items()}


def cells_for(grids: Sequence[Grid], listed: Sequence[Build], folder: ResultsFolder) -> list[Cell]:
    """Return the grids' cells, with the names and the builds that the folder already has."""
    return expand(grids, builds_for(grids, listed, folder), names_taken(folder))


def builds_for(
    grids: Sequence[Grid], listed: Sequence[Build], folder: ResultsFolder
) -> list[Build]:
    """Add the folder's builds from source that the grids name by id, and nothing else defines.

    So a cell's rerun command finds a commit of `bisect`, or a build of another grid file.
    """
    named = {name for grid in grids for name in (*grid.mpi, grid.compare.partition("/")[0])}
    stored = {r.mpi: r.build for r in folder.results.values() if r.build.is_from_source}
    builds = list(listed)
    for name in sorted(named & stored.keys()):
        try:
            select(name, listed)
        except UsageError:
            builds.append(stored[name])
    return builds


def other_files(cells: Sequence[Cell], folder: ResultsFolder) -> Iterator[str]:
    """Yield the files that merely lie where a folder that has moved looks for its own."""
    for cell in cells:
        if stored := folder.results.get(cell.id):
            if stored.source.digest != cell.reproducer.digest and has_moved(stored.source, folder):
                yield cell.reproducer.origin
            had, given = stored.input, cell.input
            if had and given and has_moved(had, folder) and stored_input(had, folder) != given:
                yield given.origin


def mark_unfinished(folder: ResultsWriter, grid_file: Path) -> None:
    """Note that the folder's selection was started with this grid file."""
    folder.write(_UNFINISHED, _mark(folder, grid_file).encode())


def clear_unfinished(folder: ResultsWriter) -> None:
    folder.file(_UNFINISHED).unlink(missing_ok=True)


def is_marked_unfinished(folder: ResultsFolder, grid_file: Path) -> bool:
    """Return whether the folder's selection was started with this grid file and did not end."""
    return folder.text(_UNFINISHED) == _mark(folder, grid_file)


def _mark(folder: ResultsFolder, grid_file: Path) -> str:
    # Paths are relative to the folder, so that the mark still holds when both have moved.
    grids = [asdict(grid) for grid in with_origins(folder.selection, folder.stored_origin)]
    return digest(folder.stored_origin(os.path.abspath(grid_file)), grids)


def engine_of(cells: list[Cell], folder: ResultsFolder) -> str | None:
    """Return the engine on which all these cells ran, unless it is the default one.

    They run on it again, since they may need it to reach the user's own install.
    """
    engines = {folder.results[c.id].provenance.engine for c in cells if c.id in folder.results}
    if len(engines) != 1:
        return None
    (engine,) = engines
    return engine if engine and engine != DEFAULT_ENGINE else None


def cells_today(
    failed: list[Result], folder: ResultsFolder, limits: Grid, say: Callable[[str], None]
) -> list[Cell]:
    """Return the cells of these results, with today's sources and any new limits."""
    sources = folder.current_sources()
    names = dict.fromkeys(result.repro for result in failed)
    current = {name: _source_today(name, sources, folder, say) for name in names}
    given = dict.fromkeys(result.input for result in failed)
    inputs = {each: _input_today(each, folder, say) if each else None for each in given}
    cells = []
    for result in failed:
        try:
            cells.append(
                replace(_cell_of(result, current[result.repro]), input=inputs[result.input])
            )
        except UsageError as error:
            if not result.stale:
                raise
            say(f"{error}.")
    accepted = folder.selection[0].expect if folder.selection else None
    cells = with_expectations(cells, (accepted if limits.expect is None else limits.expect) or ())
    return [
        replace(
            cell,
            build=with_content(cell.build),
            repeat=limits.repeat or cell.repeat,
            options=replace(
                cell.options,
                timeout=limits.timeout or cell.options.timeout,
                command_timeout=(limits.command_timeout or cell.options.command_timeout)
                if cell.command
                else None,
                memory=limits.memory or cell.options.memory,
                keep=limits.keep or cell.options.keep,
                comparing=_comparing_today(cell.options.comparing, limits),
            ),
        )
        for cell in cells
    ]


def _comparing_today(stored: Comparing, limits: Grid) -> Comparing:
    return replace(
        stored,
        reference=with_content(stored.reference) if stored.reference else None,
        tolerance=stored.tolerance if limits.tolerance is None else limits.tolerance,
        ignore=limits.ignore or stored.ignore,
        slowdown=limits.slowdown or stored.slowdown,
    )


def _input_today(stored: StoredInput, folder: ResultsFolder, say: Callable[[str], None]) -> Input:
    origin = folder.live_origin(stored.origin)
    if origin != PIPED:
        if os.path.exists(origin) and not has_moved(stored, folder):
            return read_input(origin)
        why = "may be another file" if os.path.exists(origin) else "is gone"
        say(f"{origin} {why}; the input comes from the copy in {folder.path}.")
    return stored_input(stored, folder)


def _source_today(
    name: str, sources: dict[str, StoredSource], folder: ResultsFolder, say: Callable[[str], None]
) -> Reproducer:
    """Return a reproducer from its origin, or the folder's copy if the origin no longer has it."""
    source = sources[name]
    origin = folder.live_origin(source.origin)
    if source.loaded_with.command and _is_another_folder(origin, source, folder):
        say(f"{origin} is not the folder that it was; {name} runs from the copy in {folder.path}.")
        return _stored(source, folder)
    asked = [each.options for each in folder.results.values() if each.repro == name]
    try:
        live = load_reproducer(origin, Request(source.loaded_with, asked))
    except (UsageError, OSError):
        stored = _stored(source, folder)
        # With all its files there, it has a mistake that the user wants to hear of.
        if _has_all_files(stored, origin) and not has_moved(source, folder):
            raise
        say(f"{origin}, or a file of it, is gone; {name} runs from the copy in {folder.path}.")
        return stored
    if live.digest != source.digest and has_moved(source, folder):
        say(
            f"{origin} is not the file that failed, and the results were made in another place;"
            f" {name} runs from the copy in {folder.path}. To run the file as it is now, name it."
        )
        return _stored(source, folder)
    # After a merge, the file at this origin may be the source of another name.
    twins = [each for each in sources.values() if each.origin == source.origin]
    if len(twins) > 1 and live.digest != source.digest:
        say(f"{origin} is another source now; {name} runs from the copy in {folder.path}.")
        return _stored(source, folder)
    return live


def _is_another_folder(origin: str, source: StoredSource, folder: ResultsFolder) -> bool:
    """Return whether a command's folder lacks most of what it had.

    Results that came from another machine always lie in some folder, which is not their project.
    """
    if not os.path.isdir(origin):
        return False
    try:
        names = [n for n in stored_tree(source, folder, hashes=False).entries if "/" not in n]
    except UsageError:
        return False
    return 2 * sum(os.path.lexists(os.path.join(origin, name)) for name in names) < len(names)


def _stored(source: StoredSource, folder: ResultsFolder) -> Reproducer:
    asked = [each.options for each in folder.results.values() if each.source == source]
    load = partial(load_reproducer, request=Request(source.loaded_with, asked))
    return stored_reproducer(source, folder, load)


def _has_all_files(stored: Reproducer, origin: str) -> bool:
    place = SHIPPED / origin.partition("::")[0]
    if is_archive(origin):
        return True
    if not stored.entry:
        return place.is_dir()
    entry = place / stored.entry if place.is_dir() else place
    root = str(entry).removesuffix(stored.entry)
    sources = [stored.entry, stored.stdin, *(each.source for each in stored.variants.values())]
    names = sources if stored.command else stored.files
    return all(os.path.lexists(os.path.join(root, name)) for name in names)


def cell_as_it_ran(result: Result, folder: ResultsFolder) -> Cell:
    """Return a result's cell, with the copy of the source that the folder keeps."""
    cell = replace(
        _cell_of(result, _stored(result.source, folder)),
        expectation=Expectation(result.allowed, result.expected_reason),
        expected_tests=result.expected_tests,
    )
    return replace(cell, input=stored_input(result.input, folder)) if result.input else cell


def _cell_of(result: Result, reproducer: Reproducer) -> Cell:
    if result.settings.get(VARIANT, "") not in reproducer.variants:
        raise UsageError(f"{result.repro} no longer has the variant of {result.id}; run it by name")
    if result.options.command and not reproducer.command:
        raise UsageError(
            f"{result.repro} no longer takes the command of {result.id}; run it by name"
        )
    for key in result.settings:
        known_name("setting", key, all_settings())
    if result.ranks > RANKS.most or result.repeat > REPEAT.most:
        raise UsageError(f"{result.id} has more ranks or runs than a cell may have")
    named = replace(reproducer, name=result.repro)
    return Cell(
        named,
        result.build,
        result.env,
        result.ranks,
        result.settings,
        result.options,
        result.repeat,
    )
