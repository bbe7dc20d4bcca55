"""Draws grids, changes and single cells for a terminal of any width, with or without colour."""

import itertools
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from matrix.core.model.answers import AnyAnswer, BlameAnswer
from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import one_line, plural, printable, with_detail
from matrix.reports import conclusion, facts, grid
from matrix.reports.grid import Mark
from matrix.reports.markup import listed, shortened
from matrix.reports.outputs import differences
from matrix.reports.rerun import local_rerun
from matrix.reports.view import Panel, View, group_cells
from matrix.results.cases import grouped, is_script
from matrix.results.changes import ChangeKind, Changes, VerdictChange
from matrix.results.folder import ResultsFolder
from matrix.results.status import Gap, Lack, doubt_about
from matrix.results.suites import Score, Suite, SuiteRow, scores_of

_GAP = "  "
_CELLS_LISTED = 8
_HEADING_WIDTH = 20


@dataclass(frozen=True)
class _Column:
    heading: list[str]  # its lines
    marks: list[Text]

    @property
    def width(self) -> int:
        return max(cell_len(str(text)) for text in [*self.heading, *self.marks])


def render(view: View, width: int, all_tests: bool = False) -> Iterator[Text]:
    yield from _one_mpi_failures(view.one_mpi_failures, width)
    for panel in view.panels:
        yield from _panel(panel, width, all_tests, view)
        for row in panel.rows:
            if row.suite:
                yield from _suite_tally(row.label, row.suite, width, all_tests, view)
    if keys := list(filter(None, [grid.legend(view.results), *view.keys])):
        yield from (Text(key, "dim") for key in keys)
        yield Text()
    for group in group_cells(view.results):
        yield from _group(group, width, view)
        yield Text()
    for remark in view.remarks:
        yield from _indented(f"{remark.label}: {remark.text}", width, 0, 4, "yellow")
        yield Text(f"  {one_line(remark.cells)}", "dim")
        yield Text()
    yield from differences(view.outputs, width)
    yield from _gaps(view.gaps, width)
    yield Text(view.tally, "bold")
    if view.blames:
        yield Text()
        yield from conclusions(view.blames, view, width)
    if said := list(statements(view.other_answers, view, with_subjects=True)):
        yield Text()
        yield from said


def _gaps(gaps: Sequence[Gap], width: int) -> Iterator[Text]:
    for line in grid.gap_lines([gap for gap in gaps if gap.lack is not Lack.ANY_RUN]):
        yield from (*_indented(line, width, 0, 4, "bold magenta"), Text())


def conclusions(answers: list[BlameAnswer], view: View, width: int) -> Iterator[Text]:
    """Say of each reproducer that ran under a checker whether it is at fault."""
    for number, (name, answer) in enumerate(conclusion.folded(answers)):
        if number:
            yield Text()
        read_line = view.line_reader(view.by_id[answer.cells[0].id])
        yield from conclusion.for_a_terminal(answer, read_line, width, view.command, name)


def statements(
    answers: Sequence[AnyAnswer], view: View, with_subjects: bool = False
) -> Iterator[Text]:
    by_subject = grouped(view.statements(answers), lambda each: each.subject)
    for number, (subject, group) in enumerate(by_subject.items()):
        if number:
            yield Text()
        if with_subjects or len(by_subject) > 1:
            yield Text(one_line(subject), "dim")
        for each in group:
            yield Text(one_line(each.headline), "bold")
            yield from (Text(f"  {one_line(note)}") for note in each.notes)
            if each.listing:
                yield Text(f"  The results folder has it as {one_line(each.listing)}")


def tables(results: list[Result], width: int) -> Iterator[Text]:
    """Yield the marks alone, with nothing beside or under them."""
    view = View.bare(results)
    for panel in view.panels:
        yield from _panel(panel, width, all_tests=False, view=view)


def style_of(mark: Mark) -> str:
    if mark.stale or mark.verdict is Verdict.SKIP:
        return "dim"
    if mark.verdict is Verdict.BROKEN:
        return "bold magenta"
    if mark.doubt and mark.as_expected:
        return "magenta"
    if mark.verdict is Verdict.PASS:
        if not mark.as_expected:
            return "bold yellow"
        return "yellow" if mark.cell and mark.cell.warnings else "green"
    if mark.as_expected:
        return "red"
    return "bold red reverse" if mark.cell else "bold red"


