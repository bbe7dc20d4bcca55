"""Prints results for the user who is in this folder."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from matrix.model.result import Result
from matrix.reports import terminal
from matrix.reports.findings import rerun_command
from matrix.store.folder import ResultsFolder


def print_lines(lines: Iterable[Text]) -> None:
    Console(highlight=False).print(Text("\n").join(lines), soft_wrap=True)


def print_grid(results: list[Result], folder: ResultsFolder, extra: Sequence[str] = ()) -> None:
    print_lines(terminal.render(results, Console().width, lambda r: rerun(r, folder, extra)))


def rerun(result: Result, folder: ResultsFolder, extra: Sequence[str] = ()) -> str:
    reproducer = folder.live_origin(result.source.origin)
    if os.path.isabs(reproducer) and Path(reproducer).is_relative_to(Path.cwd()):
        near = os.path.relpath(reproducer)
        # A bare word could be an option, or the name of a shipped reproducer.
        reproducer = near if "." in near and near[0] != "-" else f"./{near}"
    options = ["--engine", "local"] * (result.provenance.engine == "local")
    return rerun_command(result, reproducer, [*options, *extra, *results_flag(folder)])


def results_flag(folder: ResultsFolder) -> list[str]:
    return [] if folder.path == Path("results") else ["--results", str(folder.path)]
