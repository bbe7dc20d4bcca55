"""Expands grids into cells, and gives each reproducer and input its name in their ids."""

import base64
import itertools
import logging
import math
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from matrix.core.errors import UsageError, known_name
from matrix.core.model.build import Build
from matrix.core.model.cell import PIPED, Cell, Comparing, Grid, Input, Options
from matrix.core.model.digest import digest
from matrix.core.model.reproducer import VARIANT, ProjectOptions, Reproducer
from matrix.core.options import OPTIONS, Join
from matrix.core.text import plural
from matrix.inputs import limits
from matrix.inputs.builds import select, with_content
from matrix.inputs.comparing import check_can_measure, comparing_of, reference_cell
from matrix.inputs.expectations import with_expectations
from matrix.inputs.files import read_bytes
from matrix.inputs.layouts import modules_loaded_by, with_asked_layout
from matrix.inputs.modules import choices_for
from matrix.inputs.reproducers import Request, load_reproducers
from matrix.platforms.environments import ENVIRONMENTS, applies
from matrix.platforms.families import DEFAULT_FAMILIES
from matrix.platforms.settings import LAYOUT

# A name in a results folder -> the origin and the digest of the reproducer that has it.
Taken = Mapping[str, tuple[str, str]]
log = logging.getLogger(__name__)


def _with_distinct_names(reproducers: Iterable[Reproducer], taken: Taken) -> dict[str, Reproducer]:
    """Return the reproducers by origin, renamed where two would have one name.

    A reproducer keeps the name that it already has in the results folder.
    """
    by_origin = {reproducer.origin: reproducer for reproducer in reproducers}
    earlier = {origin: name for name, (origin, _) in taken.items()}
    unchanged = {source: name for name, source in taken.items()}
    uses = Counter(reproducer.name.casefold() for reproducer in by_origin.values())
    holders = {name.casefold(): content for name, (_, content) in taken.items()}

    def name_of(reproducer: Reproducer) -> str:
        # After a merge, a folder can have two sources from one origin.
        if known := unchanged.get((reproducer.origin, reproducer.digest)):
            return known
        if reproducer.origin in earlier:
            return earlier[reproducer.origin]
        name = reproducer.name.casefold()
        # The same content from another place is a reproducer that has moved.
        if uses[name] == 1 and holders.get(name, reproducer.digest) == reproducer.digest:
            return reproducer.name
        return _name_with_place(reproducer.name, reproducer.origin)

    return {origin: replace(each, name=name_of(each)) for origin, each in by_origin.items()}


def name_beside(name: str, origin: str, content: str, taken: Taken) -> str:
    """Return the name under which a stored reproducer joins others, none of which it replaces."""
    if taken.get(name) == (origin, content):
        return name
    for other, source in taken.items():
        if source == (origin, content):
            return other
    holders = {each.casefold(): held for each, (_, held) in taken.items()}
    for candidate in (name, _name_with_place(name, origin)):
        if holders.get(candidate.casefold(), content) == content:
            return candidate
    return f"{name}-{content}"


def _name_with_place(name: str, origin: str) -> str:
    place = f"./{os.path.relpath(origin)}" if os.path.isabs(origin) else origin
    return f"{name}-{digest(place, length=6)}"


