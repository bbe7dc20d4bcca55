"""Gives a report what it needs from a results folder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from matrix.core.model.result import Result, Run
from matrix.core.text import printable
from matrix.reports.findings import LineReader, as_text
from matrix.reports.outputs import Outputs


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


def clipped(text: str, limit: int) -> str:
    """Return printable text, with its middle left out if it has more than `limit` characters."""
    text = printable(text)
    if len(text) <= limit:
        return text
    half = max(limit // 2 - 20, 1)
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
