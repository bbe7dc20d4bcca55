"""Compares builds where no reference is named: their outputs, times and memory."""

import re
from collections.abc import Sequence
from dataclasses import replace

from matrix.core.comparing.noise import next_experiment
from matrix.core.comparing.usage import leaks
from matrix.core.model.answers import CompareAnswer, premises_of
from matrix.core.model.cell import Cell
from matrix.core.model.result import Result
from matrix.core.protocol.comparison import FAST_CLOCK, MEMORY, RERUN, REVERSED, TIME
from matrix.core.protocol.diagnosis import Verdict
from matrix.inputs.comparing import experiment_on
from matrix.lab.lab import Lab
from matrix.results.outputs import (
    Row,
    amount_of,
    best_first,
    most_run,
    rows,
    rows_without_a_reference,
)

# A first measure only picks the suspects, so it is given some room.
_SHARE_OF_THE_SLOWDOWN = 0.8
_LONG_RUN_SECONDS = 30  # such a cell is spared its second slow run


def compare(lab: Lab, cells: Sequence[Cell], is_a_shard: bool = False) -> list[CompareAnswer]:
    """Tell the true differences between these cells, which have run. Return each row's answer."""
    compare_with_the_best(cells, lab)
    return learn_noise(cells, lab, is_a_shard)


def compare_with_the_best(cells: Sequence[Cell], lab: Lab) -> list[Cell]:
    """Run again, beside the best build, the cells that have run and seem worse than it.

    Return all the cells, with the reference that further runs of them should have.
    """
    found = {cell.id: cell for cell in cells}
    unnamed = [cell for cell in cells if cell.options.comparing.reference is None]
    for aspect in (TIME, MEMORY):
        asking = [cell for cell in unnamed if aspect in cell.options.comparing.aspects]
        suspects = []
        for row in rows_without_a_reference(lab.results_of(asking), aspect):
            if not (measured := best_first(row, aspect)):
                continue
            best, *others = measured
            for result in row:
                if result.verdict is Verdict.PASS or not found[result.id].options.comparing.judged:
                    found[result.id] = _compared_with(found[result.id], best, aspect)
            suspects += [found[each.id] for each in others if _seems_worse(each, best, aspect)]
        if suspects:
            lab.run(suspects)
    return list(found.values())


def _seems_worse(result: Result, best: Result, aspect: str) -> bool:
    least = amount_of(best, aspect) or 0
    if aspect == MEMORY:
        return leaks(result.representative_run.usage, int(least))
    factor = result.options.comparing.slowdown * _SHARE_OF_THE_SLOWDOWN
    return (amount_of(result, aspect) or 0) >= factor * least


def _compared_with(cell: Cell, best: Result, aspect: str) -> Cell:
    comparing = replace(cell.options.comparing, reference=best.build, chosen_for=aspect)
    return replace(cell, options=replace(cell.options, comparing=comparing))


def learn_noise(cells: Sequence[Cell], lab: Lab, is_a_shard: bool = False) -> list[CompareAnswer]:
    """Make experiments until each row's outputs agree, or none is left to make."""
    by_id, read = {cell.id: cell for cell in cells}, lab.folder.text
    unsettled, answers = rows(lab.results_of(cells), read), []
    while unsettled:
        wanted = [(row, _experiments_for(row, is_a_shard)) for row in unsettled]
        answers += [_answer(row) for row, experiments in wanted if not experiments]
        runs = [experiment_on(by_id[name], e) for _, each in wanted for name, e in each.items()]
        if runs:
            lab.add_noise_runs(runs)
        stored = lab.folder.results
        unsettled = rows((stored[r.id] for row, each in wanted if each for r in row.results), read)
    if not is_a_shard:
        _store(answers, lab)
    return answers


def _experiments_for(row: Row, is_a_shard: bool) -> dict[str, str]:
    """Return the next experiment for up to two cells, by their ids.

    Two are the fewest, since what varies on one build alone may be garbage. More at once would be
    wasted on a row in which a timer makes each cell a group.
    """
    if any(result.representative_run.not_compared for result in row.results):
        return {}
    leaders = [group.leader for group in row.groups] or [most_run(row.results)]
    if is_a_shard:
        wanted = [(each, _next_in_a_shard(row, each)) for each in leaders]
    else:
        wanted = [(each, _next(each)) for each in leaders if row.differs]
    pending = [(result, experiment) for result, experiment in wanted if experiment]
    if len(pending) > 2:
        first = pending[0][0].build.family
        unlike = next((each for each in pending if each[0].build.family != first), pending[-1])
        pending = [pending[0], unlike]
    return {result.id: experiment for result, experiment in pending}


def _next(result: Result) -> str | None:
    tried = [(run.experiment or RERUN, run.verdict is Verdict.PASS) for run in result.noise_runs]
    if result.representative_run.seconds > _LONG_RUN_SECONDS:
        tried.insert(0, (REVERSED, True))
    return next_experiment(tried)


def _next_in_a_shard(row: Row, result: Result) -> str | None:
    """A shard cannot see the rest of its row, so it measures what `merge` may need to know.

    The fast clock changes most. An output that it leaves as it was needs no other experiment.
    """
    run = result.representative_run
    fast = next((each for each in result.noise_runs if each.experiment == FAST_CLOCK), None)
    if fast:
        return None if fast.product_digest == run.product_digest else _next(result)
    runs = None if run.compared_with else row.runs_of(result)
    if runs is None:
        return None
    # With no digit, there is no time, date or address in it.
    has_a_digit = any(re.search(r"\d", x) for lines in runs.first.lines.values() for x in lines)
    return FAST_CLOCK if has_a_digit or runs.first.files or row.differs else None


def _answer(row: Row) -> CompareAnswer:
    groups = [group.results for group in row.groups] or [row.results]
    contrasts = (row.groups[0].changes_to(other) for other in row.groups[1:])
    return CompareAnswer(
        repro=row.results[0].repro,
        cells=premises_of(row.results),
        groups=tuple(tuple(result.id for result in group) for group in groups),
        certain=all(change.is_certain for found in contrasts for change in found),
    )


def _store(answers: list[CompareAnswer], lab: Lab) -> None:
    """Store the rows that differ, and those that no longer do."""
    earlier = {each.repro for each in lab.folder.answers if isinstance(each, CompareAnswer)}
    for answer in answers:
        if len(answer.groups) > 1 or answer.repro in earlier:
            lab.store(answer)
