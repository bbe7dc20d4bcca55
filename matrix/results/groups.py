"""Groups the cells that ended alike, so that a report describes each outcome once."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from matrix.core.model.result import Result
from matrix.core.protocol.verdict import Verdict
from matrix.results.cases import in_grid_order
from matrix.results.signature import group_key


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
