"""The one view of a grid, from which every format is written."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from matrix.core.comparing.output import words_of
from matrix.core.invocation import our_command
from matrix.core.model.answers import AnyAnswer, BlameAnswer
from matrix.core.model.build import Build, natural_order
from matrix.core.model.result import Result
from matrix.core.model.signature import without_identities, without_numbers
from matrix.core.protocol.comparison import Difference
from matrix.core.protocol.diagnosis import Place, Verdict
from matrix.core.text import one_line
from matrix.platforms.environments import ENVIRONMENTS
from matrix.reports import facts, grid
from matrix.reports.answers import Statement, statements
from matrix.reports.grid import Mark
from matrix.reports.markup import clipped
from matrix.reports.outputs import KEY, Outputs
from matrix.reports.rerun import local_rerun, results_flag, shared_rerun
from matrix.results.cases import Case, build_order, case_of, grouped, in_grid_order, script_words
from matrix.results.checks import current_blames
from matrix.results.folder import ResultsFolder
from matrix.results.sources import SourceTexts
from matrix.results.status import Gap, GridStatus, doubt_about, is_green
from matrix.results.suites import Suite, SuiteRow, failing_on_one_mpi, suites

_QUOTATION = re.compile(r""": | ["']""")


@dataclass(frozen=True)
class CaseRow:
    words: list[str]  # those of the case that its row shows
    cells: list[Result | None]  # for each build of the panel
    suite: Suite | None

    @property
    def label(self) -> str:
        return " ".join(self.words)

    @property
    def marks(self) -> list[Mark | None]:
        return [Mark.of(cell) if cell else None for cell in self.cells]

    def tests(self, all_tests: bool = False) -> Iterator[tuple[str, list[Mark | None]]]:
        """Yield the label and the marks of each test's row under this one."""
        if suite := self.suite:
            for row in suite.rows if all_tests else grid.first_rows(suite):
                marks = [Mark.of(suite.score(c, row.name)) if c else None for c in self.cells]
                yield grid.label_of(row.name), marks


@dataclass(frozen=True)
class Panel:
    """The table of one environment."""

    environment: str
    builds: list[Build]
    rows: list[CaseRow]


@dataclass(frozen=True)
class Remark:
    """A warning or a note under the grid, which several cells may share."""

    label: str
    text: str  # the first cell's
    results: list[Result] = field(default_factory=list)
    texts: set[str] = field(default_factory=set)  # those of all its cells

    @property
    def cells(self) -> str:
        alike = " with one like it" if self.results[1:] and len(self.texts) > 1 else ""
        return grid.first_and_count(self.results) + alike


