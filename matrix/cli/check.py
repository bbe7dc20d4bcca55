from dataclasses import replace

import click
from rich.console import Console

from matrix.cli.executing import executing, run_options
from matrix.cli.output import print_conclusions, print_lines
from matrix.cli.selection import (
    SelectionOptions,
    WithProgramArguments,
    announce_projects,
    read_selection,
    selection_options,
)
from matrix.core.errors import Status, UsageError
from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Cause, Verdict
from matrix.core.text import printable
from matrix.inputs.expand import expand
from matrix.investigate.check import run_checks
from matrix.lab import rerun
from matrix.lab.lab import LabOptions
from matrix.platforms.settings import CHECK
from matrix.reports import terminal
from matrix.reports.html import PAGE
from matrix.results.checks import CheckSummary, check_summaries
from matrix.results.folder import ResultsFolder


@click.command("check", cls=WithProgramArguments)
@selection_options
@click.option(
    "--strict", is_flag=True, help="Exit 3 if a checker is skipped because of this host or engine."
)
@run_options
def command(strict: bool, selected: SelectionOptions, options: LabOptions) -> Status:
    """Say whether a program is itself at fault, by running it under checkers.

    The checkers are mpi, asan and valgrind; --set check=NAME[,NAME] chooses among them. Exits 1 if
    the program has an error, and 0 if none was found, whatever the MPI did.
    """
    selection = read_selection(selected)
    if not selection.asked.repro:
        raise UsageError("name a program: mpi-matrix check bug.c -n 4")
    builds, grid = selection.matrix_file.builds, selection.asked
    cells = expand([grid], builds, rerun.names_taken(ResultsFolder(options.results)))
    announce_projects(cells, options.results)
    with executing(options, cells, selection) as lab:
        checkers = grid.settings.get(CHECK, ("mpi", "asan"))
        lab.folder.select((replace(grid, settings=grid.settings | {CHECK: checkers}),))
        results = run_checks(cells, lab)
    folder = lab.folder
    print_lines(terminal.tables(results, Console().width))
    click.echo(f"The grid as a page: {printable(str(folder.path / PAGE))}\n", err=True)
    print_conclusions(results, folder)
    return _status_of(check_summaries(results), strict)


def _status_of(summaries: list[CheckSummary], strict: bool) -> Status:
    if any(summary.errors for summary in summaries):
        return Status.UNEXPECTED
    results = [result for summary in summaries for result in summary.results]
    if not all(summary.checked for summary in summaries):
        return Status.BROKEN
    if any(r.verdict is Verdict.BROKEN or (strict and _needs_another_host(r)) for r in results):
        return Status.BROKEN
    return Status.AS_EXPECTED


def _needs_another_host(result: Result) -> bool:
    return result.diagnosis is not None and result.diagnosis.kind is Cause.HOST_LACKS
