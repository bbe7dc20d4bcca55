"""Reads the tests of JUnit files, as ctest, pytest, Meson and others write them."""

import contextlib
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

Outcome = Literal["passed", "skipped", "failed", "killed", "unstarted"]


_MESON: dict[str, tuple[Outcome, str]] = {
    "TIMEOUT": ("killed", ""),
    "INTERRUPT": ("failed", "Meson interrupted it"),
    "UNEXPECTEDPASS": ("failed", "it passed, but was expected to fail"),
}


@dataclass(frozen=True)
class JunitCase:
    """A JUnit case is one test as the suite reported it."""

    name: str
    outcome: Outcome
    message: str
    text: str  # all that the file holds of it, its captured output included
    seconds: float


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
    return JunitCase(name, outcome, message, "\n".join([*notes, *element.itertext()]), seconds)


def _outcome(element: ElementTree.Element) -> tuple[Outcome, str]:
    for child in element:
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
