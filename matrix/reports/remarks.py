"""Words what a reader must know beside a cell's verdict, and gathers the remarks that are alike."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from matrix.core.model.result import EarlierFailure, Result, Run
from matrix.core.text import plural, with_detail
from matrix.reports.layout import verdict_of
from matrix.results.cases import in_grid_order
from matrix.results.signature import remark_key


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


def earlier_failure_note(failure: EarlierFailure) -> str:
    rate = f" {failure.count}/{failure.out_of}" if failure.out_of > 1 else ""
    said = f"before a change to the {failure.changed} it gave {verdict_of(failure.run)}{rate}"
    return with_detail(said, failure.run.reason)


def standing_failure_note(result: Result) -> str:
    """Explain a failure that the latest command did not meet. Return nothing for other cells."""
    verdict = result.verdict
    if not verdict.is_failure or any(run.verdict is verdict for run in result.latest_runs):
        return ""
    return (
        "the verdict is from an earlier command, and counts until the source, the build or the"
        " limits change. To start afresh, name another folder with --results"
    )


def _remarks_on(result: Result) -> Iterator[tuple[str, str]]:
    if standing := standing_failure_note(result):
        yield "note", standing
    for failure in result.earlier_failures:
        if (failure.run.verdict, failure.run.reason) != (result.verdict, result.reason):
            yield "note", earlier_failure_note(failure)
    for run in result.superseded:
        if verdict_of(run) != verdict_of(result.representative_run):
            yield "note", superseded_note(run)
    if result.failed_attempt:
        yield "note", failed_attempt_note(result.failed_attempt)
    for warning in result.warnings:
        yield "warning", warning
