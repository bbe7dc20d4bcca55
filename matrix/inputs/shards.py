"""Splits cells among machines. Nothing but the cells decides, so every machine splits alike."""

import heapq
import math
from collections.abc import Sequence

from matrix.core.model.build import Build, FromSource
from matrix.core.model.cell import Cell, Shard
from matrix.core.model.digest import digest
from matrix.core.protocol.diagnosis import Verdict
from matrix.platforms.environments import ENVIRONMENTS

# Rough seconds. Only their proportions matter.
_IMAGE, _COMPILED_IMAGE = 15, 600


def split(cells: Sequence[Cell], count: int) -> list[list[Cell]]:
    """A build's cells stay together, unless they are more than one machine's share."""
    groups = by_build(cells)
    share = sum(map(_cost, groups)) / count
    pieces = [piece for group in groups for piece in _pieces(group, share)]
    loads, owner = [(0.0, number) for number in range(count)], dict[str, int]()
    for piece in sorted(pieces, key=lambda piece: (-_cost(piece), piece[0].id)):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + _cost(piece), number))
        owner |= dict.fromkeys((cell.id for cell in piece), number)
    shards: list[list[Cell]] = [[] for _ in range(count)]
    for cell in cells:
        shards[owner[cell.id]].append(cell)
    return shards


def take(cells: Sequence[Cell], wanted: Shard) -> tuple[list[Cell], Shard]:
    own = split(cells, wanted.count)[wanted.index - 1]
    terms = {cell.id: terms_of(cell) for cell in cells}
    material = {
        c.id: [
            c.reproducer.digest,
            c.reproducer.files.digest,
            c.repeat,
            c.input and c.input.content,
        ]
        for c in cells
    }
    builds = {cell.build.id: source_of(cell.build) for cell in cells}
    ids = tuple(cell.id for cell in own)
    grid = digest(terms, material, builds)
    return own, Shard(wanted.index, wanted.count, grid, ids, tuple(terms[name] for name in ids))


def terms_of(cell: Cell) -> str:
    """Return a digest of a cell's limits, comparison and expectations.

    It is the same on every machine, so it leaves out the paths that a fingerprint has.
    """
    comparing = cell.options.comparing
    reference = comparing.reference and (comparing.reference.id, source_of(comparing.reference))
    return digest(
        [float(limit or 0) for limit in (cell.timeout, cell.command_timeout, cell.memory)],
        [reference, vars(comparing) | {"reference": None}],
        [cell.expectation.verdicts, cell.expected_tests],
        length=8,
    )


def source_of(build: Build) -> dict[str, object]:
    if not isinstance(build.origin, FromSource):
        return {}
    return vars(build.origin) | {"location": "", "patches": ()}


def by_build(cells: Sequence[Cell]) -> list[list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in sorted(cells, key=lambda cell: (cell.environment, cell.id)):
        groups.setdefault(cell.build.id, []).append(cell)
    return [groups[name] for name in sorted(groups)]


def _pieces(group: list[Cell], share: float) -> list[list[Cell]]:
    """Each further piece builds the image again, so it must have more work than that."""
    work, image = sum(map(_run_cost, group)), _image_cost(group[0])
    count = max(1, min(math.ceil(_cost(group) / share - 0.2), int(work // image)))
    pieces: list[list[Cell]] = [[] for _ in range(count)]
    done = 0.0
    for cell in group:
        pieces[min(int(done * count / work), count - 1)].append(cell)
        done += _run_cost(cell)
    return list(filter(None, pieces))


def _cost(cells: list[Cell]) -> float:
    setups = sum(ENVIRONMENTS[name].setup_cost for name in {cell.environment for cell in cells})
    return _image_cost(cells[0]) + setups + sum(map(_run_cost, cells))


def _image_cost(cell: Cell) -> int:
    return _COMPILED_IMAGE if isinstance(cell.build.origin, FromSource) else _IMAGE


def _run_cost(cell: Cell) -> float:
    environment = ENVIRONMENTS[cell.environment]
    if Verdict.HANG in cell.expectation.verdicts:
        return cell.repeat * cell.timeout
    return cell.repeat * (1 + (cell.ranks + environment.extra_load) / 4) * environment.slowdown