def expand(grids: Sequence[Grid], builds: Sequence[Build], taken: Taken) -> list[Cell]:
    """Return the cells of the grids, each once. `taken` has the results folder's names."""
    naming: dict[str, list[Grid]] = {}
    for grid in grids:
        for origin in grid.repro:
            naming.setdefault(origin, []).append(grid)
    loaded = {origin: _load(origin, its_grids) for origin, its_grids in naming.items()}
    reproducers = _with_distinct_names(itertools.chain(*loaded.values()), taken)
    for each in reproducers.values():
        log.debug("loaded %s from %s: %s", each.name, each.origin, plural(len(each.files), "file"))
    cells: dict[str, Cell] = {}
    said: set[str] = set()
    for grid in grids:
        chosen = [reproducers[each.origin] for origin in grid.repro for each in loaded[origin]]
        variants = [name for each in chosen for name in each.variants if name]
        if VARIANT in grid.settings:
            wanted = tuple(known_name(VARIANT, name, variants) for name in grid.settings[VARIANT])
            grid = replace(grid, settings=grid.settings | {VARIANT: wanted})
        named = [with_content(build) for selector in grid.mpi for build in select(selector, builds)]
        stdin, comparing = _input_of(grid), comparing_of(grid, builds)
        for reproducer in chosen:
            _check_options(grid, reproducer)
            for environment in grid.env or reproducer.environments:
                defaults = ENVIRONMENTS[environment].default_builds
                served = named or [b for name in defaults for b in select(name, builds)]
                if not named and defaults == DEFAULT_FAMILIES:
                    served = _loaded_builds(grid, reproducer, builds, said) or served
                check_can_measure(comparing, environment)
                own = _cells(grid, reproducer, environment, served, stdin, len(cells))
                for cell in _with_references(own, comparing):
                    cells[cell.id] = _joined(cells[cell.id], cell) if cell.id in cells else cell
    used = {key for cell in cells.values() for key in cell.settings}
    for key in {key for grid in grids for key in grid.settings} - used:
        owners = ", ".join(name for name in ENVIRONMENTS if applies(key, name))
        raise UsageError(f"the setting {key!r} means something only in: {owners}")
    # Every grid of a selection has the same `only` and `expect`.
    kept = ids_holding(grids[0].only if grids else (), cells)
    log.info("the selection has %s", plural(len(kept), "cell"))
    accepted = grids[0].expect if grids else None
    return with_expectations((cell for cell in cells.values() if cell.id in kept), accepted or ())


def _loaded_builds(
    grid: Grid, reproducer: Reproducer, builds: Sequence[Build], said: set[str]
) -> list[Build]:
    """Return the builds whose modules a script loads. Say so, unless that has been `said`."""
    if not reproducer.command:
        return []
    cells = _cells(grid, reproducer, Reproducer.environments[0], [builds[0]], None, 0)
    loaded = dict.fromkeys(each for cell in cells for each in modules_loaded_by(cell))
    choices = choices_for(list(loaded), builds)
    for note in (each.note for each in choices if each.note not in said):
        log.warning("%s", note)
        said.add(note)
    return list({each.build.id: each.build for each in choices if each.build}.values())


def ids_holding(texts: Sequence[str], ids: Collection[str]) -> set[str]:
    """Return the ids that `-k` keeps. Raise UsageError if it keeps none."""
    kept = {each for each in ids if all(text in each for text in texts)}
    if texts and not kept:
        absent = [text for text in texts if not any(text in each for each in ids)]
        lacked = repr(absent[0]) if absent else f"all of {', '.join(map(repr, texts))}"
        example = f"; an id looks like {next(iter(ids))}" if ids else ""
        raise UsageError(f"-k keeps nothing, since no cell's id holds {lacked}{example}")
    return kept


def _with_references(cells: Iterator[Cell], comparing: Comparing) -> Iterator[Cell]:
    """Yield each cell after its reference, which is a cell of the grid like any other."""
    for cell in cells:
        if comparing != cell.options.comparing:
            cell = replace(cell, options=replace(cell.options, comparing=comparing))
        if comparing.environment and ENVIRONMENTS[comparing.environment].is_privileged:
            cell = replace(cell, environment_is_named=True)
        if comparing.reference:
            yield reference_cell(cell)
        yield cell


def _load(origin: str, grids: list[Grid]) -> list[Reproducer]:
    """An origin is loaded once, however many grids name it."""
    if len({(bool(grid.command), frozenset(grid.exclude)) for grid in grids}) > 1:
        raise UsageError(
            f"the grids that name {origin} must exclude the same files, and either all or none"
            " of them must have a command"
        )
    options = ProjectOptions(grids[0].command, grids[0].exclude)
    return load_reproducers(origin, Request(options, grids))


def _check_options(grid: Grid, reproducer: Reproducer) -> None:
    """Refuse the options that would do nothing for this kind of reproducer."""
    if reproducer.command and grid.cflags:
        raise UsageError(
            f"--cflags does nothing for {reproducer.name}, which compiles by itself; put the flags"
            " in its own compile line, or pass a variable that it reads, as in --var CFLAGS=-O2"
        )
    if grid.junit and not reproducer.command:
        raise UsageError(
            f"--junit is for a script, or a folder with --command; {reproducer.name} is neither"
        )


