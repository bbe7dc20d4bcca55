"""What stays of a stored cell when it runs again, or when a merge brings newer runs of it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from matrix.core.errors import UsageError
from matrix.core.model.result import EarlierFailure, Result, Run
from matrix.core.protocol.verdict import Verdict
from matrix.results.copying import copy_run
from matrix.results.folder import ResultsWriter

_MOST_EARLIER_RUNS = 1000
_MOST_EARLIER_WARNINGS = 20
_NUMBERED_LOG = re.compile(r"/run-(\d{1,9})\.log$")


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
    for verdict in dict.fromkeys(run.verdict for run in failed):
        alike = [run for run in failed if run.verdict is verdict]
        copy = _set_aside(alike[0], new.id, folder)
        failures[verdict] = EarlierFailure(copy, changed, len(alike), len(stored.runs))
    failures |= {each.run.verdict: each for each in new.earlier_failures}
    new = replace(new, earlier_failures=tuple(failures.values()))
    if not counting:
        return new
    # Passes have nothing to warn of that the new runs will not say again.
    has_failed = any(run.verdict.is_failure for run in (*stored.runs, *stored.noise_runs))
    warnings = stored.warnings[-_MOST_EARLIER_WARNINGS:] if has_failed else ()
    earlier = _latest(counting, max(_MOST_EARLIER_RUNS, stored.repeat))
    return replace(
        new,
        earlier_runs=len(earlier) + new.earlier_runs,
        warnings=tuple(dict.fromkeys([*warnings, *new.warnings])),
    ).with_runs((*earlier, *new.runs))


def next_number(runs: Iterable[Run]) -> int:
    """Return a number for a run's files that none of these has."""
    found = (_NUMBERED_LOG.search(run.log) for run in runs)
    return max((int(each[1]) for each in found if each), default=0) + 1


def _what_changed(stored: Result, new: Result) -> str:
    contents = [(r.source.digest, r.input and r.input.copy) for r in (stored, new)]
    if contents[0] != contents[1]:
        return "source"
    if stored.build != new.build:
        return "build"
    if not stored.conditions or stored.conditions != new.conditions:
        limits = [(r.timeout, r.options.memory, r.options.command_timeout) for r in (stored, new)]
        return "set-up" if limits[0] == limits[1] else "limits"
    if stored.provenance.guests != new.provenance.guests or not new.runs[0].is_conclusive:
        return "set-up"
    return "" if stored.options.comparing == new.options.comparing else "comparison"


def _latest(runs: Sequence[Run], most: int) -> list[Run]:
    """Return the latest runs, and before them one of each failure that those lack."""
    shown = {run.verdict for run in runs[-most:]}
    older = {r.verdict: r for r in runs[:-most] if r.verdict.is_failure and r.verdict not in shown}
    return [*older.values(), *runs[-most:]]


def _set_aside(run: Run, cell: str, folder: ResultsWriter) -> Run:
    stem = f"earlier-{run.verdict}"
    try:
        return copy_run(replace(run, tests=()), folder, folder, cell, stem)
    except (OSError, UsageError):  # somebody has deleted its files
        log = folder.write(f"cells/{cell}/{stem}.log", run.reason.encode(errors="replace"))
        return Run(run.verdict, run.seconds, log, run.reason, diagnosis=run.diagnosis)
