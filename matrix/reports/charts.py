"""Lays out the page's bar charts of time and memory over a family's releases."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from matrix.core.model.result import Result, Run
from matrix.core.text import in_bytes, in_seconds
from matrix.reports.measures import compared_measures
from matrix.results.cases import case_of
from matrix.results.releases import histories

_LEAST_RELEASES = 3
_MOST_CHARTS = 20
_COLUMNS: dict[str, tuple[Callable[[Run], float | None], Callable[[float], str]]] = {
    "Time after MPI_Init": (lambda run: run.mpi_seconds, in_seconds),
    "Growth of memory": (lambda run: run.memory_growth, in_bytes),
    "Peak memory": (lambda run: run.peak_memory, in_bytes),
}


@dataclass(frozen=True)
class Bar:
    """A bar is one measure of one release."""

    text: str
    percent: float  # of the longest in its column


@dataclass(frozen=True)
class Chart:
    """A chart has a row for each release on which one case was measured."""

    title: str
    columns: list[str]
    rows: list[tuple[Result, list[Bar]]]
    is_open: bool


def charts(results: Iterable[Result]) -> list[Chart]:
    """Return a chart for each case and environment. Its families share one scale."""
    by_title: dict[str, list[Result]] = {}
    for history in histories(results):
        measured = [
            cell for cell in history.cells if cell.representative_run.mpi_seconds is not None
        ]
        if len(measured) >= _LEAST_RELEASES or compared_measures(measured):
            title = f"{' '.join(case_of(measured[0]))}, {measured[0].env}"
            by_title.setdefault(title, []).extend(measured)
    found = []
    for title, cells in list(by_title.items())[:_MOST_CHARTS]:
        columns = [list(_bars(cells, *column)) for column in _COLUMNS.values()]
        rows = [(cell, list(bars)) for cell, *bars in zip(cells, *columns, strict=True)]
        is_open = len(by_title) == 1 or bool(compared_measures(cells))
        found.append(Chart(title, list(_COLUMNS), rows, is_open))
    return found


def _bars(
    cells: list[Result], measure: Callable[[Run], float | None], word: Callable[[float], str]
) -> Iterator[Bar]:
    values = [measure(cell.representative_run) for cell in cells]
    largest = max(value or 0 for value in values)
    for value in values:
        if value is None:
            yield Bar("", 0)
        else:
            yield Bar(word(value), round(100 * value / largest, 1) if largest > 0 else 0)
