"""Arranges the page: each reproducer across its environments, with the reasons for its failures."""

from dataclasses import dataclass, replace
from functools import cached_property

from matrix.core.model.build import Build, natural_order
from matrix.core.model.result import Result
from matrix.reports.view import CaseRow, View, group_cells
from matrix.results.cases import build_order, grouped
from matrix.results.status import is_green


@dataclass(frozen=True)
class PageSection:
    """One table. Its rows have a cell, or none, for each of its builds."""

    repro: str  # empty if it has several reproducers, each in one row
    title: str
    builds: list[Build]
    rows: list[tuple[str, CaseRow]]  # each with its environment

    @cached_property
    def groups(self) -> list[list[Result]]:
        """Return the cells that ended alike, the unexpected first and skips last."""
        found = group_cells([cell for _, row in self.rows for cell in row.cells if cell])
        return sorted(found, key=lambda cells: (is_green(cells[0]), not cells[0].verdict.is_judged))

    @property
    def is_green(self) -> bool:
        return all(is_green(cells[0]) for cells in self.groups)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Return the number of each cell's reason, by the cell's id."""
        return {cell.id: n for n, group in enumerate(self.groups, 1) for cell in group}


def sections_of(view: View) -> list[PageSection]:
    """Return the tables, first those with a surprise.

    Reproducers of one row and no title share a table, as the tests of a long list do.
    """
    rows = [(panel.environment, row) for panel in view.panels for row in panel.rows]
    by_repro = grouped(rows, lambda pair: pair[1].words[0])
    own = [_section(name, by_repro[name]) for name in sorted(by_repro, key=natural_order)]

    def table_of(each: PageSection) -> object:
        return each.repro if each.title or each.rows[1:] else tuple(b.id for b in each.builds)

    tables = [
        replace(first, repro="", rows=[row for each in (first, *more) for row in each.rows])
        if more
        else first
        for first, *more in grouped(own, table_of).values()
    ]
    return sorted(tables, key=lambda table: table.is_green)


def _section(repro: str, rows: list[tuple[str, CaseRow]]) -> PageSection:
    cells = [cell for _, row in rows for cell in row.cells if cell]
    builds = sorted({cell.mpi: cell.build for cell in cells}.values(), key=build_order)
    aligned = []
    for environment, row in rows:
        placed = {cell.mpi: cell for cell in row.cells if cell}
        aligned.append((environment, replace(row, cells=[placed.get(b.id) for b in builds])))
    return PageSection(
        repro, max(cells, key=lambda cell: cell.finished).source.title, builds, aligned
    )
