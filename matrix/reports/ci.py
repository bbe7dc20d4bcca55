"""Writes what CI systems read: JUnit XML, and GitHub's annotations."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import one_line, plural, printable, with_detail
from matrix.reports import grid
from matrix.reports.facts import fact_lines, launch_facts, other_run_facts, outcome_facts
from matrix.reports.markup import clipped
from matrix.reports.outputs import OUTPUTS_DIFFER
from matrix.reports.view import View, group_cells
from matrix.results.cases import grouped, in_grid_order
from matrix.results.status import Gap, doubt_about, has_a_surprise, is_green
from matrix.results.suites import Score, Suite, SuiteRow, scores_of, troubled_rows

# GitLab takes 30 MB a file, and escaping can make text five times as long.
_ALL_OUTPUT = 4_000_000
_ONE_OUTPUT = 32_000
_ALL_OF_TESTS = 1_000_000
_SHORTEST_OF_A_TEST = 300
_NOT_IN_XML = re.compile("[\ufffe\uffff]")
# GitHub shows no more errors than this for one step.
_MOST_ANNOTATIONS = 10
_MESSAGE_ESCAPES = {ord(each): f"%{ord(each):02X}" for each in "%\r\n"}
_TITLE_ESCAPES = {ord(each): f"%{ord(each):02X}" for each in "%\r\n:,"}


def junit(view: View) -> str:
    """Return XML in the dialect that GitLab and GitHub's usual readers share."""
    results = in_grid_order(view.results)
    root = Element("testsuites", name="mpi-matrix")
    with_output = [result for result in results if _has_output(result)]
    # Each of these has up to three texts: its log, its stacks, and those of its other runs.
    limit = min(_ONE_OUTPUT, _ALL_OUTPUT // (3 * len(with_output) + 1))
    suite_of = {cell.id: each for each in view.suites.values() for cell in each.compared}
    failed = [s for result in results for s in scores_of(result).values() if s.is_trouble]
    # Each of these has two texts: its reason and its stacks.
    share = max(_SHORTEST_OF_A_TEST, min(_ONE_OUTPUT, _ALL_OF_TESTS // (2 * len(failed) + 1)))
    for build, cells in grouped(results, lambda result: result.mpi).items():
        cases: list[Element] = []
        for cell in cells:
            cases += _test_cases(cell, suite_of.get(cell.id), view, share)
            cases.append(_case(cell, view, limit))
        counts = _counts(cases, cells)
        SubElement(root, "testsuite", name=one_line(build), attrib=counts).extend(cases)
    if cases := list(map(_gap_case, view.gaps)):
        SubElement(root, "testsuite", name="gaps", attrib=_counts(cases, [])).extend(cases)
    root.attrib = _counts(list(root.iter("testcase")), results) | root.attrib
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def annotations(view: View) -> str:
    """Return a workflow command for each distinct unexpected outcome."""
    rows = [row for row in troubled_rows(view.suites.values()) if _surprises(row)]
    told = {(score.cell.id, row.name) for row in rows for score in _surprises(row)}
    troubled = [result for result in view.results if not is_green(result)]
    groups = group_cells([result for result in troubled if not _is_told(result, told)])
    gaps = grid.gap_lines(view.gaps)
    lines = [_annotation("error", "The grid is not whole", gaps)] if gaps else []
    room = _MOST_ANNOTATIONS - len(lines)
    # Tests come first, but they leave up to half of the room to the cells that failed otherwise.
    shown = rows[: room - min(len(groups), _MOST_ANNOTATIONS // 2)]
    for row in shown:
        first = _surprises(row)[0]
        said = [grid.score_summary(first), first.cell.id, view.rerun(first.cell)]
        if row is shown[-1] and len(rows) > len(shown):
            said.append(f"The HTML grid has {plural(len(rows) - len(shown), 'more failing test')}.")
        title = f"{grid.label_of(row.name)} {grid.where_it_fails(row)}"
        lines.append(_annotation("error", title, said))
    # What is merely stale or unfinished must not crowd out a failure.
    groups.sort(key=lambda cells: not has_a_surprise(cells[0]))
    for cells in groups[: room - len(shown)]:
        heading = with_detail(grid.heading_of(cells[0]), grid.reason_of(cells[0]))
        said = [heading, *grid.further_lines(cells[0]), view.rerun(cells[0])]
        lines.append(_annotation("error", grid.first_and_count(cells), said))
    for each in view.outputs.differences[:_MOST_ANNOTATIONS]:
        title = f"{OUTPUTS_DIFFER}: {each.label}"
        lines.append(_annotation("warning", title, fact_lines(each.members)))
    return "".join(lines)


def _is_told(result: Result, told: set[tuple[str, str]]) -> bool:
    """Return whether the annotations of its tests say all that is wrong with a cell."""
    return not doubt_about(result) and all((result.id, e.test) in told for e in result.surprises)


def _kind(subject: Result | Score) -> str:
    """Return the element that marks a test case, or "" for a pass.

    An expected failure is `skipped`, as in pytest: it is not a pass, and it breaks no build.
    """
    if has_a_surprise(subject):
        return "failure"
    if isinstance(subject, Result) and not is_green(subject):
        return "error"
    if subject.surprises and not subject.stale:
        return "error"
    return "" if subject.verdict is Verdict.PASS and not subject.stale else "skipped"


def _gap_case(gap: Gap) -> Element:
    case = Element("testcase", classname="gaps", name=one_line(gap.name or gap.lack), time="0.000")
    SubElement(case, "error", message=one_line(grid.gap_line(gap)), type="gap")
    return case


def _has_output(result: Result) -> bool:
    if result.warnings or result.findings or result.earlier_failures or other_run_facts(result):
        return True
    return _kind(result) != "" and result.verdict is not Verdict.SKIP


def _case(result: Result, view: View, limit: int) -> Element:
    names = {"classname": one_line(result.repro), "name": one_line(result.id)}
    case = Element("testcase", names, time=_time([result]))
    facts = outcome_facts(result) | {"rerun": view.rerun(result)}
    if result.provenance.preloaded:
        facts["preloaded"] = "\n".join(result.provenance.preloaded)
    if result.findings:
        facts["findings"] = f"\n{view.findings(result, limit)}"
    listed = _listed(facts)
    if kind := _kind(result):
        doubt = doubt_about(result)
        said = ": ".join(
            filter(
                None, [doubt and grid.DOUBTS[doubt], grid.rate_of(result), grid.reason_of(result)]
            )
        )
        if result.verdict is Verdict.PASS and not result.allows(Verdict.PASS):
            said += f", but expected {facts['expected']}"
        said = "; also ".join([said, *grid.further_lines(result)])
        why = doubt if doubt and kind == "error" else result.verdict
        child = SubElement(case, kind, message=one_line(said), type=why)
        child.text = listed
    parts = []
    # A pass has no element of its own to hold its facts.
    if not kind and (_has_output(result) or result.provenance.preloaded):
        parts.append(f"{listed}\n\n")
    if _has_output(result):
        run = result.representative_run
        parts += [view.text(run.log, limit), view.text(run.stacks, limit)]
        others = view.other_runs(result, limit)
        parts += [f"\n--- {title}\n{text}" for title, text in others.items()]
    if parts:
        SubElement(case, "system-out").text = "".join(parts)
    return case


def _test_cases(result: Result, suite: Suite | None, view: View, limit: int) -> Iterator[Element]:
    """Yield a case for each of a cell's tests, and for each that only other builds have."""
    scores, rerun = scores_of(result), view.rerun(result)
    stacks = cache(lambda file: view.text(file, limit))  # tests can share a launch
    for name in [row.name for row in suite.rows] if suite else scores:
        score = scores.get(name)
        names = {"classname": one_line(result.id), "name": one_line(name)}
        case = Element("testcase", names, time=f"{score.test.seconds if score else 0:.3f}")
        if score is None:
            absent = grid.ABSENT.text
            SubElement(case, "skipped", message=f"{absent}: other builds have it", type=absent)
        elif kind := _kind(score):
            said = grid.score_summary(score)
            if result.stale:
                said = f"from an older source: {said}"
            child = SubElement(case, kind, message=said, type=score.verdict)
            if score.is_trouble:
                facts = {"reason": clipped(score.test.reason, limit), **launch_facts(score.launch)}
                child.text = _listed(facts | {"rerun": rerun})
                if score.test.traceback:
                    child.text += f"\n\n{printable(clipped(score.test.traceback, limit))}"
                if score.stacks:
                    SubElement(case, "system-out").text = stacks(score.stacks)
        yield case


def _listed(facts: dict[str, str]) -> str:
    return printable("\n".join(fact_lines(facts)))


def _counts(cases: list[Element], results: list[Result]) -> dict[str, str]:
    kinds = Counter(child.tag for case in cases for child in case)
    return {
        "tests": str(len(cases)),
        "failures": str(kinds["failure"]),
        "errors": str(kinds["error"]),
        "skipped": str(kinds["skipped"]),
        "time": _time(results),
    }


def _time(results: list[Result]) -> str:
    return f"{sum(run.seconds for result in results for run in result.runs):.3f}"


def _surprises(row: SuiteRow) -> list[Score]:
    return [score for score in row.troubles if not score.as_expected]


def _annotation(level: str, title: str, lines: list[str]) -> str:
    title = printable(title).translate(_TITLE_ESCAPES)
    message = printable("\n".join(lines)).translate(_MESSAGE_ESCAPES)
    return f"::{level} title={title}::{message}\n"