def render_changes(changes: Changes, all_tests: bool) -> Iterator[Text]:
    for kind in ChangeKind:
        if cells := [change for change in changes.cells if change.kind is kind]:
            yield Text(kind, "bold")
            for change in cells:
                yield from _cell_change(change)
            yield Text()
        if tests := [change for change in changes.tests if change.kind is kind]:
            yield Text(f"{kind}: tests", "bold")
            for _, in_cell in itertools.groupby(tests, lambda change: change.cell):
                yield from _test_changes(list(in_cell), all_tests)
            yield Text()
    if any(Mark.of(side).slow for change in changes.all for side in (change.old, change.new)):
        yield Text(f"~ {grid.OUT_OF_TIME}", "dim")
        yield Text()
    yield from (
        Text(f"{one_line(line)}\n", "bold magenta") for line in grid.gap_lines(changes.gaps)
    )
    if changes.tests:
        yield Text(f"tests: {', '.join(_counts([c.kind for c in changes.tests]))}", "bold")
    counts = _counts([change.kind for change in changes.cells])
    changed = len({change.cell for change in changes.all})
    if changed > len(changes.cells):
        counts.append(f"{changed - len(changes.cells)} changed in tests alone")
    counts.append(f"{changes.out_of - changed} unchanged")
    yield Text(f"{plural(changes.out_of, 'cell')}: {', '.join(counts)}", "bold")


def render_cell(result: Result, folder: ResultsFolder, all_tests: bool) -> Iterator[str]:
    """Yield, piece by piece, all that the folder holds about a cell."""
    run, top, view = result.representative_run, folder.path, View.of(folder)
    known = {
        "cell": result.id,
        **facts.outcome_facts(result),
        "source": str(top / result.source.copy),
        "project": str(top / result.source.project) if result.source.project else "",
        **facts.provenance_facts(result),
        "rerun": local_rerun(result, folder),
        "log": str(top / run.log),
        "stdin": str(top / result.input.copy) if result.input else "",
        "kept": "\n".join(str(top / name) for name in run.kept),
    }
    for name, text in known.items():
        for number, line in enumerate(printable(text).splitlines()):
            yield f"{'' if number else name:10}{line}\n"
    if result.findings:
        findings = facts.as_text(result.findings, view.line_reader(result), most=None)
        yield f"\n--- findings\n{findings}\n"
    if said := list(statements(view.answers_about(result), view)):
        yield "\n--- answers\n"
        yield from (f"{line.plain}\n" for line in said)
    yield f"\n{printable(folder.text(run.log))}"
    if is_script(result):
        yield from _script(result, folder, all_tests)
    elif run.stacks:
        yield f"\n{printable(folder.text(run.stacks))}"
    for title, file in facts.other_run_files(result, every_try=True).items():
        yield printable(f"\n--- {title} ({top / file})\n{folder.text(file)}")


def _one_mpi_failures(rows: list[SuiteRow], width: int) -> Iterator[Text]:
    if not rows:
        return
    yield Text(grid.ONE_MPI_ONLY, "bold red")
    for row in rows[: grid.TESTS_NAMED]:
        heading = f"{grid.label_of(row.name)} {grid.where_it_fails(row)}"
        yield from _indented(heading, width, 2, 4, "bold")
        yield from _indented(grid.score_summary(row.failures[0]), width, 4, 6)
        yield Text(f"    {one_line(row.failures[0].cell.id)}", "dim")
    if rest := rows[grid.TESTS_NAMED :]:
        yield Text(f"  and {plural(len(rest), 'more test')}")
    yield Text()


def _suite_tally(
    case: str, suite: Suite, width: int, all_tests: bool, view: View
) -> Iterator[Text]:
    yield from _indented(f"{case} has {grid.suite_tally(suite)}", width, 0, 2)
    if not all_tests and len(grid.first_rows(suite)) < len(suite.rows):
        yield from _indented(f"{grid.rows_left_out(suite)} To list every test:", width, 2, 4, "dim")
        yield Text(f"    {printable(view.command('report', '--all-tests'))}", "dim")
    yield Text()


def _panel(panel: Panel, width: int, all_tests: bool, view: View) -> Iterator[Text]:
    """Yield a panel's lines. Builds go across, unless going down takes fewer tables."""
    rows = []
    for row in panel.rows:
        tests = [(f"  {label}", marks) for label, marks in row.tests(all_tests)]
        for label, marks in [(one_line(row.label), row.marks), *tests]:
            rows.append((label, [_styled(mark, view) for mark in marks]))
    across = [
        _Column(build.id.split("-", 2), [texts[number] for _, texts in rows])
        for number, build in enumerate(panel.builds)
    ]
    layouts = [([label for label, _ in rows], across)]
    if len(rows) == len(panel.rows):  # a test's name is too long for a heading
        down = [_Column(_wrapped(label, _HEADING_WIDTH), texts) for label, texts in rows]
        layouts.append(([build.id for build in panel.builds], down))
    for table in min((_split(panel.environment, *layout, width) for layout in layouts), key=len):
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


