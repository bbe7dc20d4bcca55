"""Compares builds where no reference is named: their outputs, times and memory."""

from collections.abc import Sequence
from dataclasses import replace

from matrix.core.comparing.output import could_be_noise
from matrix.core.comparing.usage import leaks
from matrix.core.model.answers import CompareAnswer
from matrix.core.model.cell import Cell
from matrix.core.model.result import Result
from matrix.core.protocol.comparison import FILES, MEMORY, OUTPUT, TIME
from matrix.core.protocol.diagnosis import Verdict
from matrix.inputs.comparing import measured_aspects
from matrix.lab.comparing import RUNS_TO_LEARN_NOISE, warnings_about_the_best
from matrix.lab.lab import Lab
from matrix.results.cases import Case, build_order, case_of
from matrix.results.outputs import Row, passing_runs, rows

_ALONE = "was not compared, since no other build passed; name a reference with --compare"
# A first measure only picks the suspects, so it is given some room.
_SHARE_OF_THE_SLOWDOWN = 0.8


def compare(lab: Lab, cells: Sequence[Cell], is_a_shard: bool = False) -> CompareAnswer | None:
    """Run what it takes to tell true differences between these cells, which have run."""
    compare_with_the_best(cells, lab)
    learn_noise(cells, lab, is_a_shard)
    return None


def compare_with_the_best(cells: Sequence[Cell], lab: Lab) -> list[Cell]:
    """Run again, beside the best build, the cells that have run and seem worse than it.

    Return all the cells, with the reference that further runs of them should have.
    """
    found = {cell.id: cell for cell in cells}
    for aspect in (TIME, MEMORY):
        suspects = []
        for row in _rows(cells, aspect, lab):
            measured = [r for r in row if r.verdict is Verdict.PASS and _has(r, aspect)]
            if not measured:
                continue
            # Of equal builds, the newest.
            measured.sort(key=lambda result: build_order(result.build), reverse=True)
            best = min(measured, key=lambda result: _amount(result, aspect))
            _warn(best, aspect, row, lab)
            for result in row:
                if result.verdict is Verdict.PASS or not found[result.id].options.comparing.judged:
                    found[result.id] = _compared_with(found[result.id], best, aspect)
            suspects += [found[r.id] for r in measured if _seems_worse(r, best, aspect)]
        if suspects:
            lab.run(suspects)
    return list(found.values())


def _rows(cells: Sequence[Cell], aspect: str, lab: Lab) -> list[list[Result]]:
    rows: dict[tuple[str, Case], list[Result]] = {}
    for cell in cells:
        comparing = cell.options.comparing
        if comparing.reference is None and aspect in measured_aspects(comparing):
            (result,) = lab.results_of([cell])
            rows.setdefault((result.env, case_of(result)), []).append(result)
    return list(rows.values())


def _has(result: Result, aspect: str) -> bool:
    run = result.representative_run
    return (run.steady_growth if aspect == MEMORY else run.mpi_seconds) is not None


def _amount(result: Result, aspect: str) -> float:
    run = result.representative_run
    return (run.steady_growth if aspect == MEMORY else run.mpi_seconds) or 0


def _seems_worse(result: Result, best: Result, aspect: str) -> bool:
    if result is best:
        return False
    if aspect == MEMORY:
        return leaks(result.representative_run.usage, best.representative_run.steady_growth or 0)
    factor = result.options.comparing.slowdown * _SHARE_OF_THE_SLOWDOWN
    return _amount(result, aspect) >= factor * _amount(best, aspect)


def _compared_with(cell: Cell, best: Result, aspect: str) -> Cell:
    comparing = replace(cell.options.comparing, reference=best.build, chosen_for=aspect)
    return replace(cell, options=replace(cell.options, comparing=comparing))


def _warn(best: Result, aspect: str, row: list[Result], lab: Lab) -> None:
    warnings = warnings_about_the_best(best.representative_run.usage) if aspect == MEMORY else []
    others = [r for r in row if r is not best and _has(r, aspect)]
    if not others:
        warnings.append(f"{aspect} {_ALONE}")
    warnings = [*best.warnings, *warnings]
    lab.folder.add(replace(best, warnings=tuple(dict.fromkeys(warnings))))


_LONG_RUN_SECONDS = 30  # such a cell runs again only once


def learn_noise(cells: Sequence[Cell], lab: Lab, is_a_shard: bool = False) -> None:
    """A shard cannot see the rest of its rows, so it repeats what looks as if it could vary."""
    folder, by_id = lab.folder, {cell.id: cell for cell in cells}
    row_of: dict[str, Row] = {}
    for row in rows(lab.results_of(cells), folder.text):
        chosen = row.repeated if row.knows_its_noise else _quickest(row)
        if _may_run_again(chosen) and (row.differs or (is_a_shard and _could_vary(row, chosen))):
            row_of[chosen.id] = row

    def wants_more(result: Result) -> bool:
        others = [folder.results[each.id] for each in row_of[result.id].results]
        has_varied = len({run.product_digest for run in passing_runs(result)}) > 1
        is_unsettled = (is_a_shard and has_varied) or Row(others, folder.text).differs
        return is_unsettled and _may_run_again(result)

    if row_of:
        lab.add_noise_runs([_only_observed(by_id[name]) for name in row_of], wants_more)


def _quickest(row: Row) -> Result:
    """Return a cell of the largest group, since one that stands alone may vary through a bug."""
    usual = row.groups[0].results if row.groups else row.results
    return min(
        usual, key=lambda result: (result.env != usual[0].env, result.representative_run.seconds)
    )


def _may_run_again(result: Result) -> bool:
    if any(run.verdict is not Verdict.PASS for run in result.noise_runs):
        return False
    most = 2 if result.representative_run.seconds > _LONG_RUN_SECONDS else RUNS_TO_LEARN_NOISE
    return len(passing_runs(result)) < most


def _could_vary(row: Row, result: Result) -> bool:
    product = row.product_of(result.representative_run)
    if product is None or row.knows_its_noise or result.representative_run.compared_with:
        return False
    return any(could_be_noise(line) for lines in product.lines.values() for line in lines)


def _only_observed(cell: Cell) -> Cell:
    comparing = cell.options.comparing
    aspects = tuple(aspect for aspect in comparing.aspects if aspect in (OUTPUT, FILES))
    plain = replace(comparing, reference=None, aspects=aspects)
    return replace(cell, options=replace(cell.options, comparing=plain, keep=()))