def _joined(first: Cell, second: Cell) -> Cell:
    """Return the cell that two grids name, with the most that either asks for."""
    if first.build != second.build:
        raise UsageError(f"two different builds are called {first.build.id}")
    if first.input and second.input and first.input.content != second.input.content:
        names = f"{first.input.origin} and {second.input.origin}"
        raise UsageError(f"the inputs {names} would have one name in the grid; rename one")
    asked = [each.options.comparing for each in (first, second)]
    asked = [comparing for comparing in asked if comparing != Comparing()]
    if asked and asked[0] != asked[-1]:
        raise UsageError(f"two grids compare {first.id} in different ways")
    joined: dict[str, Any] = {"comparing": asked[0] if asked else Comparing()}
    for option in (each for each in OPTIONS if each.join):
        ours, theirs = (getattr(each.options, option.field) for each in (first, second))
        if option.join is Join.UNION:
            joined[option.field] = tuple(dict.fromkeys(ours + theirs))
        elif ours != theirs:
            larger = joined[option.field] = max(ours or 0, theirs or 0)  # None is the default
            message = "two grids give %s a different %s; it runs once, with %g"
            log.warning(message, first.id, option.field, larger)
    return replace(
        first,
        options=replace(first.options, **joined),
        repeat=max(first.repeat, second.repeat),
        environment_is_named=first.environment_is_named or second.environment_is_named,
    )


def _cells(
    grid: Grid,
    reproducer: Reproducer,
    environment: str,
    builds: list[Build],
    stdin: Input | None,
    so_far: int,
) -> Iterator[Cell]:
    given = reproducer.settings | grid.settings
    axes = {key: values for key, values in given.items() if applies(key, environment)}
    wanted = axes.pop(VARIANT, reproducer.variants)
    if "" not in reproducer.variants:
        axes[VARIANT] = tuple(name for name in wanted if name in reproducer.variants)
    counts = grid.ranks or reproducer.ranks
    size = math.prod(map(len, [builds, counts, *axes.values(), *grid.variables.values()]))
    if so_far + size > limits.CELLS:
        raise UsageError(f"the selection passes the limit of {limits.CELLS:,} cells")
    is_named = bool(grid.env) or not os.path.isabs(reproducer.origin)  # or it is a shipped case
    shared = {each.name for each in fields(Options)} & {each.field for each in OPTIONS}
    asked = {name: getattr(grid, name) for name in shared - {"variables"}}
    asked["stdin"] = _input_name(stdin.origin, reproducer) if stdin else ""
    if not reproducer.command:
        asked["command_timeout"] = None
    for ranks, settings, variables, build in itertools.product(
        counts, _combinations(axes), _combinations(grid.variables), builds
    ):
        options = Options(variables, **asked)
        cell = Cell(reproducer, build, environment, ranks, settings, options, grid.repeat or 1)
        any_ranks = not grid.ranks and (LAYOUT in settings or counts == Reproducer.ranks)
        any_environment = not grid.env and reproducer.environments == Reproducer.environments
        cell = with_asked_layout(cell, any_ranks, any_environment)
        yield replace(cell, input=stdin, environment_is_named=is_named)


def _combinations(axes: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _input_of(grid: Grid) -> Input | None:
    if not grid.stdin:
        return None
    if grid.stdin != PIPED:
        return read_input(grid.stdin)
    try:
        return Input(PIPED, base64.b64decode(grid.piped, validate=True))
    except ValueError:
        raise UsageError("the stored selection's piped input is damaged") from None


def read_input(origin: str) -> Input:
    path = Path(origin)
    return Input(origin, read_bytes(path), path.stat().st_mode)


def _input_name(origin: str, reproducer: Reproducer) -> str:
    """Return a name for a cell's id, which is the same from any folder and on any machine."""
    path, home = Path(origin), Path(reproducer.origin).parent
    if home.is_absolute() and path.is_relative_to(home):
        return str(path.relative_to(home))
    return path.name
