"""Compares time and memory when no reference is named: the best build of each row is one."""

from collections.abc import Sequence
from dataclasses import replace

from matrix.core.comparing.usage import leaks
from matrix.core.model.cell import Cell
from matrix.core.model.result import Result
from matrix.core.protocol.comparison import MEMORY, TIME
from matrix.core.protocol.verdict import Verdict
from matrix.inputs.comparing import measured_aspects
from matrix.lab.comparing_worker import warnings_about_the_best
from matrix.lab.execution import Execution
from matrix.results.cases import Case, build_order, case_of

_ALONE = "was not compared, since no other build passed; name a reference with --compare"
# A first measure only picks the suspects, so it is given some room.
_SHARE_OF_THE_SLOWDOWN = 0.8


def compare_with_the_best(cells: Sequence[Cell], execution: Execution) -> list[Cell]:
    """Run again, beside the best build, the cells that have run and seem worse than it.

    Return all the cells, with the reference that further runs of them should have.
    """
    found = {cell.id: cell for cell in cells}
    for aspect in (TIME, MEMORY):
        suspects = []
        for row in _rows(cells, aspect, execution):
            measured = [r for r in row if r.verdict is Verdict.PASS and _has(r, aspect)]
            if not measured:
                continue
            # Of equal builds, the newest.
            measured.sort(key=lambda result: build_order(result.build), reverse=True)
            best = min(measured, key=lambda result: _amount(result, aspect))
            _warn(best, aspect, row, execution)
            for result in row:
                if result.verdict is Verdict.PASS or not found[result.id].options.comparing.judged:
                    found[result.id] = _compared_with(found[result.id], best, aspect)
            suspects += [found[r.id] for r in measured if _seems_worse(r, best, aspect)]
        if suspects:
            execution.run(suspects)
    return list(found.values())


def _rows(cells: Sequence[Cell], aspect: str, execution: Execution) -> list[list[Result]]:
    rows: dict[tuple[str, Case], list[Result]] = {}
    for cell in cells:
        comparing = cell.options.comparing
        if comparing.reference is None and aspect in measured_aspects(comparing):
            (result,) = execution.results_of([cell])
            rows.setdefault((result.env, case_of(result)), []).append(result)
    return list(rows.values())


def _has(result: Result, aspect: str) -> bool:
    run = result.telling_run
    return (run.steady_growth if aspect == MEMORY else run.mpi_seconds) is not None


def _amount(result: Result, aspect: str) -> float:
    run = result.telling_run
    return (run.steady_growth if aspect == MEMORY else run.mpi_seconds) or 0


def _seems_worse(result: Result, best: Result, aspect: str) -> bool:
    if result is best:
        return False
    if aspect == MEMORY:
        return leaks(result.telling_run.usage, best.telling_run.steady_growth or 0)
    factor = result.options.comparing.slowdown * _SHARE_OF_THE_SLOWDOWN
    return _amount(result, aspect) >= factor * _amount(best, aspect)


def _compared_with(cell: Cell, best: Result, aspect: str) -> Cell:
    comparing = replace(cell.options.comparing, reference=best.build, chosen_for=aspect)
    return replace(cell, options=replace(cell.options, comparing=comparing))


def _warn(best: Result, aspect: str, row: list[Result], execution: Execution) -> None:
    warnings = warnings_about_the_best(best.telling_run.usage) if aspect == MEMORY else []
    others = [r for r in row if r is not best and _has(r, aspect)]
    if not others:
        warnings.append(f"{aspect} {_ALONE}")
    warnings = [*best.warnings, *warnings]
    execution.folder.add(replace(best, warnings=tuple(dict.fromkeys(warnings))))
