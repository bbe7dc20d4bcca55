"""Gives a script its diagnosis, from its launches, its JUnit files and its exit status."""

import contextlib
import json
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from matrix.core.protocol.diagnosis import Cause, Diagnosis, Verdict
from matrix.core.protocol.job import ErrorPatterns, OutputChecks, Starter
from matrix.core.protocol.limits import SKIP_STATUS
from matrix.core.protocol.messages import LaunchReport, SuiteTestReport
from matrix.core.protocol.reason import reason_for
from matrix.runner.judge import messages
from matrix.runner.judge.judge import NOTHING_TESTED, check_output, shortened
from matrix.runner.judge.messages import cause_in, first_error_in
from matrix.runner.judge.script_lines import ScriptLines, lacks_its_program
from matrix.runner.launch.records import Record

Outcome = Literal["passed", "skipped", "failed", "killed", "unstarted", "broken"]


_MESON: dict[str, tuple[Outcome, str]] = {
    "TIMEOUT": ("killed", ""),
    "INTERRUPT": ("failed", "Meson interrupted it"),
    "UNEXPECTEDPASS": ("failed", "it passed, but was expected to fail"),
}


@dataclass(frozen=True)
class JunitCase:
    name: str
    outcome: Outcome
    message: str
    text: str  # all that the file holds of it, its captured output included
    seconds: float
    traceback: str = ""
    nodeid: str = ""  # pytest's name for it, if `run-tests` wrote the file


class JunitError(Exception):
    """A file is not JUnit. The message says why."""


class OtherXmlError(JunitError):
    """A file is XML of another kind, such as a program's input."""


def cases_in(file: Path) -> list[JunitCase]:
    try:
        root = ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise JunitError(f"is not well-formed XML: {error}") from error
    if root.tag not in ("testsuites", "testsuite"):
        raise OtherXmlError(f"is not JUnit: it begins with <{root.tag}>")
    if fault := root.get("fault"):  # as `run-tests` writes it
        raise JunitError(f"lacks tests, since {shortened(fault)}")
    return [_case(element) for element in root.iter("testcase")]


def with_mesons_results(cases: list[JunitCase], log: Path) -> list[JunitCase]:
    """Before 1.7, Meson's JUnit shows a test that it killed as passed. Its JSON log does not."""
    try:
        entries = [json.loads(line) for line in log.read_bytes().splitlines()]
        results = {each["name"]: each["result"] for each in entries if each["result"] in _MESON}
    except (ValueError, LookupError, TypeError) as error:
        raise JunitError(f"has a log beside it that is not Meson's: {error}") from error
    for at, case in enumerate(cases):
        # The name has the project's before it.
        parts = case.name.split(".")
        names = (".".join(parts[first:]) for first in range(len(parts)))
        if result := next(filter(None, map(results.get, names)), None):
            outcome, message = _MESON[result]
            cases[at] = replace(case, outcome=outcome, message=message)
    return cases


def _case(element: ElementTree.Element) -> JunitCase:
    name, group = element.get("name", ""), element.get("classname", "")
    if group and group != name:  # ctest gives the name twice
        name = f"{group}.{name}"
    seconds = 0.0
    with contextlib.suppress(ValueError):
        seconds = float(element.get("time", "0"))
    seconds = min(max(seconds, 0), 1e9) if math.isfinite(seconds) else 0
    outcome, message = _outcome(element)
    notes = [child.get("message", "") for child in element]
    text = "\n".join([*notes, *element.itertext()])
    told = (element.findtext("failure") or element.findtext("error") or "").strip()
    traceback = told if "\n" in told else ""
    return JunitCase(name, outcome, message, text, seconds, traceback, element.get("nodeid", ""))


def _outcome(element: ElementTree.Element) -> tuple[Outcome, str]:
    for child in element:
        if child.tag == "error" and element.get("nodeid"):  # `run-tests` could not run it
            return "broken", child.get("message", "")
        if child.tag in ("failure", "error"):
            return "failed", child.get("message") or child.text or ""
    for child in element.findall("skipped"):
        message = child.get("message") or child.text or ""
        # ctest counts a test whose program was not built as failed, but writes it as skipped.
        if element.get("status") == "notrun" and not message.startswith("SKIP_"):
            return "unstarted" if message.startswith("Unable to find") else "failed", message
        return "skipped", message
    if element.get("status") in ("fail", "failed", "timeout"):
        return "failed", ""
    if element.get("status") in ("disabled", "notrun"):
        return "skipped", "disabled"
    return "passed", ""


