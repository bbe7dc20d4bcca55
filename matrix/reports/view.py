"""Gives a report what it needs from a results folder."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from matrix.core.model.result import Result, Run
from matrix.core.protocol.diagnosis import Verdict
from matrix.reports.facts import LineReader, as_text
from matrix.reports.grid import compared_measures, key_to, measures_of
from matrix.reports.markup import clipped
from matrix.reports.outputs import KEY, Outputs, no_outputs
from matrix.results.cases import in_grid_order
from matrix.results.signature import group_key


@dataclass(frozen=True)
class Evidence:
    """Evidence is a folder's results, with the means to read their files and to rerun them."""

    results: list[Result]
    read: Callable[[str], str]  # returns the text of a file of the folder
    rerun: Callable[[Result], str]  # returns the command that runs a cell again
    # The text of a cell's source file, by its name without folders, and the names that there are.
    source: Callable[[Result, str], str] = lambda result, name: ""
    source_names: Callable[[Result], list[str]] = lambda result: []

    def line_reader(self, result: Result) -> LineReader:
        def read_line(location: str) -> str:
            name, _, number = location.rpartition(":")
            lines = self.source(result, name).split("\n")
            is_there = number.isdecimal() and len(number) < 10 and 0 < int(number) <= len(lines)
            return lines[int(number) - 1] if is_there else ""

        return read_line

    def findings(self, result: Result, limit: int) -> str:
        return clipped(as_text(result.findings, self.line_reader(result)), limit)

    @cached_property
    def outputs(self) -> Outputs:
        return Outputs(self.results, self.read)

    def output(self, result: Result, limit: int) -> str:
        return clipped(self.read(result.representative_run.log), limit)

    def stacks(self, result: Result, limit: int) -> str:
        name = result.representative_run.stacks
        return clipped(self.read(name), limit) if name else ""

    def of_other_runs(self, result: Result, limit: int) -> dict[str, str]:
        """Return, by their titles, the logs and stacks of the runs that do not count.

        They share `limit`. Of many replaced runs, the first stands for all.
        """
        files: dict[str, str] = {}
        if result.superseded:
            files |= titled_files(result.superseded[0], "the first try, beside other cells")
        if result.failed_attempt:
            files |= titled_files(result.failed_attempt, "the later try")
        files |= files_of_earlier_failures(result)
        texts = {title: self.read(file) for title, file in files.items()}
        return {title: clipped(text, limit // len(texts)) for title, text in texts.items() if text}


def titled_files(run: Run, name: str) -> dict[str, str]:
    """Return the files of a run's output and stacks, by titles that end in the run's name."""
    files = {f"Output of {name}": run.log}
    if run.stacks:
        files[f"Stacks of {name}"] = run.stacks
    return files


def files_of_earlier_failures(result: Result) -> dict[str, str]:
    files: dict[str, str] = {}
    for failure in result.earlier_failures:
        files |= titled_files(failure.run, f"the earlier {failure.run.verdict}")
    return files


# MERGED: What a grid shows beside each verdict: the letter of its output, its time and its memory.
@dataclass(frozen=True)
class Extras:
    """Extras are the additions to one grid. By default there are none."""

    outputs: Outputs = field(default_factory=no_outputs)
    measures: tuple[str, ...] = ()

    @classmethod
    def of(cls, results: list[Result], outputs: Outputs, measures: Sequence[str] = ()) -> "Extras":
        """What was compared is always shown."""
        return cls(outputs, (*measures, *compared_measures(results)))

    def beside(self, result: Result) -> str:
        """Return the text that follows the cell's mark, with a space before it."""
        parts = [self.outputs.letters.get(result.id, ""), measures_of(result, self.measures)]
        return "".join(f" {part}" for part in parts if part)

    @property
    def keys(self) -> list[str]:
        letters = [KEY] if self.outputs.letters else []
        return [*letters, *key_to(self.measures)]


NO_EXTRAS = Extras()


# MERGED: Groups the cells that ended alike, so that a report describes each outcome once.
@dataclass(frozen=True)
class CellGroup:
    """A cell group holds the cells that share one failure, skip or unexpected pass."""

    results: list[Result]

    @property
    def example(self) -> Result:
        return self.results[0]


def group_cells(results: Iterable[Result]) -> list[CellGroup]:
    """Group all cells but the expected passes.

    Skips come first and unexpected outcomes last, where a terminal leaves them in sight.
    """
    by_key: dict[Hashable, list[Result]] = {}
    notable = (r for r in results if r.verdict is not Verdict.PASS or not r.as_expected)
    for result in in_grid_order(notable):
        by_key.setdefault(group_key(result), []).append(result)
    return sorted((CellGroup(cells) for cells in by_key.values()), key=_importance)


def _importance(group: CellGroup) -> int:
    if group.example.verdict is Verdict.SKIP:
        return 0
    if group.example.as_expected:
        return 1
    return 2
