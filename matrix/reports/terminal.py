"""Draws the grid and its failures for a terminal of any width, with or without colour."""

import itertools
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from matrix.core.model.result import Result, only_ran_out_of_time
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import one_line, plural, printable, with_detail
from matrix.reports.facts import Remark, remarks
from matrix.reports.grid import (
    FINDINGS_SHOWN,
    LONGEST_REASON,
    ONE_MPI_ONLY,
    OUT_OF_TIME,
    ROWS_SHOWN,
    Panel,
    failures_in,
    first_and_count,
    first_rows,
    heading_of,
    label_of,
    legend,
    mark_of,
    panels,
    rows_left_out,
    score_mark,
    score_rate,
    shortened,
    suite_tally,
    suites_in,
    tally,
    verdict_of,
    where_it_fails,
)
from matrix.reports.outputs import differences
from matrix.reports.view import NO_EXTRAS, CellGroup, Extras, group_cells
from matrix.results.changes import Change, ChangeKind, ScoreChange
from matrix.results.suites import Score, Suite, SuiteRow, failing_on_one_mpi

_GAP = "  "
_CELLS_LISTED = 8
_HEADING_WIDTH = 20


@dataclass(frozen=True)
class _Column:
    """A column holds the lines of its heading, and a mark for each row."""

    heading: list[str]
    marks: list[Text]

    @property
    def width(self) -> int:
        return max(cell_len(str(text)) for text in [*self.heading, *self.marks])


def style_of(result: Result) -> str:
    if result.stale or result.verdict is Verdict.SKIP:
        return "dim"
    if result.verdict is Verdict.BROKEN:
        return "bold magenta"
    if result.verdict is Verdict.PASS:
        if not result.as_expected:
            return "bold yellow"
        return "yellow" if result.warnings else "green"
    return "red" if result.as_expected else "bold red reverse"


def score_text(score: Score | None) -> Text:
    style = "green"
    if score is None or score.cell.stale or score.verdict is Verdict.SKIP:
        style = "dim"
    elif score.verdict is Verdict.BROKEN:
        style = "bold magenta"
    elif score.verdict.is_failure:
        style = "red" if score.as_expected else "bold red"
    return Text.assemble((score_mark(score), style))


def render(
    results: list[Result],
    width: int,
    rerun: Callable[[Result], str],
    all_tests: bool = False,
    extras: Extras = NO_EXTRAS,
) -> Iterator[Text]:
    found = panels(results)
    yield from _findings(failing_on_one_mpi(suites_in(found)), width)
    for panel in found:
        yield from _panel(panel, width, all_tests, extras)
        for case in panel.cases:
            if case in panel.suites:
                yield from _suite_tally(panel.label(case), panel.suites[case], width, all_tests)
    if keys := list(filter(None, [legend(results), *extras.keys])):
        yield from (Text(key, "dim") for key in keys)
        yield Text()
    for group in group_cells(results):
        yield from _group(group, width, rerun)
        yield Text()
    for remark in remarks(results):
        yield from _remark(remark, width)
        yield Text()
    yield from differences(extras.outputs, width)
    yield Text(tally(results) + extras.outputs.summary, "bold")


def tables(results: list[Result], width: int) -> Iterator[Text]:
    """Yield the grid alone, with nothing under it."""
    for panel in panels(results):
        yield from _panel(panel, width, all_tests=False, extras=NO_EXTRAS)


def _findings(rows: list[SuiteRow], width: int) -> Iterator[Text]:
    if not rows:
        return
    yield Text(ONE_MPI_ONLY, "bold red")
    for row in rows[:FINDINGS_SHOWN]:
        first = failures_in(row)[0]
        said = with_detail(score_rate(first), shortened(first.test.reason, LONGEST_REASON))
        yield from _indented(f"{label_of(row.name)} {where_it_fails(row)}", width, 2, "bold")
        yield from _indented(said, width, 4)
        yield Text(f"    {one_line(first.cell.id)}", "dim")
    if len(rows) > FINDINGS_SHOWN:
        yield Text(f"  and {plural(len(rows) - FINDINGS_SHOWN, 'more test')}")
    yield Text()


def _suite_tally(case: str, suite: Suite, width: int, all_tests: bool) -> Iterator[Text]:
    yield from _indented(f"{case} has {suite_tally(suite)}", width, 0)
    if not all_tests and len(first_rows(suite)) < len(suite.rows):
        hint = f"{rows_left_out(suite)} `mpi-matrix report --all-tests` lists every test."
        yield from _indented(hint, width, 2, "dim")
    yield Text()


def _indented(text: str, width: int, depth: int, style: str = "") -> Iterator[Text]:
    first, later = " " * depth, " " * (depth + 2)
    for line in textwrap.wrap(one_line(text), width, initial_indent=first, subsequent_indent=later):
        yield Text(line, style)