# Gives a script or a command its diagnosis, from its launches, its tests and its exit status.
_NAMES_A_LAUNCH = re.compile(r"mpi-matrix: launch (\d{1,9}): ")
_OUR_LINE = re.compile(rf"{_NAMES_A_LAUNCH.pattern}.*")
_NEVER_EXPECTED = (Verdict.HANG, Verdict.NOBUILD, Verdict.SKIP, Verdict.BROKEN)
_ONE_TRACEBACK, _ALL_TRACEBACKS = 8000, 400_000
_ANY_FAILURE = "Failed"  # ctest's message


@dataclass(frozen=True)
class EndedScript:
    command: Record
    launches: dict[int, Diagnosis]  # by their numbers
    tests: tuple[SuiteTestReport, ...] = ()
    junit_fault: str = ""  # why some or all of the tests could not be read
    excused: frozenset[int] = frozenset()  # launches whose failure a test may have expected
    unfinished: Diagnosis | None = None  # why some of what was asked for did not run
    tested_nothing: bool = False  # its own programs were launched, and none called MPI_Init
    ranks_complaints: frozenset[str] = frozenset()  # their `WRONG:` lines, judged with their launch
    last_compile_failed: bool = False
    lines: ScriptLines = field(default_factory=ScriptLines)

    @property
    def has_a_compile_error(self) -> bool:
        """Whether the latest compile failed, and not for want of its source."""
        error = first_error_in(self.command.output.text) if self.last_compile_failed else ""
        return bool(re.search(r":\d+:|undefined|multiple def", error))


def line_for_the_script(number: int, diagnosis: Diagnosis) -> str:
    """Its first words come back in the output that a suite keeps of a test."""
    reason = reason_for(replace(diagnosis, launch=0))
    return f"mpi-matrix: launch {number}: {diagnosis.verdict}: {reason}"


def may_be_expected(
    report: LaunchReport, starter: Starter, was_ended: bool, cases: list[JunitCase]
) -> bool:
    """Say whether a launch is a test's, and failed in a way that the test may have asked for.

    `was_ended` means that whoever started the launch ended it, and not our time limit.
    """
    launch = report.diagnosis
    if launch.verdict is Verdict.HANG:
        return was_ended and starter == "test"
    # The test saw no failure in a launch that exited 0, and one that never began tested nothing.
    if launch.kind is Cause.FORBIDDEN_OUTPUT or launch.verdict is Verdict.NOBUILD:
        return False
    if starter != "script":
        return True
    words = {os.path.basename(word) for word in report.typed.split()[1:] if len(word) > 3}
    return any(
        str(launch.launch) in _NAMES_A_LAUNCH.findall(case.text)
        or not words.isdisjoint({case.name, case.name.rpartition(".")[2]})
        for case in cases
    )


