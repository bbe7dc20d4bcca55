"""Reads `[[expect]]` entries, and gives each cell those that select it."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from matrix.core.errors import UsageError, known_name
from matrix.core.model.build import Build
from matrix.core.model.cell import Cell, Grid
from matrix.core.model.reproducer import Expectation
from matrix.core.protocol.diagnosis import Verdict
from matrix.inputs.builds import check_selector, matcher
from matrix.inputs.files import plain_name
from matrix.inputs.toml_file import Some, Table, Text, options_in, with_options
from matrix.platforms.environments import checked_settings, environment_names

_EXPECTABLE = [verdict.value for verdict in Verdict if verdict.is_judged]
_MOST_REASONS = 5
_PYTEST_FILE = re.compile(r"^[^:\[]+\.py::(?=.)")  # pytest's own ids begin with it


@with_options(lambda option: option.field in ("env", "ranks", "settings"))
class ExpectTable(Table):
    verdict: Some[str]
    reason: Annotated[str, Field(pattern=r"\S")]
    mpi: Some[str] = []
    test: Some[str] = []

    def expectation(self, builds: Sequence[Build]) -> Expectation:
        for selector in self.mpi:
            check_selector(selector, builds)
        selects = Grid(**options_in(self))
        return Expectation(
            verdicts=tuple(Verdict(known_name("verdict", v, _EXPECTABLE)) for v in self.verdict),
            reason=self.reason,
            mpi=tuple(self.mpi),
            environments=environment_names(selects.env),
            ranks=selects.ranks,
            settings=checked_settings(selects.settings),
            tests=tuple(dict.fromkeys([*self.test, *(_PYTEST_FILE.sub("", t) for t in self.test)])),
        )


class GridExpectTable(ExpectTable):
    """An entry of `matrix.toml`, which is about many reproducers."""

    repro: Some[Text] = []
    cell: Some[Text] = []

    def expectation_in(self, folder: Path, builds: Sequence[Build]) -> Expectation:
        paths = (os.path.abspath(folder / os.path.expanduser(each)) for each in self.repro)
        names = (each for each in self.repro if each == plain_name(each))
        repros = (*names, *filter(os.path.exists, paths))
        if self.repro and not repros:
            raise UsageError(f"{folder / self.repro[0]} does not exist")
        return replace(self.expectation(builds), repros=repros, cells=tuple(self.cell))


def with_expectations(cells: Iterable[Cell], accepted: Sequence[Expectation]) -> list[Cell]:
    """Give each cell its reproducer's entries, and those of the matrix file, which add to them."""
    by_id: dict[str, list[Expectation]] = {}
    for entry in accepted:
        for name in entry.cells:
            by_id.setdefault(name, []).append(entry)
    general = [entry for entry in accepted if not entry.cells]

    def naming(cell: Cell) -> list[Expectation]:
        return [*by_id.get(cell.id, ()), *by_id.get(cell.id.partition("/")[2], ())]

    return [_expecting(cell, [*general, *naming(cell)]) for cell in cells]


def unmatched(entries: Sequence[Expectation], cells: Sequence[Cell]) -> list[int]:
    """Return the numbers, from 1, of the matrix file's entries that select none of the cells."""
    by_id: dict[str, list[Cell]] = {}
    for cell in cells:
        for name in (cell.id, cell.id.partition("/")[2]):
            by_id.setdefault(name, []).append(cell)

    def is_matched(entry: Expectation) -> bool:
        named = (cell for name in entry.cells for cell in by_id.get(name, ()))
        return any(_selects(entry, cell) for cell in (named if entry.cells else cells))

    return [number for number, entry in enumerate(entries, 1) if not is_matched(entry)]


def _expecting(cell: Cell, accepted: list[Expectation]) -> Cell:
    own = [entry for entry in cell.reproducer.expectations if _selects(entry, cell)]
    first = next((entry for entry in own if not entry.tests), None)
    entries = [entry for entry in own if entry.tests or entry is first]
    entries += [entry for entry in accepted if _selects(entry, cell)]
    if not entries:
        return cell
    tests: dict[str, tuple[Verdict, ...]] = {}
    for entry in entries:
        tests |= {name: (*tests.get(name, ()), *entry.verdicts) for name in entry.tests}
    verdicts = dict.fromkeys(v for entry in entries if not entry.tests for v in entry.verdicts)
    reasons = list(dict.fromkeys(entry.reason for entry in entries))
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = [f"and {len(reasons) - _MOST_REASONS} more"]
    expectation = Expectation(tuple(verdicts) or Expectation.verdicts, "; ".join(reasons))
    return replace(cell, expectation=expectation, expected_tests=tests)


def _selects(entry: Expectation, cell: Cell) -> bool:
    names = (cell.reproducer.name, cell.reproducer.origin)
    return (
        (not entry.repros or any(name in entry.repros for name in names))
        and (not entry.mpi or any(matcher(selector)(cell.build) for selector in entry.mpi))
        and (not entry.environments or cell.environment in entry.environments)
        and (not entry.ranks or cell.ranks in entry.ranks)
        and all(cell.settings.get(key) in values for key, values in entry.settings.items())
    )
