"""Joins results folders."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from matrix.core.errors import UsageError
from matrix.core.files import pieces_of
from matrix.core.model.grid import Shard
from matrix.core.model.result import Result, StoredSource
from matrix.core.model.stdin import StoredInput
from matrix.results.copying import copy_file, copy_run
from matrix.results.folder import FAILED_ATTEMPT, ResultsFolder, ResultsWriter
from matrix.results.history import next_number, with_history


def check_parts(parts: Sequence[ResultsFolder]) -> None:
    """Refuse shards that do not make one whole grid, and folders that lack a file."""
    for part in parts:
        if part.shard:
            _check_shards(parts, part, part.shard)
            break
    for part in parts:
        results = cells_of(part)
        for name in [*(name for each in results for name in each.files), *_shared(results, part)]:
            if not part.has(name):
                raise UsageError(f"{part.path} lacks {name}")


def check_overlap(parts: Sequence[ResultsFolder], names: Sequence[Mapping[str, str]]) -> None:
    """Refuse folders that share a cell. `names` has the new names of each one's reproducers."""
    holders: dict[str, ResultsFolder] = {}
    for part, new_names in zip(parts, names, strict=True):
        for result in cells_of(part):
            cell = _new_id(result, new_names)
            holder = holders.setdefault(cell, part)
            if holder is not part:
                raise UsageError(f"{cell} is given twice: in {holder.path} and {part.path}")


def cells_of(part: ResultsFolder) -> list[Result]:
    """Return the cells to merge. A shard's folder may also hold others, from earlier runs."""
    names = part.shard.cells if part.shard else part.results
    return [part.results[name] for name in names if name in part.results]


def origin_in(whole: ResultsFolder, source: StoredSource | StoredInput, part: ResultsFolder) -> str:
    """Return the origin that `whole` stores for one of the sources of `part`."""
    origin = part.live_origin(source.origin)
    # A shard that came from another machine is no longer beside its sources.
    if os.path.exists(origin.partition("::")[0]):
        return whole.stored_origin(origin)
    return source.origin


def take_in(
    part: ResultsFolder,
    whole: ResultsWriter,
    results: list[Result],
    new_names: Mapping[str, str] | None = None,
) -> list[str]:
    """Copy these cells of `part` into `whole`, with their files and ranges. Return their ids.

    `new_names` maps a reproducer's name in `part` to the one that it gets in `whole`.
    """
    names = new_names or {}
    ids = {result.id: _new_id(result, names) for result in results}
    copied: set[object] = set()
    origins: dict[str, str] = {}
    for result in results:
        cell, stored = ids[result.id], whole.results.get(ids[result.id])
        if stored and result.stale and not stored.stale:
            continue
        if stored and stored.should_keep_over(result.runs[0], result.source.digest, result.options):
            attempt = copy_run(result.runs[0], part, whole, cell, FAILED_ATTEMPT)
            whole.add(replace(stored, failed_attempt=attempt, stale=result.stale))
            continue
        shared = (
            result.source.copy,
            result.source.archive,
            result.provenance.packages,
            result.input,
        )
        if shared not in copied:
            copied.add(shared)
            _copy_shared(result, part, whole)
        if result.source.origin not in origins:
            origins[result.source.origin] = origin_in(whole, result.source, part)
        source = replace(result.source, origin=origins[result.source.origin])
        repro = names.get(result.repro, result.repro)
        copy = replace(_copy_cell(result, part, whole, cell), repro=repro, source=source)
        if given := result.input:
            copy = replace(copy, input=replace(given, origin=origin_in(whole, given, part)))
        whole.add(copy)
    ranges = [
        replace(
            each, repro=names.get(each.repro, each.repro), cells=tuple(ids[c] for c in each.cells)
        )
        for each in part.ranges
        if ids.keys() >= set(each.cells)
    ]
    if ranges:
        whole.set_ranges(ranges, set(ids.values()))
    return list(ids.values())


def _new_id(result: Result, new_names: Mapping[str, str]) -> str:
    return new_names.get(result.repro, result.repro) + result.id.removeprefix(result.repro)


def _copy_cell(result: Result, part: ResultsFolder, whole: ResultsWriter, cell: str) -> Result:
    """Copy a cell's own files into the folder of the id `cell`, and return it with that id."""
    attempt, provenance = result.failed_attempt, result.provenance
    if provenance.script:
        provenance = replace(provenance, script=copy_file(provenance.script, part, whole, cell))
    joined = with_history(replace(result, id=cell), whole)
    earlier = joined.runs[: -len(result.runs)]
    runs = [
        copy_run(run, part, whole, cell, f"run-{number}" if earlier else "")
        for number, run in enumerate(result.runs, next_number(earlier))
    ]
    failures = [
        replace(each, run=copy_run(each.run, part, whole, cell))
        if any(each is own for own in result.earlier_failures)
        else each
        for each in joined.earlier_failures
    ]
    return replace(
        joined,
        runs=(*earlier, *runs),
        earlier_failures=tuple(failures),
        superseded=tuple(copy_run(run, part, whole, cell) for run in result.superseded),
        noise_runs=tuple(copy_run(run, part, whole, cell) for run in result.noise_runs),
        failed_attempt=copy_run(attempt, part, whole, cell) if attempt else None,
        provenance=provenance,
    )


def _check_shards(parts: Sequence[ResultsFolder], first: ResultsFolder, sample: Shard) -> None:
    """Check that the parts are all the shards of one grid. `sample` is the shard in `first`."""
    seen: dict[int, ResultsFolder] = {}
    for part in parts:
        shard = part.shard
        if shard is None or (shard.grid, shard.count) != (sample.grid, sample.count):
            raise UsageError(
                f"{part.path} is from another grid than {first.path}:"
                " their cells, sources, limits or numbers of shards differ"
            )
        twin = seen.setdefault(shard.index, part)
        if twin is not part:
            raise UsageError(f"shard {shard} is given twice: {twin.path} and {part.path}")
        left = [name for name in shard.cells if not _is_whole(part.results.get(name))]
        if left:
            raise UsageError(
                f"shard {shard} in {part.path} is unfinished, with {len(left)} of its cells"
                f" missing or partly run, such as {left[0]}; run it again with --resume"
            )
    missing = [f"{n}/{sample.count}" for n in range(1, sample.count + 1) if n not in seen]
    if missing:
        raise UsageError(f"missing: shard {', '.join(missing[:20])}")


def _is_whole(result: Result | None) -> bool:
    return result is not None and not result.is_partial and not result.stale


def _copy_shared(result: Result, part: ResultsFolder, whole: ResultsWriter) -> None:
    for name in _shared([result], part):
        path = part.file(name)
        whole.write_shared(name, pieces_of(path), path.stat().st_mode)


def _shared(results: Sequence[Result], part: ResultsFolder) -> list[str]:
    """Return the files that cells share with others: their lists of packages and their sources."""
    names = {result.provenance.packages for result in results}
    names |= {result.source.archive for result in results}
    names |= {result.input.copy for result in results if result.input}
    for folder in {"/".join(result.source.copy.split("/")[:2]) for result in results}:
        files = (path for path in part.file(folder).rglob("*") if path.is_file())
        names |= {str(path.relative_to(part.path)) for path in files}
    return sorted(filter(None, names))
