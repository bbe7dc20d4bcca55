"""Gives the page each cell's source, with a note on the lines that findings and stacks name."""

import os
import re
from collections.abc import Callable, Iterator

from matrix.core.model.reproducer import known_suffix
from matrix.core.model.result import Result
from matrix.core.protocol.reason import describe_ranks
from matrix.core.text import one_line
from matrix.reports.evidence import Evidence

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