def judge_tests(
    cases: list[JunitCase], launches: dict[int, Diagnosis], patterns: ErrorPatterns
) -> tuple[SuiteTestReport, ...]:
    """Each rank may write a file of its own, so cases of one name are one test."""
    tests: dict[str, SuiteTestReport] = {}
    room = min(_ONE_TRACEBACK, _ALL_TRACEBACKS // (sum(bool(c.traceback) for c in cases) + 1))
    for case in cases:
        # A traceback ends with what matters most.
        traceback = case.traceback
        if len(traceback) > room:
            traceback = f"{traceback[: room // 4]}\n[...]\n{traceback[-room * 3 // 4 :]}"
        diagnosis = _judge_test(case, launches, patterns)
        test = SuiteTestReport(case.name, diagnosis, case.seconds, traceback)
        if case.name not in tests or _gravity(test) > _gravity(tests[case.name]):
            tests[case.name] = test
    # A suite that gives up on a launch ends our `mpiexec` before that can name it.
    unexplained = [
        test
        for test in tests.values()
        if test.diagnosis.kind in (Cause.TEST_FAILED, Cause.TIMEOUT) and not test.diagnosis.launch
    ]
    killed = [test for test in unexplained if test.diagnosis.kind is Cause.TIMEOUT]
    killed = killed or [
        test for test in unexplained if "assert" not in test.diagnosis.message.lower()
    ]
    hangs = _unclaimed(Verdict.HANG, launches.values(), tests.values())
    if len(killed) == len(hangs) == 1:
        tests[killed[0].name] = replace(killed[0], diagnosis=hangs[0])
    return tuple(tests.values())


def _unclaimed(
    verdict: Verdict, launches: Iterable[Diagnosis], tests: Iterable[SuiteTestReport]
) -> list[Diagnosis]:
    claimed = {test.diagnosis.launch for test in tests}
    return [e for e in launches if e.verdict is verdict and _decides(e) and e.launch not in claimed]


def judge_script(ended: EndedScript, patterns: ErrorPatterns, checks: OutputChecks) -> Diagnosis:
    """A failure comes first, then what we could not run, and only then the command's own word."""
    launches = [ended.launches[number] for number in sorted(ended.launches)]
    deciding = [each for each in launches if _decides(each)]
    skipped = (each for each in deciding if each.verdict is Verdict.SKIP)
    if found := next(iter([*_troubles(ended), *skipped]), None):
        if not found.missing:
            return found
        said = "" if ended.has_a_compile_error else ended.command.output.text
        return ended.lines.with_missing_program(found, _own_lines(said, patterns))
    expected = next(iter(deciding), None)
    if ended.command.status != 0 and (by_status := expected or _by_exit_status(ended, patterns)):
        return by_status
    if ended.junit_fault:
        return expected or Diagnosis(Cause.SETUP, ended.junit_fault)
    if ended.tests and all(test.diagnosis.verdict is Verdict.SKIP for test in ended.tests):
        return expected or Diagnosis(Cause.SUITE_SKIP, "every test was skipped")
    return _passed(ended, checks)


def other_troubles(ended: EndedScript, diagnosis: Diagnosis) -> tuple[Diagnosis, ...]:
    """Return one failure or fault for each verdict that the diagnosis and the tests leave out."""
    if not diagnosis.verdict.is_failure:
        return ()
    claimed = {t.diagnosis.launch for t in ended.tests if t.diagnosis.verdict.is_failure} - {0}
    found = [e for e in _troubles(ended) if not e.test and e.launch not in claimed]
    if ended.junit_fault and ended.tests:
        found.append(Diagnosis(Cause.SETUP, ended.junit_fault))
    first = {each.verdict: each for each in reversed(found)}
    return tuple(e for e in first.values() if diagnosis.test or e.verdict is not diagnosis.verdict)


def _troubles(ended: EndedScript) -> list[Diagnosis]:
    launches = [ended.launches[number] for number in sorted(ended.launches)]
    broken = next((each for each in launches if each.verdict is Verdict.BROKEN), ended.unfinished)
    tests = (replace(test.diagnosis, test=test.name) for test in ended.tests)
    unrun = next((each for each in tests if each.verdict is Verdict.BROKEN), None)
    return [*_failures(ended, launches, is_sound=not broken), *filter(None, [broken or unrun])]


def _failures(ended: EndedScript, launches: list[Diagnosis], is_sound: bool) -> list[Diagnosis]:
    """Unless the run `is_sound`, a test that names no launch may have failed through our fault."""
    if not launches:
        return []
    tests = [replace(test.diagnosis, test=test.name) for test in ended.tests]
    tests = [each for each in tests if each.verdict.is_failure]
    failed = [e for e in launches if e.verdict.is_failure and e.launch not in ended.excused]
    if not is_sound or _unclaimed(Verdict.SKIP, launches, ended.tests):
        tests = [each for each in tests if each.launch]
    found = [each for each in tests if each.launch]
    # A launch that ran the tests exits 1 when one of them fails, and the test says more.
    may_run_tests = not all(each.launch for each in tests)
    found += [each for each in failed if not may_run_tests or each.kind is not Cause.EXIT_STATUS]
    said = messages.wrong_lines(ended.command.output.text)
    own = [line for line in said if not any(map(line.startswith, ended.ranks_complaints))]
    found += [*tests, *(Diagnosis(Cause.FORBIDDEN_OUTPUT, shortened(line)) for line in own[:1])]
    return found


def _decides(launch: Diagnosis) -> bool:
    """A launch that exits 77 is one skipped test among others."""
    return launch.kind not in (Cause.PASSED, Cause.SKIP_STATUS, Cause.SUITE_SKIP)


def _by_exit_status(ended: EndedScript, patterns: ErrorPatterns) -> Diagnosis | None:
    command = ended.command
    if command.status == 0:
        return None
    lines = ended.lines.without_tolerated(_own_lines(command.output.text, patterns))
    if command.status == SKIP_STATUS:
        return Diagnosis(Cause.SKIP_STATUS, shortened(lines[-1]) if lines else "")
    failure = Diagnosis(Cause.COMMAND_FAILED, status=command.status, signal=command.signal)
    lack = ended.lines.lack(lines[-2:])
    did_not_build = lacks_its_program(lines[-2:]) or ended.has_a_compile_error
    if lack and (ended.launches or not did_not_build):
        return Diagnosis(Cause.SETUP, shortened(lack), status=command.status)
    if ended.launches and (module := messages.missing_module(lines[-40:])):
        return Diagnosis(Cause.MISSING_MODULE, module)
    if ended.launches and ended.last_compile_failed and (error := first_error_in("\n".join(lines))):
        return Diagnosis(Cause.COMPILE_ERROR, shortened(error))
    if ended.launches:
        complaint = messages.complaint(lines)
        return replace(failure, message=shortened(ended.lines.with_place(complaint, complaint)))
    said = "\n".join(lines)
    message = first_error_in(said) if ended.last_compile_failed else ""
    message = message or ended.lines.lack(lines) or messages.last_exception(lines)
    if lines and not message:
        message = ended.lines.with_place(cause_in(said), cause_in(said))
    return replace(failure, kind=Cause.FAILED_BEFORE_LAUNCH, message=shortened(message))


def _passed(ended: EndedScript, checks: OutputChecks) -> Diagnosis:
    launches = list(ended.launches.values())
    if not launches:
        return Diagnosis(Cause.NOTHING_LAUNCHED)
    if all(each.verdict is Verdict.SKIP for each in launches):
        return launches[0]
    return NOTHING_TESTED if ended.tested_nothing else check_output([ended.command], checks)


def _judge_test(
    case: JunitCase, launches: dict[int, Diagnosis], patterns: ErrorPatterns
) -> Diagnosis:
    named = [launches[int(n)] for n in _NAMES_A_LAUNCH.findall(case.text) if int(n) in launches]
    if case.outcome == "passed":
        # It may expect its launch to fail, but not that we cut the launch off or refuse it.
        ours = (each for each in named if each.verdict in _NEVER_EXPECTED and _decides(each))
        return next(ours, Diagnosis(Cause.PASSED))
    if case.outcome == "killed":
        hangs = (each for each in named if each.verdict is Verdict.HANG)
        return next(hangs, Diagnosis(Cause.TIMEOUT, timeout=round(case.seconds, 1)))
    if case.outcome == "unstarted":
        return Diagnosis(Cause.COMPILE_ERROR, shortened(case.message))
    if case.outcome == "broken":
        return Diagnosis(Cause.SETUP, shortened(case.message))
    if case.outcome == "skipped":
        return Diagnosis(Cause.SUITE_SKIP, shortened(case.message))
    # A failed assertion says more than the exit status that follows from it.
    said = shortened(messages.headline(case.message.split("\n")))
    for launch in named:
        if launch.kind is Cause.EXIT_STATUS and "assert" in said.lower():
            return Diagnosis(Cause.TEST_FAILED, said, place=launch.place, launch=launch.launch)
        if _decides(launch):
            return launch
    if case.nodeid and (missing := messages.MISSING_MODULE.search(said)):
        return Diagnosis(Cause.MISSING_MODULE, missing[1])
    if said in ("", _ANY_FAILURE):
        lines = [line for line in _own_lines(case.text, patterns) if line != _ANY_FAILURE]
        said = shortened(messages.complaint(lines))
    return Diagnosis(Cause.TEST_FAILED, said)


def _own_lines(text: str, patterns: ErrorPatterns) -> list[str]:
    return messages.own_lines(_OUR_LINE.sub("", text), patterns)


def _gravity(test: SuiteTestReport) -> int:
    """A test that one rank skips and another passes has run."""
    verdict = test.diagnosis.verdict
    if verdict is Verdict.SKIP:
        return 0
    if verdict is Verdict.PASS:
        return 1
    return 3 if test.diagnosis.launch else 2
