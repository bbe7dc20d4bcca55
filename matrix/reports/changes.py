"""Words what differs between two results folders."""

import itertools
from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from matrix.core.text import one_line, plural
from matrix.reports.layout import OUT_OF_TIME, mark_of
from matrix.reports.suites import LONGEST_REASON, ROWS_SHOWN, label_of, shortened
from matrix.reports.terminal import score_text, style_of
from matrix.results.changes import Change, ChangeKind, ScoreChange
from matrix.results.timeouts import only_ran_out_of_time


def render_changes(
    found: list[Change], tests: list[ScoreChange], cells: int, all_tests: bool
) -> Iterator[Text]:
    """Yield the changes under a heading for each kind. `cells` counts both folders' ids."""
    counts = []
    for kind in ChangeKind:
        group = [change for change in found if change.kind is kind]
        if group:
            counts.append(f"{len(group)} {kind}")
            yield Text(kind, "bold")
            for change in group:
                yield from _lines(change)
            yield Text()
        if of_kind := [change for change in tests if change.kind is kind]:
            yield Text(f"{kind}: tests", "bold")
            for _, in_cell in itertools.groupby(of_kind, lambda change: change.cell):
                yield from _test_lines(list(in_cell), all_tests)
            yield Text()
    shown = [side for change in found for side in (change.old, change.new) if side]
    launches = [s.launch for change in tests for s in (change.old, change.new) if s and s.launch]
    runs = [side.representative_run for side in shown]
    if any(map(only_ran_out_of_time, runs)) or any(map(only_ran_out_of_time, launches)):
        yield Text(f"~ {OUT_OF_TIME}", "dim")
        yield Text()
    if kinds := Counter(change.kind for change in tests):
        said = ", ".join(f"{kinds[kind]} {kind}" for kind in ChangeKind if kinds[kind])
        yield Text(f"tests: {said}", "bold")
    only_in_tests = {change.cell for change in tests} - {side.id for side in shown}
    if only_in_tests:
        counts.append(f"{len(only_in_tests)} changed in tests alone")
    counts.append(f"{cells - len(found) - len(only_in_tests)} unchanged")
    yield Text(f"{plural(cells, 'cell')}: {', '.join(counts)}", "bold")


def _test_lines(in_cell: list[ScoreChange], all_tests: bool) -> Iterator[Text]:
    yield Text(f"  {one_line(in_cell[0].cell)}")
    # What decides the exit status is never left out for what does not.
    ordered = sorted(in_cell, key=lambda c: not (c.is_new_failure or c.is_newly_broken))
    listed = ordered if all_tests else ordered[:ROWS_SHOWN]
    for change in listed:
        marks = Text(" -> ").join(score_text(side) for side in (change.old, change.new))
        yield Text.assemble(f"    {label_of(change.name)}  ", marks)
        if change.new and change.new.test.reason:
            yield Text(f"        {shortened(change.new.test.reason, LONGEST_REASON)}", "dim")
    if rest := len(ordered) - len(listed):
        yield Text(f"    and {plural(rest, 'more test')}, which --all-tests lists")


def _lines(change: Change) -> Iterator[Text]:
    sides = [side for side in (change.old, change.new) if side]
    marks = Text(" -> ").join(Text(mark_of(side), style_of(side)) for side in sides)
    line = Text.assemble(f"  {one_line(sides[0].id)}  ", marks)
    if change.source_differs:
        line.append("  (the source differs)")
    yield line
    if change.new and change.new.reason:
        yield Text(f"      {one_line(change.new.reason)}", "dim")
