"""Runs one cell of a row again where outputs differ, so that noise can be told from a result."""

from collections.abc import Sequence
from dataclasses import replace

from matrix.core.comparing.words import could_be_noise
from matrix.core.model.cell import Cell
from matrix.core.model.result import Result
from matrix.core.protocol.comparison import FILES, OUTPUT
from matrix.core.protocol.verdict import Verdict
from matrix.lab.comparing_worker import RUNS_TO_LEARN_NOISE
from matrix.lab.execution import Execution
from matrix.lab.record import add_noise_run
from matrix.lab.worker import Outcome
from matrix.results.outputs import Row, passing_runs, rows

_LONG_RUN_SECONDS = 30  # such a cell runs again only once


def learn_noise(cells: Sequence[Cell], execution: Execution, is_a_shard: bool = False) -> None:
    """A shard cannot see the rest of its rows, so it repeats what looks as if it could vary."""
    folder, by_id = execution.folder, {cell.id: cell for cell in cells}
    row_of: dict[str, Row] = {}
    for row in rows(execution.results_of(cells), folder.text):
        chosen = row.repeated if row.knows_its_noise else _quickest(row)
        if _may_run_again(chosen) and (row.differs or (is_a_shard and _could_vary(row, chosen))):
            row_of[chosen.id] = row

    def record(outcome: Outcome) -> bool:
        result = add_noise_run(folder.results[outcome.cell.id], outcome, folder)
        others = [folder.results[each.id] for each in row_of[result.id].results]
        has_varied = len({run.product_digest for run in passing_runs(result)}) > 1
        wants_more = (is_a_shard and has_varied) or Row(others, folder.text).differs
        return wants_more and _may_run_again(result)

    if row_of:
        execution.run_aside([_only_observed(by_id[name]) for name in row_of], record)


def _quickest(row: Row) -> Result:
    """Return a cell of the largest group, since one that stands alone may vary through a bug."""
    usual = row.groups[0].results if row.groups else row.results
    return min(usual, key=lambda result: (result.env != usual[0].env, result.telling_run.seconds))


def _may_run_again(result: Result) -> bool:
    if any(run.verdict is not Verdict.PASS for run in result.noise_runs):
        return False
    most = 2 if result.telling_run.seconds > _LONG_RUN_SECONDS else RUNS_TO_LEARN_NOISE
    return len(passing_runs(result)) < most


def _could_vary(row: Row, result: Result) -> bool:
    product = row.product_of(result.telling_run)
    if product is None or row.knows_its_noise or result.telling_run.compared_with:
        return False
    return any(could_be_noise(line) for lines in product.lines.values() for line in lines)


def _only_observed(cell: Cell) -> Cell:
    comparing = cell.options.comparing
    aspects = tuple(aspect for aspect in comparing.aspects if aspect in (OUTPUT, FILES))
    plain = replace(comparing, reference=None, aspects=aspects)
    return replace(cell, options=replace(cell.options, comparing=plain, keep=()))
