"""Joins results: a cell's new runs with its stored ones, and one folder with another."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from matrix.core.errors import UsageError
from matrix.core.files import pieces_of
from matrix.core.model.answers import AnyAnswer, BundleAnswer, ShrinkAnswer
from matrix.core.model.cell import Comparing
from matrix.core.model.result import KEPT, EarlierFailure, Result, Run, Scope, StoredSource
from matrix.core.protocol.diagnosis import Verdict
from matrix.inputs.expand import Taken, name_beside
from matrix.inputs.reproducers import Request, load_reproducer
from matrix.results.cases import grouped
from matrix.results.checks import blame_answers
from matrix.results.folder import FAILED_ATTEMPT, ResultsFolder, ResultsWriter, with_origins
from matrix.results.run_files import copy_file, copy_run

log = logging.getLogger(__name__)

_MOST_EARLIER_RUNS = 1000
_MOST_EARLIER_WARNINGS = 20
_MOST_LOST_NAMED = 10
_NUMBERED_LOG = re.compile(r"-(\d{1,9})\.log$")


def with_history(new: Result, folder: ResultsWriter) -> Result:
    """Return the new result with the stored runs that still count in front of its own.

    The failures that no longer count are copied aside, so call this before writing a new run.
    """
    stored = folder.results.get(new.id)
    if stored is None:
        return new
    known = {run.identity for run in new.runs}
    runs = [run for run in stored.runs if run.is_conclusive and run.identity not in known]
    if stored.verdict is Verdict.SKIP:  # skips alone make no rate
        runs = []
    changed = _what_changed(stored, new)
    if changed == "comparison":
        # What failed by itself would have failed under any comparison.
        own = [run for run in runs if not (run.verdict.is_failure and run.compared_with)]
        counting = own if any(run.verdict.is_failure for run in own) else []
    else:
        counting = [] if changed else runs
    counted = {run.identity for run in counting}
    failed = [run for run in runs if run.verdict.is_failure and run.identity not in counted]

    failures = {each.run.verdict: each for each in stored.earlier_failures}
    for verdict, alike in grouped(failed, lambda run: run.verdict).items():
        copy = _set_aside(alike[0], new.id, folder)
        failures[verdict] = EarlierFailure(copy, changed, len(alike), len(stored.runs))
    failures |= {each.run.verdict: each for each in new.earlier_failures}
    new = replace(new, earlier_failures=tuple(failures.values()))
    if not changed:
        new = replace(new, reference_failure=new.reference_failure or stored.reference_failure)
    if not counting:
        return new
    # Passes have nothing to warn of that the new runs will not say again.
    warnings = stored.warnings[-_MOST_EARLIER_WARNINGS:] if stored.verdict.is_failure else ()
    earlier = _latest(counting, max(_MOST_EARLIER_RUNS, stored.repeat))
    again = {run.identity for run in new.superseded}
    replaced = [run for run in stored.superseded if run.identity not in again]
    return replace(
        new,
        earlier_runs=len(earlier) + new.earlier_runs,
        warnings=tuple(dict.fromkeys([*warnings, *new.warnings])),
        superseded=(*replaced, *new.superseded),
    ).with_runs((*earlier, *new.runs))


def credit_references(cells: Iterable[str], folder: ResultsWriter) -> None:
    """Move each failure of a reference from the cell beside which it ran to the reference's own."""
    for result in [folder.results[cell] for cell in cells]:
        run = result.reference_failure
        owner = folder.results.get(run.compared_with) if run else None
        if run is None or owner is None or _terms(owner) != _terms(result):
            continue
        if owner.lacks(run):
            stem = f"run-{next_number(owner.runs)}"
            folder.add(owner.with_failure(copy_run(run, folder, folder, owner.id, stem)))
        folder.add(replace(result, reference_failure=None))


def _terms(result: Result) -> object:
    options = replace(result.options, keep=(), comparing=Comparing())
    return result.source.digest, result.input and result.input.copy, options


def next_number(runs: Iterable[Run]) -> int:
    """Return a number for a run's files that none of these has."""
    found = (_NUMBERED_LOG.search(run.log) for run in runs)
    return max((int(each[1]) for each in found if each), default=0) + 1