def _styled(mark: Mark | None, view: View | None = None) -> Text:
    if mark is None:
        return Text.assemble((".", "dim"))
    if view is None or mark.cell is None:
        return Text.assemble((mark.text, style_of(mark)))
    style = "yellow" if mark.cell.id in view.outputs.letters else style_of(mark)
    return Text.assemble((mark.text, style), view.beside(mark.cell))


def _group(cells: list[Result], width: int, view: View) -> Iterator[Text]:
    example = cells[0]
    heading, *rest = _indented(
        with_detail(grid.heading_of(example), grid.reason_of(example)), width, 0, 4
    )
    heading.stylize(style_of(Mark.of(example)), 0, len(heading.plain.split()[0].rstrip(",:")))
    yield from (heading, *rest)
    if example.verdict is Verdict.SKIP:
        yield Text(f"  {one_line(grid.first_and_count(cells))}", "dim")
        if not example.diagnosis.layout:
            return
    else:
        for line in grid.further_lines(example):
            yield from _indented(f"also: {line}", width, 2, 4)
        if known := grid.known_of(example):
            yield from _indented(f"known: {known}", width, 2, 4)
        for name in listed([cell.id for cell in cells], _CELLS_LISTED, "cell"):
            yield Text(f"  {one_line(name)}")
    # The command is never wrapped, so that it can be pasted.
    yield Text(f"  $ {printable(view.rerun(example))}", "cyan")


def _cell_change(change: VerdictChange[Result]) -> Iterator[Text]:
    old, new = change.old, change.new
    marks = Text(" -> ").join(_styled(Mark.of(side)) for side in (old, new) if side)
    line = Text.assemble(f"  {one_line(change.cell)}  ", marks)
    if old and new and old.source.digest != new.source.digest:
        line.append("  (the source differs)")
    if new and (doubt := doubt_about(new)):
        line.append(f"  ({grid.DOUBTS[doubt]})")
    if not new and change.kind is ChangeKind.UNJUDGED:
        line.append("  (it did not run)")
    yield line
    if new:
        said = filter(None, [grid.reason_of(new), *grid.further_lines(new)])
        yield from (Text(f"      {one_line(each)}", "dim") for each in said)


def _test_changes(in_cell: list[VerdictChange[Score]], all_tests: bool) -> Iterator[Text]:
    yield Text(f"  {one_line(in_cell[0].cell)}")
    # What decides the exit status is never left out for what does not.
    ordered = sorted(in_cell, key=lambda change: not change.is_new_failure)
    shown = ordered if all_tests else ordered[: grid.ROWS_SHOWN]
    for change in shown:
        marks = Text(" -> ").join(_styled(Mark.of(side)) for side in (change.old, change.new))
        yield Text.assemble(f"    {grid.label_of(change.test)}  ", marks)
        if change.new and change.new.test.reason:
            yield Text(f"        {shortened(change.new.test.reason, grid.LONGEST_REASON)}", "dim")
    if rest := len(ordered) - len(shown):
        yield Text(f"    and {plural(rest, 'more test')}, which --all-tests lists")


def _counts(kinds: list[ChangeKind]) -> list[str]:
    counts = Counter(kinds)
    return [f"{counts[kind]} {kind}" for kind in ChangeKind if counts[kind]]


def _script(result: Result, folder: ResultsFolder, all_tests: bool) -> Iterator[str]:
    most, scores = None if all_tests else facts.MOST_LISTED, scores_of(result)
    texts = {"Launches": facts.launch_list(result, most)}
    if all_tests:
        lines = (f"{grid.score_rate(score):7} {one_line(name)}" for name, score in scores.items())
        texts["Tests"] = "\n".join(lines)
    texts |= facts.failure_texts(result, folder.text, limit=None, most=most)
    for title, text in texts.items():
        if text:
            yield printable(f"\n--- {title}\n{text.rstrip()}") + "\n"
    if not all_tests and (scores or len(result.representative_run.launches) > facts.MOST_LISTED):
        yield "\n--all-tests lists every test and every launch.\n"


def _indented(text: str, width: int, first: int, later: int, style: str = "") -> list[Text]:
    wrapper = textwrap.TextWrapper(width, " " * first, " " * later)
    return [Text(line, style) for line in wrapper.wrap(one_line(text))]


def _wrapped(label: str, width: int, first: str = "", later: str = "") -> list[str]:
    if len(first + label) <= width:
        return [first + label]
    return textwrap.wrap(label, width, initial_indent=first, subsequent_indent=later)
