"""Answers "is it my bug?", with the checkers and builds that tell soonest."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from matrix.core.model.answers import BlameAnswer, premises_of
from matrix.core.model.cell import Cell
from matrix.core.model.reproducer import VARIANT, Language
from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict
from matrix.inputs.builds import catalogue, select
from matrix.inputs.layouts import with_asked_layout
from matrix.lab.lab import Lab
from matrix.platforms.families import unrelated_family
from matrix.platforms.settings import CHECK, LAYOUT
from matrix.results.cases import grouped
from matrix.results.checks import blame_answers, checks_of, unchecked_case, was_checked

# valgrind takes seconds to start each rank, and then slows it by a factor of twenty or more.
_MOST_RANKS_UNDER_VALGRIND = 8
_MOST_SECONDS_FOR_VALGRIND = 15
_COMPILED = (Language.C, Language.CXX, Language.FORTRAN)
_QUICK_ENVIRONMENTS = ("single", "two-node", "many-node")


def check(lab: Lab, cells: Sequence[Cell]) -> list[BlameAnswer]:
    """Return an answer for each reproducer. A cell that names no checker gets those that suit."""
    return [lab.store(answer) for answer in blame_answers(_run_checkers(cells, lab.ensure))]


def check_failure(lab: Lab, result: Result) -> BlameAnswer | None:
    """Check the program of a stored cell on its build and an unrelated one, outside the grid."""
    if result.verdict is Verdict.NOBUILD:
        return None
    own = in_quick_environment(lab.cell_of(result))
    (build,) = select(unrelated_family(own.build.family), catalogue())
    trials = _run_checkers([own, replace(_with_only_its_variant(own), build=build)], lab.trials)
    stored = list(filter(was_checked, checks_of(result, lab.folder.results.values())))
    (answer,) = blame_answers({each.id: each for each in [*trials, *stored]}.values())
    return lab.store(replace(answer, cells=premises_of([result, *stored])))


def with_checker(cell: Cell, checker: str) -> Cell:
    return replace(cell, settings=cell.settings | {CHECK: checker})


def in_quick_environment(cell: Cell) -> Cell:
    """Return the cell with no checker, once, and in an environment in which checkers are quick."""
    settings = {key: value for key, value in cell.settings.items() if key != CHECK}
    cell = replace(cell, settings=settings, repeat=1)
    if cell.environment in _QUICK_ENVIRONMENTS:
        return cell
    return with_asked_layout(_with_only_its_variant(cell), any_ranks=False, any_environment=True)


def suits_valgrind(cell: Cell, seconds: float) -> bool:
    is_short = seconds <= _MOST_SECONDS_FOR_VALGRIND
    return cell.language in _COMPILED and cell.ranks <= _MOST_RANKS_UNDER_VALGRIND and is_short


def _run_checkers(
    cells: Sequence[Cell], run: Callable[[Sequence[Cell]], list[Result]]
) -> list[Result]:
    plain = [cell for cell in cells if CHECK not in cell.settings]
    named = [cell for cell in cells if CHECK in cell.settings]
    results = run([*(with_checker(cell, "mpi") for cell in plain), *named])
    rows = grouped(zip(plain, results, strict=False), lambda pair: unchecked_case(pair[1]))
    return results + run([cell for row in rows.values() for cell in _memory_checks(row)])


def _with_only_its_variant(cell: Cell) -> Cell:
    kept = (VARIANT, LAYOUT)
    return replace(cell, settings={k: v for k, v in cell.settings.items() if k in kept})


def _memory_checks(row: list[tuple[Cell, Result]]) -> list[Cell]:
    """`row` has one case on each build, with what the mpi checker made of it."""
    built = [pair for pair in row if pair[1].verdict is not Verdict.NOBUILD]
    # A job that hangs would hang under each checker, for a longer time limit each.
    usable = [pair for pair in built if pair[1].verdict is not Verdict.HANG]
    if not usable and built:
        if any(f.accuses_the_program for _, result in built for f in result.findings):
            return []
        cell, result = built[-1]
        options = replace(cell.options, timeout=result.diagnosis.timeout or cell.options.timeout)
        return [with_checker(replace(cell, options=options), "asan")]
    cells = [with_checker(cell, "asan") for cell, _ in usable]
    if usable:
        # Where the MPI works, what valgrind finds in the program is not of the MPI's making.
        cell, result = max(reversed(usable), key=lambda pair: _trust_in(pair[1]))
        if suits_valgrind(cell, result.representative_run.seconds):
            cells.insert(0, with_checker(cell, "valgrind"))
    return cells


def _trust_in(result: Result) -> tuple[bool, bool]:
    return result.verdict is Verdict.PASS, was_checked(result)