def plan_merge(
    parts: list[ResultsFolder], whole: ResultsFolder, taken: Taken
) -> list[dict[str, str]]:
    """Return for each part what its reproducers are called in the whole. Nothing is written.

    Refuse parts that share a cell.
    """
    names = _new_names(parts, whole, dict(taken))
    holders: dict[str, ResultsFolder] = {}
    for part, new_names in zip(parts, names, strict=True):
        for result in cells_of(part):
            cell = _new_id(result, new_names)
            holder = holders.setdefault(cell, part)
            if holder is not part:
                raise UsageError(f"{cell} is given twice: in {holder.path} and {part.path}")
    return names


def merge_parts(
    parts: list[ResultsFolder], names: list[dict[str, str]], whole: ResultsWriter, scope: Scope
) -> list[Result]:
    def here(origin: str) -> str:
        return whole.live_origin(_origin_in(whole, parts[0].stored_origin(origin), parts[0]))

    selection = parts[0].selection if parts and parts[0].shard else ()  # all may be lost
    whole.select(with_origins(selection, here), None, scope)
    whole.mark_pending(scope.pending)
    merged = []
    for part, new_names in zip(parts, names, strict=True):
        log.info("taking in %s", part.path)
        merged += take_in(part, whole, cells_of(part), new_names)
    credit_references(merged, whole)
    results = [whole.results[cell] for cell in merged]
    for answer in blame_answers(results):  # no part saw all the builds
        whole.add_answer(answer)
    return results


def cells_of(part: ResultsFolder) -> list[Result]:
    """Return the cells to merge. A shard's folder may also hold others, from earlier runs."""
    names = part.shard.cells if part.shard else part.results
    return [part.results[name] for name in names if name in part.results]


