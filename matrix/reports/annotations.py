"""Writes GitHub's workflow commands: an annotation for each distinct unexpected outcome."""

from matrix.core.text import plural, printable, with_detail
from matrix.reports.evidence import Evidence
from matrix.reports.layout import first_and_count, heading_of
from matrix.reports.outputs import OUTPUTS_DIFFER, RowDifference
from matrix.reports.suites import LONGEST_REASON, label_of, score_rate, shortened, where_it_fails
from matrix.results.groups import CellGroup, group_cells
from matrix.results.suites import Score, SuiteRow, suites, troubled_rows

# GitHub shows no more errors than this for one step.
_MOST_ANNOTATIONS = 10
_MESSAGE_ESCAPES = {ord(each): f"%{ord(each):02X}" for each in "%\r\n"}
_TITLE_ESCAPES = {ord(each): f"%{ord(each):02X}" for each in "%\r\n:,"}


def render(evidence: Evidence) -> str:
    unexpected = [r for r in evidence.results if not r.as_expected and not r.stale]
    rows = [row for row in troubled_rows(suites(evidence.results).values()) if _surprises(row)]
    told = {(score.cell.id, row.name) for row in rows for score in _surprises(row)}
    untold = [r for r in unexpected if not r.diagnosis or (r.id, r.diagnosis.test) not in told]
    groups = group_cells(untold)
    # Tests come first, but they leave up to half of the room to the cells that failed otherwise.
    shown = rows[: _MOST_ANNOTATIONS - min(len(groups), _MOST_ANNOTATIONS // 2)]
    lines = [_of_test(row, evidence, others=0) for row in shown[:-1]]
    if shown:
        lines.append(_of_test(shown[-1], evidence, others=len(rows) - len(shown)))
    lines += [_of_cells(group, evidence) for group in groups[: _MOST_ANNOTATIONS - len(shown)]]
    lines += map(_of_outputs, evidence.outputs.differences[:_MOST_ANNOTATIONS])
    return "".join(lines)


def _of_outputs(row: RowDifference) -> str:
    members = "\n".join(f"{letter}: {names}" for letter, names in row.members.items())
    return _annotation("warning", f"{OUTPUTS_DIFFER}: {row.label}", members)


def _surprises(row: SuiteRow) -> list[Score]:
    return [score for score in row.troubles if not score.as_expected]


def _of_test(row: SuiteRow, evidence: Evidence, others: int) -> str:
    first = _surprises(row)[0]
    said = with_detail(score_rate(first), shortened(first.test.reason, LONGEST_REASON))
    lines = [said, first.cell.id, evidence.rerun(first.cell)]
    if others:
        lines.append(f"The HTML grid has {plural(others, 'more failing test')}.")
    return _error(f"{label_of(row.name)} {where_it_fails(row)}", "\n".join(lines))


def _of_cells(group: CellGroup, evidence: Evidence) -> str:
    example = group.example
    message = f"{heading_of(example)}: {example.reason}\n{evidence.rerun(example)}"
    return _error(first_and_count(group.results), message)


def _error(title: str, message: str) -> str:
    return _annotation("error", title, message)


def _annotation(level: str, title: str, message: str) -> str:
    title = printable(title).translate(_TITLE_ESCAPES)
    return f"::{level} title={title}::{printable(message).translate(_MESSAGE_ESCAPES)}\n"
