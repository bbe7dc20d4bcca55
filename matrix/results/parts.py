"""Opens the folders of a merge, and refuses those that do not make one whole grid."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from matrix.core.errors import UsageError
from matrix.core.model.answers import ShrinkAnswer
from matrix.core.model.cell import Shard
from matrix.core.model.result import Result, Scope
from matrix.inputs.shards import source_of
from matrix.results.folder import ResultsFolder
from matrix.results.merge import cells_of, shared_files
from matrix.results.status import Doubt, doubt_about


def open_parts(
    paths: Sequence[Path], partial: bool, warn: Callable[[str], None]
) -> tuple[list[ResultsFolder], Scope]:
    """Return the parts, and the scope of their whole. Only a `partial` one may lack anything."""
    parts, lost = [], list[str]()
    for path in paths:
        try:
            parts.append(_with_all_evidence(ResultsFolder.existing(path)))
        except UsageError as error:
            if not partial:
                raise
            warn(f"{error}; it is left out")
            lost.append(f"the folder {path.name}")
    scope = functools.reduce(operator.or_, (part.scope for part in parts), Scope())
    if not any(part.shard for part in parts):
        return parts, scope | Scope(lost=tuple(lost))
    shards = _shards_of_one_grid(parts)
    _check_material(parts)
    count = shards[0].count
    missing = sorted(set(range(1, count + 1)) - {shard.index for shard in shards})
    if missing and not partial:
        raise UsageError(f"missing: shard {', '.join(f'{n}/{count}' for n in missing[:20])}")
    pending: list[str] = []
    for part, shard in zip(parts, shards, strict=True):
        left = [name for name in shard.cells if not _has_finished(part.results.get(name))]
        if left and not partial:
            raise UsageError(
                f"shard {shard} in {part.path} is unfinished, with {len(left)} of its cells"
                f" missing or partly run, such as {left[0]}; run it again with --resume"
            )
        pending += left
    names = tuple(f"shard {number}/{count}" for number in missing)
    return parts, replace(scope, pending=tuple(pending), lost=names)


def _with_all_evidence(part: ResultsFolder) -> ResultsFolder:
    """A kept file is no evidence, and an artifact may drop one for its name."""
    results = cells_of(part)
    small = [
        a.applied_to(part.find(a.cells[0].id)) for a in part.answers if isinstance(a, ShrinkAnswer)
    ]
    kept = {name for result in results for run in result.every_run for name in run.kept}
    own = (name for result in results for name in result.files if name not in kept)
    for name in [*own, *shared_files([*results, *small], part)]:
        if not part.has(name):
            raise UsageError(f"{part.path} lacks {name}")
    return part


def _shards_of_one_grid(parts: Sequence[ResultsFolder]) -> list[Shard]:
    first, sample = next((part, part.shard) for part in parts if part.shard)
    shards, seen = [], dict[int, ResultsFolder]()
    for part in parts:
        shard = part.shard
        if shard is None or (shard.grid, shard.count) != (sample.grid, sample.count):
            raise UsageError(
                f"{part.path} is from another grid than {first.path}: their cells, sources, limits,"
                " comparisons, expectations, engines, releases of mpi-matrix or numbers of shards"
                " differ"
            )
        if shard.retried_with != sample.retried_with:
            changed = part if shard.retried_with else first
            raise UsageError(
                f"{changed.path} was retried with other limits, expectations or engines than the"
                " other shards had; run every shard again"
            )
        twin = seen.setdefault(shard.index, part)
        if twin is not part:
            raise UsageError(f"shard {shard} is given twice: {twin.path} and {part.path}")
        shards.append(shard)
    return shards


def _check_material(parts: Sequence[ResultsFolder]) -> None:
    """A retry takes files as they are now, so shards that began alike may have ended otherwise."""
    first: dict[str, tuple[object, ResultsFolder]] = {}
    for part in parts:
        for result in filter(_has_finished, cells_of(part)):
            found: dict[str, object] = {
                f"source of {result.repro}": (result.source.digest, result.source.tree),
                f"build {result.mpi}": source_of(result.build),
            }
            if result.input:
                found[f"input {result.options.stdin} of {result.repro}"] = result.input.copy
            for name, content in found.items():
                earlier, holder = first.setdefault(name, (content, part))
                if earlier != content:
                    raise UsageError(
                        f"{holder.path} and {part.path} ran with another {name};"
                        " run every shard again"
                    )


def _has_finished(result: Result | None) -> bool:
    return result is not None and doubt_about(result) in (None, Doubt.NOT_COMPARED)