def take_in(
    part: ResultsFolder,
    whole: ResultsWriter,
    results: list[Result],
    new_names: Mapping[str, str] | None = None,
) -> list[str]:
    """Copy these cells of `part` into `whole`, with their files and answers. Return their ids.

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
        first = next((run for run in result.runs if run.is_conclusive), result.runs[0])
        if stored and stored.should_keep_over(first, result.source.digest, result.options):
            attempt = copy_run(first, part, whole, cell, FAILED_ATTEMPT)
            if failure := result.reference_failure:
                stored = replace(stored, reference_failure=copy_run(failure, part, whole, cell))
            whole.add(replace(stored, failed_attempt=attempt, stale=result.stale, pending=False))
            continue
        source = result.source
        shared = (source.copy, source.archive, result.provenance.packages, result.input)
        if shared not in copied:
            copied.add(shared)
            _copy_shared(result, part, whole)
        if source.origin not in origins:
            origins[source.origin] = _origin_in(whole, source.origin, part)
        source = replace(source, origin=origins[source.origin])
        repro = names.get(result.repro, result.repro)
        copy = replace(_copy_cell(result, part, whole, cell), repro=repro, source=source)
        if given := result.input:
            copy = replace(copy, input=replace(given, origin=_origin_in(whole, given.origin, part)))
        if result.grid_file:
            copy = replace(copy, grid_file=_origin_in(whole, result.grid_file, part))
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
    for answer in part.answers:
        if all(premise.id in ids for premise in answer.cells):
            _copy_answer(answer, part, whole, ids, names.get(answer.repro, answer.repro))
    return list(ids.values())


def _copy_answer(
    answer: AnyAnswer, part: ResultsFolder, whole: ResultsWriter, ids: Mapping[str, str], repro: str
) -> None:
    if isinstance(answer, ShrinkAnswer):
        _copy_shared(answer.applied_to(part.results[answer.cells[0].id]), part, whole)
    if isinstance(answer, BundleAnswer):
        answer = replace(answer, context="")  # it can be large, and stays behind
    cells = tuple(replace(premise, id=ids[premise.id]) for premise in answer.cells)
    whole.add_answer(replace(answer, repro=repro, cells=cells))


def _what_changed(stored: Result, new: Result) -> str:
    contents = [(r.source.digest, r.input and r.input.copy) for r in (stored, new)]
    if contents[0] != contents[1]:
        return "source"
    if stored.build != new.build:
        return "build"
    if not stored.conditions or stored.conditions != new.conditions:
        limits = [(r.timeout, r.options.memory, r.options.command_timeout) for r in (stored, new)]
        return "set-up" if limits[0] == limits[1] else "limits"
    has_run = any(run.is_conclusive for run in new.runs)
    if stored.provenance.guests != new.provenance.guests or not has_run:
        return "set-up"
    return "" if stored.options.comparing == new.options.comparing else "comparison"


def _latest(runs: Sequence[Run], most: int) -> list[Run]:
    """Return the latest runs, and before them one for each failure that those lack."""
    shown = {trouble[:2] for run in runs[-most:] for trouble in run.troubles()}
    older = {t[:2]: at for at, run in enumerate(runs[:-most]) for t in run.troubles()}
    needed = sorted({at for kind, at in older.items() if kind not in shown})
    return [*(runs[at] for at in needed), *runs[-most:]]


def _set_aside(run: Run, cell: str, folder: ResultsWriter) -> Run:
    stem = f"earlier-{run.verdict}"
    try:
        return copy_run(replace(run, tests=()), folder, folder, cell, stem)
    except (OSError, UsageError):  # somebody has deleted its files
        file = folder.write(f"cells/{cell}/{stem}.log", run.reason.encode(errors="replace"))
        return Run(run.verdict, run.seconds, file, run.reason, diagnosis=run.diagnosis)


def _new_names(
    parts: list[ResultsFolder], whole: ResultsFolder, taken: dict[str, tuple[str, str]]
) -> list[dict[str, str]]:
    replaceable = set(taken)
    found = []
    for part in parts:
        sources, new_names = part.current_sources(), {}
        for name in dict.fromkeys(result.repro for result in cells_of(part)):
            content = sources[name].digest
            origin = whole.live_origin(_origin_in(whole, sources[name].origin, part))
            # As with `run`, the source that a file now holds replaces that file's older one.
            if name in replaceable and taken[name][0] == origin and _holds(origin, sources[name]):
                del taken[name]
            new_names[name] = name_beside(name, origin, content, taken)
            taken[new_names[name]] = (origin, content)
            replaceable.discard(new_names[name])
        found.append(new_names)
    return found


def _holds(origin: str, source: StoredSource) -> bool:
    try:
        live = load_reproducer(origin, Request(source.loaded_with))
        return live.digest == source.digest
    except (UsageError, OSError):
        return False


def _origin_in(whole: ResultsFolder, stored: str, part: ResultsFolder) -> str:
    origin = part.live_origin(stored)
    # A shard that came from another machine is no longer beside its sources.
    return whole.stored_origin(origin) if os.path.exists(origin.partition("::")[0]) else stored


def _new_id(result: Result, new_names: Mapping[str, str]) -> str:
    return new_names.get(result.repro, result.repro) + result.id.removeprefix(result.repro)


def _copy_cell(result: Result, part: ResultsFolder, whole: ResultsWriter, cell: str) -> Result:
    """Copy a cell's own files into the folder of the id `cell`, and return it with that id."""
    attempt, provenance = result.failed_attempt, result.provenance
    of_reference = result.reference_failure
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
    replaced = joined.superseded[: len(joined.superseded) - len(result.superseded)]
    superseded = [
        copy_run(run, part, whole, cell, f"superseded-{number}")
        for number, run in enumerate(result.superseded, next_number(replaced))
    ]
    lost = [name for run in result.every_run for name in run.kept if not part.has(name)]
    names = ", ".join(sorted({name.rpartition(KEPT)[2] for name in lost})[:_MOST_LOST_NAMED])
    said = [f"kept files were lost before the merge: {names}"] if lost else []
    return replace(
        joined,
        warnings=(*joined.warnings, *said),
        runs=(*earlier, *runs),
        earlier_failures=tuple(failures),
        superseded=(*replaced, *superseded),
        noise_runs=tuple(copy_run(run, part, whole, cell) for run in result.noise_runs),
        reference_failure=copy_run(of_reference, part, whole, cell)
        if of_reference
        else joined.reference_failure,
        failed_attempt=copy_run(attempt, part, whole, cell) if attempt else None,
        provenance=provenance,
    )


def _copy_shared(result: Result, part: ResultsFolder, whole: ResultsWriter) -> None:
    for name in shared_files([result], part):
        whole.write_shared(name, pieces_of(part.file(name)), part.file(name).stat().st_mode)


def shared_files(results: Sequence[Result], part: ResultsFolder) -> list[str]:
    """Return the files that cells share with others: their lists of packages and their sources."""
    names = {result.provenance.packages for result in results}
    names |= {result.source.archive for result in results}
    names |= {result.input.copy for result in results if result.input}
    for folder in {"/".join(result.source.copy.split("/")[:2]) for result in results}:
        files = (path for path in part.file(folder).rglob("*") if path.is_file())
        names |= {str(path.relative_to(part.path)) for path in files}
    return sorted(filter(None, names))
