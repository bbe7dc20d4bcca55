"""The public Python interface: verdicts for a test suite, and the investigations for a script.

All of it works in the caller's process, and prints nothing.
"""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from matrix.cli.executing import lab_with_page
from matrix.cli.run import parse_request
from matrix.core.errors import BrokenError, MatrixError, UsageError
from matrix.core.model.answers import (
    AnyAnswer,
    BisectAnswer,
    BlameAnswer,
    BundleAnswer,
    CompareAnswer,
    ShrinkAnswer,
    VersionsAnswer,
)
from matrix.core.model.cell import Cell as CellSpec
from matrix.core.model.cell import Grid
from matrix.core.model.result import Result
from matrix.core.model.signature import Signature
from matrix.inputs.expand import expand
from matrix.inputs.selection import parse_selection
from matrix.investigate import bisect as bisecting
from matrix.investigate import bundle as bundling
from matrix.investigate import check as checking
from matrix.investigate import compare as comparing
from matrix.investigate import shrink as shrinking
from matrix.investigate import versions as releases
from matrix.investigate.choosing import choose_cells
from matrix.investigate.grid import conclude, run_grid, shown_by
from matrix.lab.lab import Lab as InnerLab
from matrix.lab.lab import Observer
from matrix.lab.permissions import admit, check_projects
from matrix.lab.rerun import names_taken
from matrix.lab.trials import Reproduces
from matrix.reports import upstream
from matrix.reports.view import View
from matrix.results.folder import ResultsFolder
from matrix.results.status import is_green
from matrix.results.suites import scores_of

__all__ = [
    "BisectAnswer",
    "BlameAnswer",
    "BundleAnswer",
    "Cell",
    "CellSpec",
    "CompareAnswer",
    "Lab",
    "MatrixError",
    "Reproduces",
    "ShrinkAnswer",
    "VersionsAnswer",
    "bisect",
    "bug_report",
    "bundle",
    "check",
    "compare",
    "load",
    "run",
    "shrink",
    "versions",
]

_Path = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A result. What has yet to run is a `CellSpec`."""

    id: str
    repro: str
    mpi: str
    env: str
    ranks: int
    settings: Mapping[str, str]
    verdict: str
    reason: str
    as_expected: bool
    stale: bool
    log: Path
    tests: Mapping[str, str] = field(default_factory=dict)  # a suite's verdicts, by name
    signature: Signature | None = None


_Cells = CellSpec | Cell | Iterable[CellSpec | Cell]


class Lab:
    """An engine and a locked results folder. Use it in a `with`, which removes its containers."""

    def __init__(
        self,
        results: _Path = "results",
        *,
        engine: str | None = None,
        jobs: int | None = None,
        base_image: str | None = None,
    ) -> None:
        words = _words((), (), results=results, engine=engine, jobs=jobs, base_image=base_image)
        self._options, self._open = parse_request(words).options, contextlib.ExitStack()
        self._opened: InnerLab | None = None

    def __enter__(self) -> Self:
        self._opened = self._open.enter_context(lab_with_page(self._options, Observer()))
        return self

    def __exit__(self, *_: object) -> None:
        self._opened = None
        self._open.close()

    def select(
        self,
        *repro: _Path,
        mpi: str | Iterable[str] = (),
        env: str | Iterable[str] = (),
        ranks: int | Iterable[int] = (),
        options: Iterable[str] = (),
        every_release: bool = False,
    ) -> list[CellSpec]:
        """Return the cells that `mpi-matrix run` would run, or `versions` with `every_release`."""
        lab = self._lab
        selection = parse_selection(_words(repro, options, mpi=mpi, env=env, ranks=ranks))
        grids: Sequence[Grid] = selection.grids()
        if every_release:
            builds, note = selection.matrix_file.builds, lab.observer.note
            grids = [releases.with_every_release(grid, builds, note) for grid in grids]
        cells = expand(grids, selection.matrix_file.builds, names_taken(lab.folder))
        check_projects(cells, lab.folder.path)
        admit(cells, selection, lab.installer, lab.options.engine, lab.folder.path)
        return cells

    def run(self, cells: _Cells, resume: bool = False) -> list[Cell]:
        """Make new runs, or with `resume` only those that the results folder lacks."""
        lab, cells = self._lab, self._specs(cells)
        lab.run(lab.unfinished(cells) if resume else cells)
        conclude(lab, cells)
        return [_cell_of(result, lab.folder) for result in lab.results_of(cells)]

    def reproduces(self, cell: CellSpec, like: Cell | str) -> Reproduces:
        """Say whether a cell fails as a stored one did. Its runs stay out of the grid."""
        lab, result = self._lab, self._result(like)
        if not result.verdict.is_failure:
            raise UsageError(f"{result.id} is `{result.verdict}`, so nothing can fail like it")
        failure = lab.measure(lab.cell_of(result), result)
        return lab.reproduces(self._specs(cell), failure)[0] if failure else Reproduces.UNKNOWN

    @property
    def answers(self) -> list[AnyAnswer]:
        """The stored answers whose cells are unchanged, the newest last."""
        return self._lab.folder.answers

    @property
    def _lab(self) -> InnerLab:
        if self._opened is None:
            raise UsageError("a Lab works only inside `with api.Lab() as lab:`")
        return self._opened

    def _result(self, cell: Cell | str | ShrinkAnswer) -> Result:
        if isinstance(cell, ShrinkAnswer):
            return shrinking.run_small_cell(self._lab, cell)
        if not isinstance(cell, str | Cell | CellSpec):
            raise UsageError(f"one cell or its id is needed, and not a {type(cell).__name__}")
        return self._lab.folder.find(cell if isinstance(cell, str) else cell.id)

    def _specs(self, cells: _Cells) -> list[CellSpec]:
        """A result stands for its cell as that ran."""
        given = list(cells) if isinstance(cells, Iterable) else [cells]
        if not all(isinstance(each, CellSpec | Cell) for each in given):
            raise UsageError("cells are needed, as `lab.select` or `lab.run` gives them")
        return [c if isinstance(c, CellSpec) else self._lab.cell_of(self._result(c)) for c in given]


def check(lab: Lab, cells: _Cells) -> BlameAnswer:
    """Say whether the program is itself at fault."""
    cells = lab._specs(cells)
    if len({cell.reproducer.name for cell in cells}) != 1:
        raise UsageError("check takes the cells of one reproducer")
    return checking.check(lab._lab, cells)[0]


def compare(lab: Lab, cells: _Cells) -> list[CompareAnswer]:
    """Say of each row which builds differ in what they print and write."""
    cells = lab._specs(cells)
    lab._lab.ensure(cells)
    return comparing.compare(lab._lab, cells)


def versions(lab: Lab, cells: _Cells) -> VersionsAnswer:
    """Say which of these builds fail, with more runs wherever the verdict changes."""
    cells = lab._specs(cells)
    if len({replace(cell, build=cells[0].build).id for cell in cells}) != 1:
        raise UsageError("versions takes cells that differ only in their build")
    return releases.versions(lab._lab, cells)[0]


def bisect(
    lab: Lab, cell: CellSpec, source: _Path, good: str, bad: str, configure: Iterable[str] = ()
) -> BisectAnswer:
    """Find the commit of a git checkout that broke or fixed the cell, whose own build is unused."""
    cell = bisecting.cell_to_bisect(lab._specs(cell))
    return bisecting.bisect(lab._lab, cell, Path(source), good, bad, tuple(configure))


def shrink(
    lab: Lab, cell: Cell | str, good: str | None = None, budget: float = shrinking.DEFAULT_BUDGET
) -> ShrinkAnswer:
    """Find the smallest cell that fails alike, and still passes on a good build."""
    result = lab._result(cell)
    builds = shrinking.good_builds(result, lab._lab.folder, good)
    return shrinking.shrink(lab._lab, result, builds, budget)


def bundle(
    lab: Lab,
    cell: Cell | str | ShrinkAnswer,
    tag: str | None = None,
    save: _Path | None = None,
    push: bool = False,
) -> BundleAnswer:
    """Make an image that shows a stored cell, or the one that `shrink` found, and try it."""
    return bundling.bundle(lab._lab, lab._result(cell), tag, Path(save) if save else None, push)


def bug_report(lab: Lab, image: BundleAnswer) -> str:
    """Check the bundle's program, and return the report for the maintainers, in Markdown."""
    if not isinstance(image, BundleAnswer):
        raise UsageError("bug_report takes the answer of `api.bundle`")
    inner, result = lab._lab, lab._result(image.cells[0].id)
    blame = checking.check_failure(inner, result)
    cell = bundling.without_private_files(inner.cell_of(result))
    return upstream.render(result, cell, View.of(inner.folder), image, blame)


