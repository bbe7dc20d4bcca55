"""Writes the grid as one page that works offline."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from matrix.core.comparing.output import ChangedLine, Spans
from matrix.core.model.reproducer import known_suffix
from matrix.core.model.result import Result, Run
from matrix.core.paths import TEMPLATES
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.protocol.reason import describe_ranks
from matrix.core.templating import render_template
from matrix.core.text import in_bytes, in_seconds, one_line, printable
from matrix.reports import facts, grid
from matrix.reports.answers import Statement
from matrix.reports.markup import clipped
from matrix.reports.outputs import NO_LINE
from matrix.reports.sections import PageSection, sections_of
from matrix.reports.view import View
from matrix.results.cases import case_of
from matrix.results.folder import ResultsWriter
from matrix.results.releases import histories
from matrix.results.status import Shown, is_green
from matrix.results.suites import Score, Suite

PAGE = "grid.html"
# These budgets are in characters. A cell that fails gets more of the output's than one that passes.
_ALL_OUTPUT = 8_000_000
_FAILURE_SHARE = 10
_ALL_OF_TESTS = 4_000_000  # for the failed tests' reasons, and as many for their stacks
_SHORTEST_OF_A_TEST = 300
_ONE_TEXT = 200_000
_ALL_SOURCE = 2_000_000
_ALL_DIFFERENCES = 4_000_000
_MARKUP_OF_A_LINE = 100

_MOST_FILES = 4
_RANK = re.compile(r"^--- (?:rank (\d{1,9})$)?", re.MULTILINE)
# As eu-stack and py-spy write it.
_LINE_OF_A_STACK = re.compile(r"^ {4}(?:\S+ \()?(.+?):(\d{1,9})(?::\d+|\))?$", re.MULTILINE)

_LEAST_RELEASES = 3
_MOST_CHARTS = 20
_COLUMNS: dict[str, tuple[Callable[[Run], float | None], Callable[[float], str]]] = {
    "Time after MPI_Init": (lambda run: run.mpi_seconds, in_seconds),
    "Growth of memory": (lambda run: run.memory_growth, in_bytes),
    "Peak memory": (lambda run: run.peak_memory, in_bytes),
}

_Notes = dict[str, tuple[str, str]]  # for each marked line of a source, its class and its note
_Bar = tuple[str, float]  # its text, and its length in percent of the longest in its column


@dataclass(frozen=True)
class _Earlier:
    """What the folder holds beside the cells that the page opens on."""

    view: View
    sections: list[PageSection]
    answers: list[Statement]

    @property
    def is_green(self) -> bool:
        return not self.view.gaps and all(map(is_green, self.view.results))


def write_page(folder: ResultsWriter, shown: Shown | None = None) -> None:
    folder.save()
    folder.write(PAGE, render(View.of(folder, is_stored=True), shown).encode(errors="replace"))


def render(whole: View, shown: Shown | None = None) -> str:
    """Return the page. It opens on what is `shown`, if given, and has the rest apart."""
    view = whole.part(shown.results, shown.gaps) if shown else whole
    contrasts = sum(len(row.contrasts) for row in view.outputs.differences)
    room_for_a_contrast = _ALL_DIFFERENCES // max(contrasts, 1)
    sections, earlier = sections_of(view), _earlier(whole, view)
    panels = [*view.panels, *(earlier.view.panels if earlier else ())]
    return render_template(
        TEMPLATES / "grid.html",
        view=view,
        earlier=earlier,
        environments=dict.fromkeys(panel.environment for panel in panels),
        grid=grid,
        sections=sections,
        dates=_dates,
        outputs=view.outputs,
        classes=_classes,
        printable=printable,
        answers=view.statements([*view.blames, *view.other_answers]),
        longest=_ONE_TEXT,
        no_line=NO_LINE,
        pieces=_pieces,
        lines_that_fit=lambda lines: _lines_that_fit(lines, room_for_a_contrast),
        charts=_charts(view.results),
        columns=list(_COLUMNS),
        verdicts=[each for each in Verdict if any(r.verdict is each for r in whole.results)],
        data=_ScriptData(whole).build([*sections, *(earlier.sections if earlier else ())]),
    )


def _earlier(whole: View, own: View) -> _Earlier | None:
    told = {(gap.lack, gap.name) for gap in own.gaps}
    gaps = [gap for gap in whole.gaps if (gap.lack, gap.name) not in told]
    results = [result for result in whole.results if result.id not in own.by_id]
    if not results and not gaps:
        return None
    rest, said = whole.part(results, gaps), [*own.blames, *own.other_answers]
    answers = [each for each in [*whole.blames, *whole.other_answers] if each not in said]
    return _Earlier(rest, sections_of(rest), whole.statements(answers))


def _dates(results: list[Result]) -> str:
    """Say when the cells ran. A folder may hold the results of many days."""
    times = sorted(each.finished[:16].replace("T", " ") for each in results if each.finished)
    if not times:
        return ""
    first, last = times[0], times[-1]
    return f"{last} UTC" if first[:10] == last[:10] else f"{first} to {last} UTC"


class _ScriptData:
    """What the page's script shows. Most texts repeat, so each is stored once, under a number."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._texts: dict[str, int] = {}
        self._number = functools.cache(
            lambda text: self._texts.setdefault(printable(text), len(self._texts))
        )
        self._read = functools.cache(view.text)  # tests can share a launch's stacks
        # A test's mark, its CSS classes, and the numbers of its facts and of its stacks.
        self._entries: dict[tuple[object, ...], int] = {}
        self._sources: set[str] = set()
        self._room_for_sources = _ALL_SOURCE
        troubles = [s for suite in view.suites.values() for row in suite.rows for s in row.troubles]
        self._reason_limit = _share(len(troubles))
        self._stacks_limit = _share(len({score.stacks for score in troubles}))

    def build(self, sections: list[PageSection]) -> dict[str, object]:
        results = self._view.results
        share = _ALL_OUTPUT // (sum(map(_weight, results)) + 1)
        cells = {
            printable(r.id): self._cell(r, min(share * _weight(r), _ONE_TEXT)) for r in results
        }
        # Cells with marked lines come first, in case the room for sources runs out.
        by_interest = sorted(results, key=lambda r: not (r.findings or r.representative_run.stacks))
        sources = {printable(result.id): self._source_files(result) for result in by_interest}
        # These are in the order of the page, which is how its script finds each one's place.
        rows = [row for section in sections for _, row in section.rows]
        suites = [self._suite(row.suite, row.cells) for row in rows if row.suite]
        return {
            "texts": list(self._texts),
            "cells": cells,
            "sources": sources,
            "suites": suites,
            "entries": list(self._entries),
        }

    def _numbered(self, named: dict[str, str]) -> tuple[int, ...]:
        """Return the numbers of each name and its text, in turn."""
        return tuple(self._number(each) for pair in named.items() if pair[1] for each in pair)

    def _cell(self, result: Result, limit: int) -> list[tuple[int, ...]]:
        view = self._view
        blocks = {
            "Findings": view.findings(result, limit),
            "Run it again": view.rerun(result),
            **facts.failure_texts(result, view.read, limit),
            "Launches": clipped(facts.launch_list(result), limit),
            "Output": view.text(result.representative_run.log, limit),
            **view.other_runs(result, limit),
        }
        parts = (facts.outcome_facts(result), blocks, facts.provenance_facts(result))
        return list(map(self._numbered, parts))

    def _suite(self, suite: Suite, cells: list[Result | None]) -> dict[str, object]:
        """Return a suite's rows. Each has an entry's number for each column that has a cell."""
        rows = []
        for row in suite.rows:
            numbers = [self._entry(suite.score(cell, row.name)) if cell else None for cell in cells]
            rows.append([printable(row.name), grid.label_of(row.name), numbers])
        return {
            "cells": [printable(cell.id) if cell else None for cell in cells],
            "first": len(grid.first_rows(suite)),
            "rows": rows,
        }

    def _entry(self, score: Score | None) -> int:
        mark, known, texts = grid.Mark.of(score), {}, {}
        if score and score.verdict is not Verdict.PASS:
            reason = clipped(score.test.reason, self._reason_limit)
            known = {"verdict": mark.rate, "reason": reason, **facts.launch_facts(score.launch)}
            if score.is_trouble:
                texts["Traceback"] = clipped(score.test.traceback, self._reason_limit)
                texts["Stacks"] = self._read(score.stacks, self._stacks_limit)
        entry = mark.text, _classes(mark), self._numbered(known), self._numbered(texts)
        return self._entries.setdefault(entry, len(self._entries))

    def _source_files(self, result: Result) -> list[tuple[str, int, _Notes]]:
        """Return each file's name, its text's number, and its notes. A file takes room once."""
        view = self._view
        notes: dict[str, _Notes] = {}
        for location, kind, note in _marked_lines(result, view):
            name, _, line = location.rpartition(":")
            first_kind, earlier = notes.setdefault(name, {}).get(line, (kind, ""))
            if note not in earlier.split("; "):
                notes[name][line] = first_kind, one_line(f"{earlier}; {note}" if earlier else note)
        names = [name for name in notes if view.source(result, name)]
        found = []
        for name in (names or _main_files(result, view))[:_MOST_FILES]:
            text = view.source(result, name)
            if text not in self._sources and 0 < len(text) <= self._room_for_sources:
                self._room_for_sources -= len(text)
                self._sources.add(text)
            if text in self._sources:
                found.append((one_line(name), self._number(text), notes.get(name, {})))
        return found


