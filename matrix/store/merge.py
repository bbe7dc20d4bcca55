"""Joins results folders."""

import os
from collections.abc import Sequence
from dataclasses import replace

from matrix.errors import UsageError
from matrix.model.result import Result
from matrix.store.folder import ResultsFolder, ResultsWriter


def check_parts(parts: Sequence[ResultsFolder]) -> None:
    """Shards must make one whole grid. Other folders must have no cell in common."""
    if first := next((part for part in parts if part.shard), None):
        _check_shards(parts, first)
    holders: dict[str, ResultsFolder] = {}
    for part in parts:
        for result in cells_of(part):
            if (holder := holders.setdefault(result.id, part)) is not part:
                raise UsageError(f"{result.id} is given twice: in {holder.path} and {part.path}")
            for name in _files(result, part):
                if not part.file(name).is_file():
                    raise UsageError(f"{part.path} lacks {name}")


def cells_of(part: ResultsFolder) -> list[Result]:
    """A shard's folder may also hold cells of earlier runs."""
    names = part.shard.cells if part.shard else part.results
    return [part.results[name] for name in names if name in part.results]


def take_in(part: ResultsFolder, whole: ResultsWriter, results: list[Result]) -> None:
    copied: set[str] = set()
    for result in results:
        for name in set(_files(result, part)) - copied:
            copied.add(whole.write(name, part.file(name).read_bytes()))
        # A shard that came from another machine is no longer beside its sources.
        if os.path.exists((origin := part.live_origin(result.source.origin)).partition("::")[0]):
            moved = replace(result.source, origin=whole.stored_origin(origin))
            result = replace(result, source=moved)
        whole.add(result)
    names = {result.id for result in results}
    if ranges := [each for each in part.ranges if names.issuperset(each.cells)]:
        whole.set_ranges(ranges, names)


def _check_shards(parts: Sequence[ResultsFolder], first: ResultsFolder) -> None:
    assert first.shard
    grid, count, seen = first.shard.grid, first.shard.count, dict[int, ResultsFolder]()
    for part in parts:
        if not (shard := part.shard) or (shard.grid, shard.count) != (grid, count):
            raise UsageError(
                f"{part.path} is from another grid than {first.path}:"
                " their cells, sources, limits or numbers of shards differ"
            )
        if (twin := seen.setdefault(shard.index, part)) is not part:
            raise UsageError(f"shard {shard} is given twice: {twin.path} and {part.path}")
        if left := [name for name in shard.cells if name not in part.results]:
            raise UsageError(
                f"shard {shard} in {part.path} is unfinished, with {len(left)} of its cells"
                f" missing, such as {left[0]}; run it again with --resume"
            )
    if missing := [f"{n}/{count}" for n in range(1, count + 1) if n not in seen]:
        raise UsageError(f"missing: shard {', '.join(missing[:20])}")


def _files(result: Result, part: ResultsFolder) -> list[str]:
    copy = "/".join(result.source.copy.split("/")[:2])
    sources = (path for path in part.file(copy).rglob("*") if path.is_file())
    ran = result.provenance
    names = [ran.script, ran.packages, *(n for run in result.runs for n in (run.log, run.stacks))]
    return [*filter(None, names), *(str(path.relative_to(part.path)) for path in sources)]