def load(results: _Path = "results") -> list[Cell]:
    """Return all cells of a results folder. Raise MatrixError if the path is not one."""
    folder = ResultsFolder.existing(Path(results))
    return [_cell_of(result.shown, folder) for result in folder.results.values()]


def run(
    *repro: _Path,
    mpi: str | Iterable[str] = (),
    env: str | Iterable[str] = (),
    ranks: int | Iterable[int] = (),
    options: Iterable[str] = (),
    results: _Path = "results",
) -> list[Cell]:
    """Run a selection and return its cells, whatever their verdicts.

    `options` are further words for `mpi-matrix run`. Raise MatrixError if the run was refused
    or did not end.
    """
    words = _words(repro, options, mpi=mpi, env=env, ranks=ranks, results=results)
    try:
        chosen = choose_cells(parse_request(words), Observer().note)
        request = chosen.request
        if request.failed and not chosen.cells:
            return []
        shown, cells = partial(shown_by, chosen), chosen.cells
        with lab_with_page(request.options, Observer(), cells, request.selection, shown) as lab:
            run_grid(lab, chosen)
            return [_cell_of(result, lab.folder) for result in lab.results_of(cells)]
    except OSError as error:
        raise BrokenError(str(error)) from error


def _words(repro: Sequence[_Path], options: Iterable[str], **flags: object) -> list[str]:
    if isinstance(options, str) or not all(isinstance(each, str | os.PathLike) for each in repro):
        raise UsageError("give each reproducer as an argument, and `options` as a list of words")
    names = (os.fspath(each) for each in repro)
    words = [f"./{name}" if name.startswith("-") else name for name in names]
    for name, given in flags.items():
        values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        words += [f"--{name.replace('_', '-')}={each}" for each in values if each is not None]
    return [*words, *options]


def _cell_of(result: Result, folder: ResultsFolder) -> Cell:
    return Cell(
        id=result.id,
        repro=result.repro,
        mpi=result.mpi,
        env=result.env,
        ranks=result.ranks,
        settings=result.settings,
        verdict=result.verdict.value,
        reason=result.reason,
        as_expected=is_green(result),
        stale=result.stale,
        log=folder.file(result.representative_run.log).absolute(),
        tests={name: score.verdict.value for name, score in scores_of(result).items()},
        signature=result.representative_run.signature,
    )
