"""Writes the grid as one page that works offline."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from matrix.core.comparing.output import ChangedLine, Spans
from matrix.core.model.reproducer import known_suffix
from matrix.core.model.result import Result, Run, only_ran_out_of_time
from matrix.core.paths import TEMPLATES
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.protocol.reason import describe_ranks
from matrix.core.templating import render_template
from matrix.core.text import in_bytes, in_seconds, one_line, printable
from matrix.reports import grid
from matrix.reports.conclusion import headline
from matrix.reports.facts import (
    failure_texts,
    launch_facts,
    launch_list,
    outcome_facts,
    provenance_facts,
    remarks,
)
from matrix.reports.grid import (
    ABSENT,
    OUT_OF_TIME,
    compared_measures,
    first_rows,
    label_of,
    mark_of,
    measures_of,
    panels,
    score_mark,
    score_rate,
    suites_in,
    tally,
)
from matrix.reports.markup import clipped
from matrix.reports.outputs import NO_LINE
from matrix.reports.view import Evidence
from matrix.results.cases import case_of
from matrix.results.checks import check_summaries
from matrix.results.releases import histories
from matrix.results.suites import Score, Suite, failing_on_one_mpi

# The cells share a budget of characters, and one that fails gets more than one that passes.
_ALL_OUTPUT = 8_000_000
_ONE_OUTPUT = 200_000
_FAILURE_SHARE = 10
_ALL_DIFFERENCES = 4_000_000
_MARKUP_OF_A_LINE = 100


def render(evidence: Evidence) -> str:
    results = evidence.results
    share = _ALL_OUTPUT // (sum(map(_weight, results)) + 1)
    # Most cells repeat their neighbours' provenance, so each text is stored once.
    texts: dict[str, int] = {}

    @functools.cache
    def number_of(text: str) -> int:
        return texts.setdefault(printable(text), len(texts))

    def numbered(named: dict[str, str]) -> list[int]:
        """Return the positions in `texts` of each name and its text, in turn."""
        numbers = []
        for name, text in named.items():
            if text:
                numbers += [number_of(name), number_of(text)]
        return numbers

    details = {}
    for result in results:
        limit = min(share * _weight(result), _ONE_OUTPUT)
        blocks = {
            "Findings": evidence.findings(result, limit),
            "Run it again": evidence.rerun(result),
            **failure_texts(result, evidence.read, limit),
            "Launches": clipped(launch_list(result), limit),
            "Output": evidence.output(result, limit),
            **evidence.of_other_runs(result, limit),
        }
        parts = (outcome_facts(result), blocks, provenance_facts(result))
        details[printable(result.id)] = list(map(numbered, parts))
    page_sources = PageSources(evidence, number_of)
    # Cells with marks come first, in case the room for sources runs out.
    by_interest = sorted(results, key=lambda r: not (r.findings or r.representative_run.stacks))
    sources = {printable(result.id): page_sources.of(result) for result in by_interest}
    found = panels(results)
    tests = PageSuites(suites_in(found), evidence, numbered)
    # These are in the order of the page, which is how its script finds each one's place.
    tables = [
        tests.table(panel.suites[case], [panel.at(case, build) for build in panel.builds])
        for panel in found
        for case in panel.cases
        if case in panel.suites
    ]
    contrasts = sum(len(row.contrasts) for row in evidence.outputs.differences)
    room_for_a_contrast = _ALL_DIFFERENCES // max(contrasts, 1)
    return render_template(
        TEMPLATES / "grid.html",
        mark=mark_of,
        classes=_classes,
        printable=printable,
        panels=found,
        suites=grid,
        findings=failing_on_one_mpi(suites_in(found)),
        checks=check_summaries(results),
        headline=headline,
        remarks=list(reversed(remarks(results))),
        out_of_time=OUT_OF_TIME,
        tally=tally(results) + evidence.outputs.summary,
        outputs=evidence.outputs,
        no_line=NO_LINE,
        pieces=_pieces,
        lines_that_fit=lambda lines: _lines_that_fit(lines, room_for_a_contrast),
        measures_of=measures_of,
        shows_measures=bool(compared_measures(results)),
        charts=charts(results),
        verdicts=[each for each in Verdict if any(r.verdict is each for r in results)],
        data={
            "texts": list(texts),
            "cells": details,
            "sources": sources,
            "suites": tables,
            "entries": list(tests.entries),
        },
    )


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


def _classes(result: Result) -> str:
    """Return the CSS classes of a cell, by which the page colours and filters it."""
    classes = [result.verdict.value]
    if result.verdict.is_failure:
        classes.append("failure")
    if not result.as_expected:
        classes.append("unexpected")
    if only_ran_out_of_time(result.representative_run):
        classes.append("slow")
    if result.warnings or result.findings:
        classes.append("warned")
    if result.stale:
        classes.append("stale")
    return " ".join(classes)


def _weight(result: Result) -> int:
    if result.superseded or result.earlier_failures:
        return _FAILURE_SHARE
    return 1 if result.verdict in (Verdict.PASS, Verdict.SKIP) else _FAILURE_SHARE


# MERGED: Turns suites into the data from which the page's script makes a row for each test.
# The failed tests share this many characters for their reasons, and as many for their stacks.
_ALL_TEXT = 4_000_000
_ONE_TEXT = 200_000
_SHORTEST_TEXT = 300

# An entry is a test's mark, its CSS classes, and the numbers of its facts and of its stacks.
Entry = tuple[str, str, tuple[int, ...], tuple[int, ...]]


class PageSuites:
    """This collects the page's rows of tests. Most entries are alike, so each is stored once."""

    def __init__(
        self,
        found: list[Suite],
        evidence: Evidence,
        numbered: Callable[[dict[str, str]], list[int]],
    ) -> None:
        self._read, self._numbered = evidence.read, numbered
        troubles = [score for suite in found for row in suite.rows for score in row.troubles]
        self._reason_limit = _share(len(troubles))
        self._stacks_limit = _share(len({score.stacks for score in troubles}))
        self._stacks: dict[str, tuple[int, ...]] = {}  # by file, as tests can share a launch
        self.entries: dict[Entry, int] = {}

    def table(self, suite: Suite, columns: list[Result | None]) -> dict[str, object]:
        """Return a suite's rows. Each has an entry's number for each column that has a cell."""
        rows = []
        for row in suite.rows:
            numbers = [
                self._number(suite.score(cell, row.name)) if cell else None for cell in columns
            ]
            rows.append([printable(row.name), label_of(row.name), numbers])
        return {
            "cells": [printable(cell.id) if cell else None for cell in columns],
            "first": len(first_rows(suite)),
            "rows": rows,
        }

    def _number(self, score: Score | None) -> int:
        return self.entries.setdefault(self._entry(score), len(self.entries))

    def _entry(self, score: Score | None) -> Entry:
        if score is None:
            return ABSENT, ABSENT, (), ()
        facts = {}
        if score.verdict is not Verdict.PASS:
            reason = clipped(score.test.reason, self._reason_limit)
            facts = {"verdict": score_rate(score), "reason": reason}
            if score.launch:
                facts |= launch_facts(score.launch)
        numbers = tuple(self._numbered(facts))
        return score_mark(score), _score_classes(score), numbers, self._stacks_of(score)

    def _stacks_of(self, score: Score) -> tuple[int, ...]:
        if not score.stacks or not score.is_trouble:
            return ()
        if score.stacks not in self._stacks:
            text = clipped(self._read(score.stacks), self._stacks_limit)
            self._stacks[score.stacks] = tuple(self._numbered({"Stacks": text}))
        return self._stacks[score.stacks]


