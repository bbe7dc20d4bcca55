"""The public Python interface, for asserting on verdicts in a test suite."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from matrix.core.errors import MatrixError, Status
from matrix.core.model.result import Result
from matrix.results.folder import ResultsFolder
from matrix.results.suites import scores_of

__all__ = ["Cell", "MatrixError", "load", "run"]


@dataclass(frozen=True, kw_only=True)
class CellResult:
    """A cell result is one cell's verdict, with the reason for it and the path of its log."""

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


# This is the public name. Inside the package, a `Cell` is something that has yet to run.
Cell = CellResult


def load(results: str | os.PathLike[str] = "results") -> list[Cell]:
    """Return all cells of a results folder. Raise MatrixError if the path is not one."""
    folder = ResultsFolder.existing(Path(results))
    return [_cell_of(result, folder) for result in folder.results.values()]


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
        as_expected=result.as_expected,
        stale=result.stale,
        log=folder.file(result.representative_run.log).absolute(),
        tests={name: score.verdict.value for name, score in scores_of(result).items()},
    )


def run(
    *repro: str | os.PathLike[str],
    mpi: str | Iterable[str] = (),
    env: str | Iterable[str] = (),
    ranks: int | Iterable[int] = (),
    options: Iterable[str] = (),
    results: str | os.PathLike[str] = "results",
) -> list[Cell]:
    """Run a selection and return its cells, whatever their verdicts.

    `options` are further words for `mpi-matrix run`. Raise MatrixError if the run was refused
    or did not end.
    """
    words = [os.fspath(each) for each in repro]
    for flag, values in {"mpi": mpi, "env": env, "ranks": ranks}.items():
        if isinstance(values, str | int):
            words.append(f"--{flag}={values}")
        else:
            words += [f"--{flag}={value}" for value in values]
    # A process of its own keeps the driver's threads and signal handlers out of the caller's.
    command = [sys.executable, "-P", "-m", "matrix", "run", f"--results={os.fspath(results)}"]
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as ids:
        done = subprocess.run(
            [*command, f"--write-ids={ids.name}", *words, *options],
            capture_output=True,
            text=True,
            errors="replace",
        )
        selected = ids.read()
    if not selected and done.returncode != Status.AS_EXPECTED:
        raise MatrixError(done.stderr.strip().rpartition("\n")[2])
    folder = ResultsFolder.existing(Path(results))
    return [_cell_of(folder.results[name].latest, folder) for name in selected.split()]
