"""Reads what a grid says about comparing, and finds each cell's reference."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from matrix.core.errors import UsageError, known_name
from matrix.core.model.build import Build
from matrix.core.model.cell import Cell, Comparing, Grid
from matrix.core.model.reproducer import Expectation
from matrix.core.protocol.comparison import ASPECTS, FILES, MEMORY, OUTPUT, TIME
from matrix.inputs.builds import own_path, select, with_content
from matrix.platforms.environments import ENVIRONMENTS, applies


def aspect_names(texts: Iterable[str]) -> tuple[str, ...]:
    named = {known_name("thing to compare", n, ASPECTS) for text in texts for n in text.split(",")}
    return tuple(aspect for aspect in ASPECTS if aspect in named)


def comparing_of(grid: Grid, builds: Sequence[Build]) -> Comparing:
    comparing = Comparing(
        aspects=grid.compare_on or Comparing.aspects,
        tolerance=grid.tolerance,
        ignore=grid.ignore,
        slowdown=grid.slowdown or Comparing.slowdown,
    )
    if not grid.compare:
        return comparing
    selector, environment = grid.compare, ""
    if not own_path(selector) and "/" in selector:
        selector, _, written = selector.partition("/")
        environment = known_name("environment", written, ENVIRONMENTS)
        if measured := measured_aspects(comparing):
            raise UsageError(
                f"{measured[0]} is compared within one environment; take /{written} off --compare"
            )
    found = select(selector, builds)
    if len(found) > 1:
        names = ", ".join(build.id for build in found[:5])
        raise UsageError(f"--compare takes one build, and {selector!r} names {len(found)}: {names}")
    return replace(comparing, reference=with_content(found[0]), environment=environment)


def measured_aspects(comparing: Comparing) -> list[str]:
    return [aspect for aspect in (MEMORY, TIME) if aspect in comparing.aspects]


def check_can_measure(comparing: Comparing, environment: str) -> None:
    because = ENVIRONMENTS[environment].no_measures_because
    if because and (measured := measured_aspects(comparing)):
        raise UsageError(f"{measured[0]} cannot be compared in {environment}, since {because}")


def check_references_are_named(cells: Iterable[Cell], because: str) -> None:
    """Refuse cells whose reference would be the best build of their row."""
    for cell in cells:
        comparing = cell.options.comparing
        if comparing.reference is None and (measured := measured_aspects(comparing)):
            raise UsageError(f"--compare-on {measured[0]} needs --compare BUILD, since {because}")


def reference_cell(cell: Cell, environment: str = "") -> Cell:
    """Return the same case on the reference build. It may be the cell itself."""
    comparing = cell.options.comparing
    assert comparing.reference
    environment = environment or comparing.environment or cell.environment
    return replace(
        cell,
        build=comparing.reference,
        environment=environment,
        settings={k: v for k, v in cell.settings.items() if applies(k, environment)},
        expectation=Expectation(),
        expected_tests={},
    )


def experiment_on(cell: Cell, experiment: str) -> Cell:
    """Return the cell for a run that only shows what varies in its output."""
    comparing = cell.options.comparing
    aspects = tuple(aspect for aspect in comparing.aspects if aspect in (OUTPUT, FILES))
    options = replace(
        cell.options, comparing=replace(comparing, reference=None, aspects=aspects), keep=()
    )
    return replace(cell, options=options, experiment=experiment)