def _share(count: int) -> int:
    return max(_SHORTEST_TEXT, min(_ONE_TEXT, _ALL_TEXT // (count + 1)))


def _score_classes(score: Score) -> str:
    classes = [score.verdict.value]
    if score.verdict.is_failure:
        classes.append("failure")
    if not score.as_expected:
        classes.append("unexpected")
    if score.launch and only_ran_out_of_time(score.launch):
        classes.append("slow")
    if score.cell.stale:
        classes.append("stale")
    return " ".join(classes)


# MERGED: Gives the page each cell's source, with a note on the lines that findings and stacks name.
_ALL_SOURCE = 2_000_000  # characters
_MOST_FILES = 4
_RANK = re.compile(r"^--- (?:rank (\d{1,9})$)?", re.MULTILINE)
# As eu-stack and py-spy write it.
_LINE_OF_A_STACK = re.compile(r"^ {4}(?:\S+ \()?(.+?):(\d{1,9})(?::\d+|\))?$", re.MULTILINE)

# A file's name, the number of its text, and for each marked line its class and its note.
PageSource = tuple[str, int, dict[str, tuple[str, str]]]


class PageSources:
    """Page sources share one budget, in which a file counts once however many cells show it."""

    def __init__(self, evidence: Evidence, number_of: Callable[[str], int]) -> None:
        self._evidence, self._number_of = evidence, number_of
        self._numbers: dict[str, int] = {}
        self._room = _ALL_SOURCE

    def of(self, result: Result) -> list[PageSource]:
        evidence = self._evidence
        marks: dict[str, dict[str, tuple[str, str]]] = {}
        for location, kind, note in self._marks(result):
            name, _, line = location.rpartition(":")
            first_kind, earlier = marks.setdefault(name, {}).get(line, (kind, ""))
            if note not in earlier.split("; "):
                marks[name][line] = first_kind, one_line(f"{earlier}; {note}" if earlier else note)
        names = [name for name in marks if evidence.source(result, name)]
        found = []
        for name in (names or self._main_files(result))[:_MOST_FILES]:
            text = evidence.source(result, name)
            if text not in self._numbers and 0 < len(text) <= self._room:
                self._room -= len(text)
                self._numbers[text] = self._number_of(text)
            if text in self._numbers:
                found.append((one_line(name), self._numbers[text], marks.get(name, {})))
        return found

    def _main_files(self, result: Result) -> list[str]:
        entry = os.path.basename(result.source.copy)
        if result.source.project or known_suffix(entry):
            return [entry]
        return [name for name in self._evidence.source_names(result) if known_suffix(name)]

    def _marks(self, result: Result) -> Iterator[tuple[str, str, str]]:
        for finding in result.findings:
            yield finding.location, finding.severity.value, f"{finding.severity}: {finding.kind}"
        for finding in result.findings:
            for site in finding.sites:
                if site.location != finding.location:
                    yield site.location, "site", f"{finding.kind}: {site.what}"
        stacks = result.representative_run.stacks
        _, *parts = _RANK.split(self._evidence.read(stacks) if stacks else "")
        ranks_at: dict[str, list[int]] = {}
        for rank, text in zip(parts[::2], parts[1::2], strict=True):
            for file, line in _LINE_OF_A_STACK.findall(text):
                ranks = ranks_at.setdefault(f"{os.path.basename(file)}:{line}", [])
                ranks += [int(rank)] if rank else []
        for location, ranks in ranks_at.items():
            who = describe_ranks(ranks) if ranks else "a spawned process"
            yield location, "stack", f"in the stack of {who}"


# MERGED: Lays out the page's bar charts of time and memory over a family's releases.
_LEAST_RELEASES = 3
_MOST_CHARTS = 20
_COLUMNS: dict[str, tuple[Callable[[Run], float | None], Callable[[float], str]]] = {
    "Time after MPI_Init": (lambda run: run.mpi_seconds, in_seconds),
    "Growth of memory": (lambda run: run.memory_growth, in_bytes),
    "Peak memory": (lambda run: run.peak_memory, in_bytes),
}


@dataclass(frozen=True)
class Bar:
    """A bar is one measure of one release."""

    text: str
    percent: float  # of the longest in its column


@dataclass(frozen=True)
class Chart:
    """A chart has a row for each release on which one case was measured."""

    title: str
    columns: list[str]
    rows: list[tuple[Result, list[Bar]]]
    is_open: bool


def charts(results: Iterable[Result]) -> list[Chart]:
    """Return a chart for each case and environment. Its families share one scale."""
    by_title: dict[str, list[Result]] = {}
    for history in histories(results):
        measured = [
            cell for cell in history.cells if cell.representative_run.mpi_seconds is not None
        ]
        if len(measured) >= _LEAST_RELEASES or compared_measures(measured):
            title = f"{' '.join(case_of(measured[0]))}, {measured[0].env}"
            by_title.setdefault(title, []).extend(measured)
    found = []
    for title, cells in list(by_title.items())[:_MOST_CHARTS]:
        columns = [list(_bars(cells, *column)) for column in _COLUMNS.values()]
        rows = [(cell, list(bars)) for cell, *bars in zip(cells, *columns, strict=True)]
        is_open = len(by_title) == 1 or bool(compared_measures(cells))
        found.append(Chart(title, list(_COLUMNS), rows, is_open))
    return found


def _bars(
    cells: list[Result], measure: Callable[[Run], float | None], word: Callable[[float], str]
) -> Iterator[Bar]:
    values = [measure(cell.representative_run) for cell in cells]
    largest = max(value or 0 for value in values)
    for value in values:
        if value is None:
            yield Bar("", 0)
        else:
            yield Bar(word(value), round(100 * value / largest, 1) if largest > 0 else 0)