@dataclass(frozen=True)
class View:
    """Results, arranged for a reader. Each part is worked out once, when a format asks for it."""

    results: list[Result]
    read: Callable[[str], str]  # returns the text of a file of the folder
    rerun: Callable[[Result], str]  # returns the command that runs a cell again
    # The text of a cell's source file, by its name without folders, and the names that there are.
    source: Callable[[Result, str], str] = lambda result, name: ""
    source_names: Callable[[Result], list[str]] = lambda result: []
    show: Sequence[str] = ()  # the measures that were asked for
    stored: Sequence[AnyAnswer] = ()  # each rests on cells among the results
    is_bare: bool = False  # nothing stands beside the marks
    results_flag: Sequence[str] = ()
    gaps: Sequence[Gap] = ()

    @classmethod
    def of(cls, folder: ResultsFolder, is_stored: bool = False) -> "View":
        """Return a view of the whole folder, for a report that others may read."""
        view = cls.local(list(folder.results.values()), folder)
        rerun = partial(shared_rerun, folder=folder, is_stored=is_stored)
        return replace(view, rerun=rerun, stored=folder.answers, gaps=GridStatus.of(folder).gaps)

    @classmethod
    def local(
        cls,
        results: list[Result],
        folder: ResultsFolder,
        show: Sequence[str] = (),
        with_answers: bool = False,
    ) -> "View":
        """Return a view of some cells, whose commands work from the user's current folder."""
        texts, ids = SourceTexts(folder), {result.id for result in results}
        stored = folder.answers if with_answers else []
        own = [each for each in stored if all(cell.id in ids for cell in each.cells)]
        rerun = partial(local_rerun, folder=folder)
        shown = [result.shown for result in results]
        view = cls(shown, folder.text, rerun, texts.text, texts.names, show, own)
        return replace(view, results_flag=results_flag(folder))

    @classmethod
    def bare(cls, results: list[Result]) -> "View":
        return cls(results, str, str, is_bare=True)

    def part(self, results: Iterable[Result], gaps: Sequence[Gap]) -> "View":
        """Return the view of some of the cells, with the answers that rest on these alone."""
        own = {result.id: self.by_id[result.id] for result in results}
        stored = [each for each in self.stored if all(cell.id in own for cell in each.cells)]
        return replace(self, results=list(own.values()), stored=stored, gaps=gaps)

    def command(self, *words: str) -> str:
        """Return a command of ours that reads the same results folder."""
        return our_command(*words, *self.results_flag)

    @cached_property
    def panels(self) -> list[Panel]:
        found = grouped(self.results, lambda result: result.env)
        in_order = dict.fromkeys([*ENVIRONMENTS, *found])
        return [self._panel(name, found[name]) for name in in_order if name in found]

    @cached_property
    def suites(self) -> dict[tuple[str, Case], Suite]:
        return suites(self.results)

    @cached_property
    def one_mpi_failures(self) -> list[SuiteRow]:
        return failing_on_one_mpi(r.suite for panel in self.panels for r in panel.rows if r.suite)

    @cached_property
    def outputs(self) -> Outputs:
        return Outputs([] if self.is_bare else self.results, self.read)

    @cached_property
    def by_id(self) -> dict[str, Result]:
        return {result.id: result for result in self.results}

    @cached_property
    def blames(self) -> list[BlameAnswer]:
        return current_blames(self.stored, self.results)

    @property
    def other_answers(self) -> list[AnyAnswer]:
        return [each for each in self.stored if not isinstance(each, BlameAnswer)]

    def answers_about(self, result: Result) -> list[AnyAnswer]:
        return [each for each in self.stored if any(cell.id == result.id for cell in each.cells)]

    def statements(
        self, answers: Iterable[AnyAnswer], quote: Callable[[str], str] = one_line
    ) -> list[Statement]:
        return [each for answer in answers for each in statements(answer, self.by_id, quote)]

    @cached_property
    def measures(self) -> tuple[str, ...]:
        """What was compared is always shown."""
        return () if self.is_bare else (*self.show, *grid.compared_measures(self.results))

    @cached_property
    def remarks(self) -> list[Remark]:
        """Return each kind of remark once. Warnings come last, where a terminal keeps them."""
        found: dict[tuple[str, str], Remark] = {}
        for result in in_grid_order(r for r in self.results if any(facts.remarks_on(r))):
            for label, text in facts.remarks_on(result):
                remark = found.setdefault((label, _remark_key(text)), Remark(label, text))
                remark.texts.add(text)
                if not remark.results or remark.results[-1] is not result:
                    remark.results.append(result)
        return sorted(found.values(), key=lambda remark: remark.label)

    @property
    def tally(self) -> str:
        return (
            grid.tally(self.results, len(self.one_mpi_failures), self.gaps) + self.outputs.summary
        )

    @property
    def keys(self) -> list[str]:
        """Explain what `beside` adds."""
        measures = [key for name, key in grid.MEASURE_KEYS.items() if name in self.measures]
        return [KEY, *measures] if self.outputs.letters else measures

    def beside(self, cell: Result) -> str:
        """Return what follows a cell's mark: the letter of its output, its time and its memory."""
        parts = [self.outputs.letters.get(cell.id, ""), grid.measures_of(cell, self.measures)]
        return "".join(f" {part}" for part in parts if part)

    def line_reader(self, result: Result) -> facts.LineReader:
        def read_line(location: str) -> str:
            name, _, number = location.rpartition(":")
            lines = self.source(result, name).split("\n")
            is_there = number.isdecimal() and len(number) < 10 and 0 < int(number) <= len(lines)
            return lines[int(number) - 1] if is_there else ""

        return read_line

    def text(self, file: str | None, limit: int) -> str:
        return clipped(self.read(file), limit) if file is not None else ""

    def findings(self, result: Result, limit: int) -> str:
        return clipped(facts.as_text(result.findings, self.line_reader(result)), limit)

    def other_runs(self, result: Result, limit: int) -> dict[str, str]:
        """Return the texts of `other_run_files`, which share `limit`."""
        texts = {title: self.read(file) for title, file in facts.other_run_files(result).items()}
        return {title: clipped(text, limit // len(texts)) for title, text in texts.items() if text}

    def _panel(self, environment: str, results: list[Result]) -> Panel:
        placed = {(case_of(result), result.mpi): result for result in results}
        builds = sorted({result.mpi: result.build for result in results}.values(), key=build_order)
        # A command is long, so a script's own words show only where they tell its rows apart.
        shared: dict[str, set[str]] = {}
        for result in placed.values():
            own = set(script_words(result))
            shared[result.repro] = shared.get(result.repro, own) & own
        rows = []
        for case in sorted({c for c, _ in placed}, key=lambda c: list(map(natural_order, c))):
            words = [case[0], *(word for word in case[1:] if word not in shared[case[0]])]
            cells = [placed.get((case, build.id)) for build in builds]
            rows.append(CaseRow(words, cells, self.suites.get((environment, case))))
        return Panel(environment, builds, rows)


def group_cells(results: list[Result]) -> list[list[Result]]:
    """Group the cells that ended alike, apart from the expected passes.

    Skips come first and unexpected outcomes last, where a terminal leaves them in sight.
    """
    notable = (r for r in results if r.verdict is not Verdict.PASS or not is_green(r))
    groups = grouped(in_grid_order(notable), group_key).values()
    return sorted(groups, key=lambda g: (g[0].verdict != Verdict.SKIP, not is_green(g[0])))


def group_key(result: Result) -> Hashable:
    """Return a value that is equal for cells that one entry under the grid can describe."""
    # A skip or a fault of ours is the same event whichever reproducer met it.
    subject: Hashable = doubt_about(result)
    if result.verdict.is_judged:
        seen = frozenset((each.test, each.verdict, each.as_expected) for each in result.sightings)
        subject = (subject, result.repro, seen, result.expected_reason)
    diagnosis = result.diagnosis
    places = frozenset(_place_key(group.place) for group in diagnosis.places)
    message = without_identities(diagnosis.message)
    rest = replace(diagnosis, message=message, rank=None, place=None, places=(), difference=None)
    if diagnosis.difference:
        return result.verdict, subject, rest, _difference_key(diagnosis.difference)
    if diagnosis.test:
        rest = replace(rest, launch=0)  # a parallel suite starts its launches in any order
    return result.verdict, subject, rest, _place_key(diagnosis.place), places


def _difference_key(difference: Difference) -> Hashable:
    """Leave out the amounts of time and memory, and a line's known noise."""
    lines = (difference.expected or "", difference.actual or "")
    words = tuple(word for line in lines for word in words_of(line))
    return difference.reference, difference.subject, difference.offset, words


def _place_key(place: Place | None) -> tuple[str, str]:
    """Return the call and the line. The innermost function counts only if neither is known."""
    if place is None:
        return "", ""
    if place.mpi_call or place.location:
        return place.mpi_call, place.location
    return place.function, ""


def _remark_key(text: str) -> str:
    """Return a value that is equal for remarks that differ only in numbers and in what they quote.

    The text is compared, and no fact is read out of it.
    """
    return without_numbers(_QUOTATION.split(text, maxsplit=1)[0])