def _weight(result: Result) -> int:
    if result.superseded or result.earlier_failures:
        return _FAILURE_SHARE
    return 1 if result.verdict in (Verdict.PASS, Verdict.SKIP) else _FAILURE_SHARE


def _share(count: int) -> int:
    return max(_SHORTEST_OF_A_TEST, min(_ONE_TEXT, _ALL_OF_TESTS // (count + 1)))


def _classes(mark: grid.Mark) -> str:
    """Return the CSS classes by which the page colours and filters a mark."""
    if mark is grid.ABSENT:
        return mark.text
    classes = {
        mark.verdict.value: True,
        "failure": mark.verdict.is_failure,
        "unexpected": not mark.is_green,
        "slow": mark.slow,
        "warned": mark.cell and (mark.cell.warnings or mark.cell.findings),
        "stale": mark.doubt and (mark.stale or mark.as_expected),
    }
    return " ".join(name for name, applies in classes.items() if applies)


def _main_files(result: Result, view: View) -> list[str]:
    entry = os.path.basename(result.source.copy)
    if result.source.project or known_suffix(entry):
        return [entry]
    return [name for name in view.source_names(result) if known_suffix(name)]


def _marked_lines(result: Result, view: View) -> Iterator[tuple[str, str, str]]:
    """Yield the location, the class and the note of each line that a finding or a stack names."""
    for finding in result.findings:
        yield finding.location, finding.severity.value, f"{finding.severity}: {finding.kind}"
    for finding in result.findings:
        for site in finding.sites:
            if site.location != finding.location:
                yield site.location, "site", f"{finding.kind}: {site.what}"
    stacks = result.representative_run.stacks
    _, *parts = _RANK.split(view.read(stacks) if stacks else "")
    ranks_at: dict[str, list[int]] = {}
    for rank, text in zip(parts[::2], parts[1::2], strict=True):
        for file, line in _LINE_OF_A_STACK.findall(text):
            ranks = ranks_at.setdefault(f"{os.path.basename(file)}:{line}", [])
            ranks += [int(rank)] if rank else []
    for location, ranks in ranks_at.items():
        who = describe_ranks(ranks) if ranks else "a spawned process"
        yield location, "stack", f"in the stack of {who}"


def _lines_that_fit(lines: list[ChangedLine], room: int) -> list[ChangedLine]:
    for count, line in enumerate(lines):
        room -= len(line.left or "") + len(line.right or "") + _MARKUP_OF_A_LINE
        if room < 0:
            return lines[:count]
    return lines


def _pieces(text: str, spans: Spans) -> Iterator[tuple[str, bool]]:
    """Yield the line piece by piece, with whether each is a word that differs."""
    position = 0
    for start, end in spans:
        yield printable(text[position:start]), False
        yield printable(text[start:end]), True
        position = end
    yield printable(text[position:]), False


@dataclass(frozen=True)
class _Chart:
    title: str
    rows: list[tuple[Result, list[_Bar]]]  # one for each release that was measured
    is_open: bool


def _charts(results: list[Result]) -> list[_Chart]:
    """Return a chart of time and memory for each case and environment. Families share a scale."""
    by_title: dict[str, list[Result]] = {}
    for history in histories(results):
        measured = [
            cell for cell in history.cells if cell.representative_run.mpi_seconds is not None
        ]
        if len(measured) >= _LEAST_RELEASES or grid.compared_measures(measured):
            title = f"{' '.join(case_of(measured[0]))}, {measured[0].env}"
            by_title.setdefault(title, []).extend(measured)
    found = []
    for title, cells in list(by_title.items())[:_MOST_CHARTS]:
        columns = [list(_bars(cells, *column)) for column in _COLUMNS.values()]
        rows = [(cell, list(bars)) for cell, *bars in zip(cells, *columns, strict=True)]
        is_open = len(by_title) == 1 or bool(grid.compared_measures(cells))
        found.append(_Chart(title, rows, is_open))
    return found


def _bars(
    cells: list[Result], measure: Callable[[Run], float | None], word: Callable[[float], str]
) -> Iterator[_Bar]:
    values = [measure(cell.representative_run) for cell in cells]
    largest = max(value or 0 for value in values)
    for value in values:
        if value is None:
            yield "", 0
        else:
            yield word(value), round(100 * value / largest, 1) if largest > 0 else 0
