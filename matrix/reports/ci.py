"""Writes JUnit XML, in the dialect that GitLab and GitHub's usual readers share."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import one_line, plural, printable, with_detail
from matrix.reports.facts import launch_facts, other_run_facts, outcome_facts
from matrix.reports.grid import (
    ABSENT,
    LONGEST_REASON,
    first_and_count,
    heading_of,
    label_of,
    rate_of,
    score_rate,
    shortened,
    where_it_fails,
)
from matrix.reports.markup import clipped
from matrix.reports.outputs import OUTPUTS_DIFFER, RowDifference
from matrix.reports.view import CellGroup, Evidence, group_cells
from matrix.results.cases import in_grid_order
from matrix.results.suites import Score, Suite, SuiteRow, scores_of, suites, troubled_rows

# GitLab takes 30 MB a file, and escaping can make text five times as long.
_ALL_OUTPUT = 4_000_000
_ONE_OUTPUT = 32_000
_ALL_OF_TESTS = 1_000_000
_SHORTEST_OF_A_TEST = 300
_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def junit(evidence: Evidence) -> str:
    results = in_grid_order(evidence.results)
    root = Element("testsuites", name="mpi-matrix")
    by_build: dict[str, list[Result]] = {}
    for result in results:
        by_build.setdefault(result.mpi, []).append(result)
    with_output = [result for result in results if _has_output(result)]
    # Each of these has up to three texts: its log, its stacks, and those of its other runs.
    limit = min(_ONE_OUTPUT, _ALL_OUTPUT // (3 * len(with_output) + 1))
    suite_of = {cell.id: each for each in suites(results).values() for cell in each.compared}
    failed = [s for result in results for s in scores_of(result).values() if s.is_trouble]
    # Each of these has two texts: its reason and its stacks.
    share = max(_SHORTEST_OF_A_TEST, min(_ONE_OUTPUT, _ALL_OF_TESTS // (2 * len(failed) + 1)))
    for build, cells in by_build.items():
        cases: list[Element] = []
        for cell in cells:
            cases += _test_cases(cell, suite_of.get(cell.id), evidence, share)
            cases.append(_case(cell, evidence, limit))
        counts = _counts(cases, cells)
        SubElement(root, "testsuite", name=one_line(build), attrib=counts).extend(cases)
    root.attrib = _counts(list(root.iter("testcase")), results) | root.attrib
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _kind(result: Result) -> str:
    """Return the element that marks a test case, or "" for a pass.

    An expected failure is `skipped`, as in pytest: it is not a pass, and it breaks no build.
    """
    if result.stale:
        return "skipped"
    if result.verdict is Verdict.BROKEN:
        return "error"
    if not result.as_expected:
        return "failure"
    return "" if result.verdict is Verdict.PASS else "skipped"


def _has_output(result: Result) -> bool:
    if result.warnings or result.findings or result.earlier_failures or other_run_facts(result):
        return True
    return _kind(result) != "" and result.verdict is not Verdict.SKIP


def _case(result: Result, evidence: Evidence, limit: int) -> Element:
    names = {"classname": one_line(result.repro), "name": one_line(result.id)}
    case = Element("testcase", names, time=_time([result]))
    facts = outcome_facts(result) | {"rerun": evidence.rerun(result)}
    if result.provenance.preloaded:
        facts["preloaded"] = "\n".join(result.provenance.preloaded)
    if result.findings:
        facts["findings"] = f"\n{evidence.findings(result, limit)}"
    listed = _listed(facts)
    if kind := _kind(result):
        said = ": ".join(filter(None, [facts.get("stale"), rate_of(result), result.reason]))
        if result.verdict is Verdict.PASS and not result.as_expected:
            said += f", but expected {facts['expected']}"
        child = SubElement(case, kind, message=one_line(said), type=result.verdict)
        child.text = listed
    parts = []
    # A pass has no element of its own to hold its facts.
    if not kind and (_has_output(result) or result.provenance.preloaded):
        parts.append(f"{listed}\n\n")
    if _has_output(result):
        parts += [evidence.output(result, limit), evidence.stacks(result, limit)]
        others = evidence.of_other_runs(result, limit)
        parts += [f"\n--- {title}\n{text}" for title, text in others.items()]
    if parts:
        SubElement(case, "system-out").text = "".join(parts)
    return case


def _test_cases(
    result: Result, suite: Suite | None, evidence: Evidence, limit: int
) -> Iterator[Element]:
    """Yield a case for each of a cell's tests, and for each that only other builds have."""
    scores, rerun = scores_of(result), evidence.rerun(result)
    stacks = cache(lambda file: clipped(evidence.read(file), limit))  # tests can share a launch
    for name in [row.name for row in suite.rows] if suite else scores:
        score = scores.get(name)
        names = {"classname": one_line(result.id), "name": one_line(name)}
        case = Element("testcase", names, time=f"{score.test.seconds if score else 0:.3f}")
        if score is None:
            SubElement(case, "skipped", message=f"{ABSENT}: other builds have it", type=ABSENT)
        elif kind := _test_kind(score):
            said = with_detail(score_rate(score), shortened(score.test.reason, LONGEST_REASON))
            if result.stale:
                said = f"from an older source: {said}"
            child = SubElement(case, kind, message=said, type=score.verdict)
            if score.is_trouble:
                facts = {"reason": clipped(score.test.reason, limit)}
                if score.launch:
                    facts |= launch_facts(score.launch)
                child.text = _listed(facts | {"rerun": rerun})
                if score.stacks:
                    SubElement(case, "system-out").text = stacks(score.stacks)
        yield case


def _test_kind(score: Score) -> str:
    if score.cell.stale:
        return "skipped"
    if score.verdict is Verdict.BROKEN:
        return "error"
    if not score.as_expected:
        return "failure"
    return "" if score.verdict is Verdict.PASS else "skipped"


def _listed(facts: dict[str, str]) -> str:
    return printable("\n".join(f"{name}: {text}" for name, text in facts.items()))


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


# MERGED: Writes GitHub's workflow commands: an annotation for each distinct unexpected outcome.
# GitHub shows no more errors than this for one step.
_MOST_ANNOTATIONS = 10
_MESSAGE_ESCAPES = {ord(each): f"%{ord(each):02X}" for each in "%\r\n"}
_TITLE_ESCAPES = {ord(each): f"%{ord(each):02X}" for each in "%\r\n:,"}


def annotations(evidence: Evidence) -> str:
    unexpected = [r for r in evidence.results if not r.as_expected and not r.stale]
    rows = [row for row in troubled_rows(suites(evidence.results).values()) if _surprises(row)]
    told = {(score.cell.id, row.name) for row in rows for score in _surprises(row)}
    untold = [r for r in unexpected if (r.id, r.diagnosis.test) not in told]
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
