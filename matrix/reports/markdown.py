"""Writes the grid and its failures in Markdown, for an issue or a step summary."""

from collections.abc import Iterator

from matrix.core.model.answers import BlameAnswer
from matrix.core.model.reproducer import language_of
from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import plural, with_detail
from matrix.reports import conclusion, grid
from matrix.reports.answers import Statement
from matrix.reports.markup import clipped, code, fenced, listed, table_row
from matrix.reports.outputs import differences
from matrix.reports.view import Panel, View, group_cells
from matrix.results.suites import SuiteRow, failing_on_one_mpi

# GitHub takes 65,536 characters in an issue; the rest is for the reporter's own words.
LIMIT = 60_000
_CELLS_LISTED = 8
_WIDTH = 100
_LONGEST_LINE = 2000


def render(view: View) -> str:
    groups = [_group(cells, view) for cells in reversed(group_cells(view.results))]
    notes = [
        f"**{each.label}**: {code(clipped(each.text, _LONGEST_LINE))}, in {code(each.cells)}"
        for each in reversed(view.remarks)
    ]
    summary = f"**{view.tally}**"
    if gaps := [code(clipped(line, _LONGEST_LINE)) for line in grid.gap_lines(view.gaps)]:
        summary += f"\n\n{_bullets(listed(gaps, _CELLS_LISTED, 'gap'))}"
    if changed := "\n".join(line.plain for line in differences(view.outputs, _WIDTH)).strip():
        summary += f"\n\n{fenced(clipped(changed, LIMIT // 8))}"
    if rows := failing_on_one_mpi(view.suites.values()):
        tests = listed([*map(_one_mpi_failure, rows)], grid.TESTS_NAMED, "test")
        summary += f"\n\n**{grid.ONE_MPI_ONLY}**\n\n{_bullets(tests)}"
    if conclusions := [_conclusion(each, view) for each in view.blames]:
        summary += f"\n\n{_as_many_as_fit(conclusions, LIMIT // 4, 'checked program')}"
    # Each has its own share, so that many failures do not crowd out a warning.
    said = _as_many_as_fit(groups, LIMIT // 2, "note")
    said = "\n\n".join(filter(None, [_as_many_as_fit(notes, LIMIT // 8, "remark"), said]))
    answers = [statement(each, view) for each in view.statements(view.other_answers, code)]
    said = "\n\n".join(filter(None, [_as_many_as_fit(answers, LIMIT // 10, "answer"), said]))
    shown = tables(view, LIMIT - len(summary) - len(said) - 10)
    return "\n\n".join(filter(None, [summary, shown, said])) + "\n"


def tables(view: View, limit: int) -> str:
    """Return a table for each environment. If they do not fit, drop rows with no failure."""
    key, panels = code("   ".join([grid.legend(view.results), *view.keys]).strip()), view.panels
    whole = ["\n".join(_table(panel, view, with_quiet_rows=True)) for panel in panels]
    if len(text := "\n\n".join([*whole, key]).strip()) <= limit:
        return text
    note = f"Rows in which every cell passes or is skipped are left out. {key}".strip()
    lines = [line for each in panels for line in [*_table(each, view, with_quiet_rows=False), ""]]
    return note + "\n\n" + _as_many_as_fit(lines, limit - len(note) - 2, "line", "\n").strip()


def statement(said: Statement, view: View, limit: int = LIMIT // 20) -> str:
    """Its words must have been quoted with `code`."""
    parts = [f"{code(said.subject)}: {said.headline}", _bullets(list(said.notes))]
    if said.listing:
        parts.append(fenced(view.text(said.listing, limit), language_of(said.listing) or "text"))
    return "\n\n".join(filter(None, parts))


def _table(panel: Panel, view: View, with_quiet_rows: bool) -> Iterator[str]:
    """Yield a table's lines, and then the totals of its suites."""
    across = [build.id for build in panel.builds]
    rows = [(row.label, row.marks, list(row.tests())) for row in panel.rows]
    # Many builds go down, since a page is narrow.
    if len(across) > max(len(rows), 6) and not any(tests for _, _, tests in rows):
        rows = [(name, [row[1][number] for row in rows], []) for number, name in enumerate(across)]
        across = [row.label for row in panel.rows]
    lines = []
    for label, marks, tests in rows:
        is_loud = any(mark and (mark.verdict.is_failure or not mark.is_green) for mark in marks)
        if with_quiet_rows or tests or is_loud:
            lines.append(_row(code(label), marks, view))
            lines += [_row(f"&emsp;{code(name)}", each, view) for name, each in tests]
    if lines:
        yield table_row([code(text) for text in [panel.environment, *across]])
        yield "|---" * (len(across) + 1) + "|"
        yield from lines
    for row in panel.rows:
        if row.suite and (with_quiet_rows or grid.first_rows(row.suite)):
            said = f"{code(row.label)} has {grid.suite_tally(row.suite)}."
            if left_out := grid.rows_left_out(row.suite):
                said += f" {left_out} The HTML grid has every test."
            yield from ("", said)


def _row(label: str, marks: list[grid.Mark | None], view: View) -> str:
    return table_row([label, *(_marked(mark, view) if mark else "" for mark in marks)])


def _marked(mark: grid.Mark, view: View) -> str:
    text = mark.text if mark.is_green else f"**{mark.text}**"
    return text + view.beside(mark.cell) if mark.cell else text


def _conclusion(answer: BlameAnswer, view: View) -> str:
    said = conclusion.in_markdown(
        answer, view.line_reader(view.by_id[answer.cells[0].id]), LIMIT // 12
    )
    return f"The check of {code(answer.repro)}:\n\n{said}"


def _one_mpi_failure(row: SuiteRow) -> str:
    said = code(grid.score_summary(row.failures[0]))
    return f"{code(grid.label_of(row.name))} {grid.where_it_fails(row, code)}: {said}"


def _group(cells: list[Result], view: View) -> str:
    example, is_skip = cells[0], cells[0].verdict is Verdict.SKIP
    reason = clipped(grid.reason_of(example), _LONGEST_LINE)
    names = listed([code(cell.id) for cell in cells], 1 if is_skip else _CELLS_LISTED, "cell")
    heading = f"**{grid.heading_of(example)}**"
    further = [f"Also: {code(line)}" for line in grid.further_lines(example)]
    parts = [with_detail(heading, reason and code(reason)), *further, _bullets(names)]
    if not is_skip:
        parts.append(fenced(clipped(view.rerun(example), _LONGEST_LINE), "sh"))
    return "\n\n".join(parts)


def _bullets(items: list[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _as_many_as_fit(parts: list[str], limit: int, noun: str, joint: str = "\n\n") -> str:
    room = limit - 100
    for count, part in enumerate(parts):
        room -= len(part) + len(joint)
        if room < 0:
            rest = f"Left out for length: {plural(len(parts) - count, noun)}."
            return f"{joint.join(parts[:count])}\n\n{rest}"
    return joint.join(parts)
