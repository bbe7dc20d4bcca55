"""Words what a reader must know beside a cell's verdict, and gathers the remarks that are alike."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from matrix.analysis.cases import in_grid_order
from matrix.analysis.sameness import remark_key
from matrix.model.result import Result, Run
from matrix.reports.layout import verdict_of
from matrix.text import plural, with_detail


@dataclass(frozen=True)
class Remark:
    """A remark is a warning or a note under the grid, with the cells that it is about."""

    label: str
    text: str  # the first cell's
    results: list[Result] = field(default_factory=list)
    texts: set[str] = field(default_factory=set)  # those of all its cells

    @property
    def cells(self) -> str:
        """Name the first cell, and count the others."""
        first, *others = self.results
        if not others:
            return first.id
        alike = " with one like it" if len(self.texts) > 1 else ""
        return f"{first.id} and {plural(len(others), 'more cell')}{alike}"


def remarks(results: Iterable[Result]) -> list[Remark]:
    """Return each kind of remark once. Warnings come last, so a terminal keeps them in sight."""
    found: dict[tuple[str, str], Remark] = {}
    for result in in_grid_order(r for r in results if any(_remarks_on(r))):
        for label, text in _remarks_on(result):
            remark = found.setdefault((label, remark_key(text)), Remark(label, text))
            remark.texts.add(text)
            if not remark.results or remark.results[-1] is not result:
                remark.results.append(result)
    return sorted(found.values(), key=lambda remark: remark.label)


def superseded_note(run: Run) -> str:
    return with_detail(
        f"beside other cells it gave {verdict_of(run)}, so it ran again alone", run.reason
    )


def failed_attempt_note(attempt: Run) -> str:
    said = f"a later try gave {attempt.verdict}, so the verdict and its evidence are older"
    return with_detail(said, attempt.reason)


def _remarks_on(result: Result) -> Iterator[tuple[str, str]]:
    for run in result.superseded:
        if verdict_of(run) != verdict_of(result.telling_run):
            yield "note", superseded_note(run)
    if result.failed_attempt:
        yield "note", failed_attempt_note(result.failed_attempt)
    for warning in result.warnings:
        yield "warning", warning
