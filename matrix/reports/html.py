"""Writes the grid as one page that works offline."""

import functools
from collections.abc import Iterator

from matrix.core.comparing.output import ChangedLine, Spans
from matrix.core.model.result import Result
from matrix.core.paths import TEMPLATES
from matrix.core.protocol.verdict import Verdict
from matrix.core.templating import render_template
from matrix.core.text import printable
from matrix.reports import suites
from matrix.reports.charts import charts
from matrix.reports.conclusion import headline
from matrix.reports.evidence import Evidence, clipped
from matrix.reports.facts import outcome_facts, provenance_facts
from matrix.reports.launches import failure_texts, launch_list
from matrix.reports.layout import OUT_OF_TIME, mark_of, panels, suites_in, tally
from matrix.reports.measures import compared_measures, measures_of
from matrix.reports.outputs import NO_LINE
from matrix.reports.page_sources import PageSources
from matrix.reports.page_suites import PageSuites
from matrix.reports.remarks import remarks
from matrix.results.checks import check_summaries
from matrix.results.suites import failing_on_one_mpi
from matrix.results.timeouts import only_ran_out_of_time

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
        suites=suites,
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
