"""Writes the `[[expect]]` entries that accept a grid's unexpected failures, and nothing else."""

import os
from collections.abc import Iterator
from pathlib import Path

from matrix.core.model.result import Result
from matrix.core.paths import GRID_FILE
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import one_line
from matrix.inputs.files import find_file
from matrix.inputs.toml_file import toml_of
from matrix.reports.markup import shortened
from matrix.results.cases import grouped, in_grid_order
from matrix.results.folder import ResultsFolder

_LONGEST_REASON = 200
_Failure = tuple[
    str, str | None, tuple[Verdict, ...]
]  # a reproducer, a test, and the verdicts to allow


def render(folder: ResultsFolder) -> str:
    """Cells are named by their ids, since no other selector tells all of them apart."""
    current = in_grid_order(result for result in folder.results.values() if not result.stale)
    found = (each for result in current for each in _failures_of(result))
    entries = []
    for (_, test, verdicts), alike in grouped(found, lambda each: each[0]).items():
        cells = [cell for _, cell, _ in alike]
        keys: dict[str, str | list[str]] = {"cell": cells}
        if path := _path_of(folder.results[cells[0]], folder):
            keys = {"repro": path, "cell": [cell.partition("/")[2] for cell in cells]}
        if test is not None:
            keys["test"] = test
        keys["verdict"] = list(verdicts) if verdicts[1:] else verdicts[0]
        keys["reason"] = shortened(one_line(alike[0][2]), _LONGEST_REASON) or "known"
        entries.append(f"\n[[expect]]\n{toml_of(keys).decode()}")
    return "".join(entries)


def _path_of(result: Result, folder: ResultsFolder) -> str:
    """Return the way from the matrix file here to the reproducer, if it has one.

    A name would fit any `main.c`, and would change with the folder of a checkout.
    """
    origin, here = Path(folder.live_origin(result.source.origin)), Path.cwd()
    if not (origin.is_relative_to(here) and origin.exists() and find_file(here, GRID_FILE)):
        return ""
    return os.curdir if origin == here else f"./{origin.relative_to(here)}"


def _failures_of(result: Result) -> Iterator[tuple[_Failure, str, str]]:
    """Yield each with its cell's id and its reason. One that came only at times may also pass."""
    failures = (each for each in result.surprises if each.verdict.is_failure)
    passed = {t.name for run in result.runs for t in run.tests if t.verdict is Verdict.PASS}
    passed |= {"" for run in result.runs if run.verdict is Verdict.PASS}
    for test, alike in grouped(failures, lambda each: each.test).items():
        verdicts = sorted(each.verdict for each in alike)
        if test in passed:
            verdicts.append(Verdict.PASS)
        # An entry with no `test` would cover all the cell's tests too.
        named = test if any(run.tests for run in result.runs) else None
        yield (result.repro, named, tuple(verdicts)), result.id, alike[0].reason
