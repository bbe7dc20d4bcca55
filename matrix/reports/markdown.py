"""Writes the grid and its failures in Markdown, for an issue or a step summary."""

from collections.abc import Iterator, Sequence

from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import plural, with_detail
from matrix.reports import conclusion
from matrix.reports.facts import remarks
from matrix.reports.grid import (
    FINDINGS_SHOWN,
    LONGEST_REASON,
    ONE_MPI_ONLY,
    Panel,
    failures_in,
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
    tally,
    where_it_fails,
)
from matrix.reports.markup import clipped, code, fenced, table_row
from matrix.reports.outputs import differences
from matrix.reports.view import NO_EXTRAS, CellGroup, Evidence, Extras, group_cells
from matrix.results.checks import CheckSummary, check_summaries
from matrix.results.suites import Score, Suite, SuiteRow, failing_on_one_mpi, suites

# GitHub takes 65,536 characters in an issue; the rest is for the reporter's own words.
LIMIT = 60_000
_CELLS_LISTED = 8
_WIDTH = 100
_LONGEST_LINE = 2000


def render(evidence: Evidence, measures: Sequence[str] = ()) -> str:
    results = evidence.results
    extras = Extras.of(results, evidence.outputs, measures)
    groups = [_group(group, evidence) for group in reversed(group_cells(results))]
    notes = [
        f"**{each.label}**: {code(clipped(each.text, _LONGEST_LINE))}, in {code(each.cells)}"
        for each in reversed(remarks(results))
    ]
    summary = f"**{tally(results)}{extras.outputs.summary}**"
    if changed := "\n".join(line.plain for line in differences(extras.outputs, _WIDTH)).strip():
        summary += f"\n\n{fenced(clipped(changed, LIMIT // 8))}"
    if singled_out := failing_on_one_mpi(suites(results).values()):
        summary += f"\n\n{_findings(singled_out)}"
    conclusions = [_conclusion(each, evidence) for each in check_summaries(results)]
    if conclusions:
        summary += f"\n\n{_as_many_as_fit(conclusions, LIMIT // 4, 'checked program')}"
    # Each has its own share, so that many failures do not crowd out a warning.
    said = _as_many_as_fit(groups, LIMIT // 2, "note")
    said = "\n\n".join(filter(None, [_as_many_as_fit(notes, LIMIT // 8, "remark"), said]))
    tables = grid(results, LIMIT - len(summary) - len(said) - 10, extras)
    return "\n\n".join(filter(None, [summary, tables, said])) + "\n"


def grid(results: list[Result], limit: int, extras: Extras = NO_EXTRAS) -> str:
    """Return a table for each environment. If they do not fit, drop rows with no failure."""
    key, found = code("   ".join([legend(results), *extras.keys]).strip()), panels(results)
    tables = ["\n".join(_table(panel, extras, with_quiet_rows=True)) for panel in found]
    whole = "\n\n".join([*tables, key]).strip()
    if len(whole) <= limit:
        return whole
    note = f"Rows in which every cell passes or is skipped are left out. {key}".strip()
    lines = [
        line for panel in found for line in [*_table(panel, extras, with_quiet_rows=False), ""]
    ]
    return note + "\n\n" + _as_many_as_fit(lines, limit - len(note) - 2, "line", "\n").strip()


def _table(panel: Panel, extras: Extras, with_quiet_rows: bool) -> Iterator[str]:
    """Yield a table's lines, and then the totals of its suites."""
    if any(map(first_rows, panel.suites.values())):
        yield from _table_with_tests(panel, extras, with_quiet_rows)
    else:
        yield from _table_of_cells(panel, extras, with_quiet_rows)
    for case in panel.cases:
        suite = panel.suites.get(case)
        if suite and (with_quiet_rows or first_rows(suite)):
            yield ""
            yield _suite_tally(panel.label(case), suite)


def _conclusion(summary: CheckSummary, evidence: Evidence) -> str:
    first = summary.results[0]
    said = conclusion.in_markdown(summary, evidence.line_reader(first), LIMIT // 12)
    return f"The check of {code(first.repro)}:\n\n{said}"


def _findings(rows: list[SuiteRow]) -> str:
    lines = [f"**{ONE_MPI_ONLY}**", ""]
    for row in rows[:FINDINGS_SHOWN]:
        first = failures_in(row)[0]
        said = with_detail(score_rate(first), shortened(first.test.reason, LONGEST_REASON))
        lines.append(f"- {code(label_of(row.name))} {where_it_fails(row, code)}: {code(said)}")
    if len(rows) > FINDINGS_SHOWN:
        lines.append(f"- and {plural(len(rows) - FINDINGS_SHOWN, 'more test')}")
    return "\n".join(lines)


def _suite_tally(case: str, suite: Suite) -> str:
    said = f"{code(case)} has {suite_tally(suite)}."
    if left_out := rows_left_out(suite):
        said += f" {left_out} The HTML grid has every test."
    return said


def _table_with_tests(panel: Panel, extras: Extras, with_quiet_rows: bool) -> Iterator[str]:
    yield from _head(panel.environment, [build.id for build in panel.builds])
    for case in panel.cases:
        cells, suite = [panel.at(case, build) for build in panel.builds], panel.suites.get(case)
        rows = first_rows(suite) if suite else []
        if with_quiet_rows or rows or any(cell and not _is_quiet(cell) for cell in cells):
            yield table_row([code(panel.label(case)), *(_mark(c, extras) for c in cells)])
        if suite:
            for row in rows:
                marks = [_score_mark(suite.score(c, row.name)) if c else "" for c in cells]
                yield table_row([f"&emsp;{code(label_of(row.name))}", *marks])


def _head(corner: str, across: list[str]) -> Iterator[str]:
    yield table_row([code(text) for text in [corner, *across]])
    yield "|---" * (len(across) + 1) + "|"


def _score_mark(score: Score | None) -> str:
    if score is None or score.as_expected:
        return score_mark(score)
    return f"**{score_mark(score)}**"


def _table_of_cells(panel: Panel, extras: Extras, with_quiet_rows: bool) -> Iterator[str]:
    """Yield a table's lines. Many builds go down and not across, since a page is narrow."""
    cases, builds = [panel.label(case) for case in panel.cases], [b.id for b in panel.builds]
    rows = [[panel.at(case, build) for build in panel.builds] for case in panel.cases]
    across, down = builds, cases
    if len(builds) > max(len(cases), 6):
        across, down, rows = cases, builds, [list(column) for column in zip(*rows, strict=True)]
    shown = [
        table_row([code(label), *(_mark(cell, extras) for cell in row)])
        for label, row in zip(down, rows, strict=True)
        if with_quiet_rows or any(cell and not _is_quiet(cell) for cell in row)
    ]
    if shown:
        yield from _head(panel.environment, across)
        yield from shown


def _is_quiet(result: Result) -> bool:
    return result.as_expected and not result.verdict.is_failure


def _mark(result: Result | None, extras: Extras) -> str:
    if result is None:
        return ""
    mark = mark_of(result) if result.as_expected else f"**{mark_of(result)}**"
    return mark + extras.beside(result)


def _group(group: CellGroup, evidence: Evidence) -> str:
    example, results = group.example, group.results
    reason = code(clipped(example.reason, _LONGEST_LINE))
    lines = [with_detail(f"**{heading_of(example)}**", reason), ""]
    listed = 1 if example.verdict is Verdict.SKIP else _CELLS_LISTED
    lines += [f"- {code(result.id)}" for result in results[:listed]]
    if len(results) > listed:
        lines += [f"- and {plural(len(results) - listed, 'more cell')}"]
    if example.verdict is not Verdict.SKIP:
        lines += ["", fenced(clipped(evidence.rerun(example), _LONGEST_LINE), "sh")]
    return "\n".join(lines)


def _as_many_as_fit(parts: list[str], limit: int, noun: str, joint: str = "\n\n") -> str:
    room = limit - 100
    for count, part in enumerate(parts):
        room -= len(part) + len(joint)
        if room < 0:
            rest = f"Left out for length: {plural(len(parts) - count, noun)}."
            return f"{joint.join(parts[:count])}\n\n{rest}"
    return joint.join(parts)