def _rows(panel: Panel, all_tests: bool, extras: Extras) -> Iterator[tuple[str, list[Text]]]:
    """Yield each case's label and marks, and under it those of its tests."""
    for case in panel.cases:
        cells = [panel.at(case, build) for build in panel.builds]
        yield one_line(panel.label(case)), [_mark(cell, extras) for cell in cells]
        if suite := panel.suites.get(case):
            for row in suite.rows if all_tests else first_rows(suite):
                marks = [score_text(suite.score(c, row.name)) if c else _mark(c) for c in cells]
                yield f"  {label_of(row.name)}", marks


def _panel(panel: Panel, width: int, all_tests: bool, extras: Extras) -> Iterator[Text]:
    """Yield a panel's lines. Builds go across, unless going down takes fewer tables."""
    rows = list(_rows(panel, all_tests, extras))
    across = [
        _Column(build.id.split("-", 2), [marks[number] for _, marks in rows])
        for number, build in enumerate(panel.builds)
    ]
    layouts = [([label for label, _ in rows], across)]
    if len(rows) == len(panel.cases):  # a test's name is too long for a heading
        down = [_Column(_wrapped(label, _HEADING_WIDTH), marks) for label, marks in rows]
        layouts.append(([build.id for build in panel.builds], down))
    tables = min((_split(panel.environment, *layout, width) for layout in layouts), key=len)
    for table in tables:
        yield from table
        yield Text()


def _split(
    title: str, labels: list[str], columns: list[_Column], width: int
) -> list[Iterator[Text]]:
    """Share the columns among as many tables as the width calls for. None is drawn yet."""
    margin = min(max(map(cell_len, [title, *labels])), width * 3 // 5)
    groups: list[list[_Column]] = []
    room = 0
    for column in columns:
        needed = len(_GAP) + column.width
        if needed > room:
            groups.append([])
            room = width - margin
        groups[-1].append(column)
        room -= needed
    return [_table(title, labels, margin, group) for group in groups]


def _table(title: str, labels: list[str], margin: int, columns: list[_Column]) -> Iterator[Text]:
    widths = [margin, *(column.width for column in columns)]
    for line in range(max(len(column.heading) for column in columns)):
        corner = title if line == 0 else ""
        heads = [column.heading[line] if line < len(column.heading) else "" for column in columns]
        yield _row([Text(text, "bold") for text in [corner, *heads]], widths)
    for number, label in enumerate(labels):
        marks = [column.marks[number] for column in columns]
        if any(mark.plain != "." for mark in marks):
            first = "  " if label.startswith(" ") else ""
            later = f"{first}  "
            room = max(margin, len(later) + 1)
            *above, last = _wrapped(label.lstrip(), room, first, later)
            yield from map(Text, above)
            yield _row([Text(last), *marks], widths)


def _row(texts: Sequence[Text], widths: Sequence[int]) -> Text:
    row = Text()
    for text, width in zip(texts, widths, strict=True):
        row.append_text(text).append(" " * (width - text.cell_len) + _GAP)
    row.rstrip()
    return row


def _mark(result: Result | None, extras: Extras = NO_EXTRAS) -> Text:
    if result is None:
        return Text.assemble((".", "dim"))
    style = "yellow" if result.id in extras.outputs.letters else style_of(result)
    return Text.assemble((mark_of(result), style), extras.beside(result))


def _wrapped(label: str, width: int, first: str = "", later: str = "") -> list[str]:
    if len(first + label) <= width:
        return [first + label]
    return textwrap.wrap(label, width, initial_indent=first, subsequent_indent=later)


def _first_of(results: list[Result]) -> Text:
    return Text(f"  {one_line(first_and_count(results))}", "dim")


def _remark(remark: Remark, width: int) -> Iterator[Text]:
    said = one_line(f"{remark.label}: {remark.text}")
    for line in textwrap.wrap(said, width, subsequent_indent="    "):
        yield Text(line, "yellow")
    yield Text(f"  {one_line(remark.cells)}", "dim")


def _group(group: CellGroup, width: int, rerun: Callable[[Result], str]) -> Iterator[Text]:
    example, results = group.example, group.results
    said = with_detail(heading_of(example), example.reason)
    first, *rest = textwrap.wrap(one_line(said), width, subsequent_indent="    ")
    heading = Text(first)
    heading.stylize(style_of(example), 0, len(verdict_of(example.representative_run)))
    yield heading
    yield from map(Text, rest)
    if example.verdict is Verdict.SKIP:
        yield _first_of(results)
        if example.diagnosis.layout:
            yield Text(f"  $ {printable(rerun(example))}", "cyan")
        return
    if example.expected_reason and example.verdict.is_judged:
        known = one_line(f"known: {example.expected_reason}")
        for line in textwrap.wrap(known, width, initial_indent="  ", subsequent_indent="    "):
            yield Text(line)
    for result in results[:_CELLS_LISTED]:
        yield Text(f"  {one_line(result.id)}")
    if len(results) > _CELLS_LISTED:
        yield Text(f"  and {plural(len(results) - _CELLS_LISTED, 'more cell')}")
    # The command is never wrapped, so that it can be pasted.
    yield Text(f"  $ {printable(rerun(example))}", "cyan")


# MERGED: Words what differs between two results folders.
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
