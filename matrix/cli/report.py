"""The commands that only read results: `report`, `show` and `diff`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click
from rich.console import Console

from matrix.cli.options import cell_argument, results_option, show_option
from matrix.cli.output import print_grid, print_lines, write_file
from matrix.core.errors import Status, UsageError
from matrix.reports import ci, expectations, html, markdown, terminal
from matrix.reports.view import View
from matrix.results.changes import Changes
from matrix.results.document import FILE_NAME
from matrix.results.folder import ResultsFolder
from matrix.results.status import GridStatus

_RENDERERS: dict[str, Callable[[View], str]] = {
    "html": html.render,
    "markdown": markdown.render,
    "junit": ci.junit,
    "annotations": ci.annotations,
}


@click.command("report")
@click.option(
    "--format",
    "form",
    type=click.Choice(["terminal", *_RENDERERS, "expect"], case_sensitive=False),
    default="terminal",
    show_default=True,
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Default: standard output.",
)
@click.option(
    "--all-tests",
    is_flag=True,
    help="Give every test a row, and not only those that fail or differ.",
)
@click.option("--exit-code", is_flag=True, help="Exit as one `run` of all these cells would have.")
@show_option
@results_option
def report(
    show: tuple[str, ...],
    form: str,
    output: Path | None,
    all_tests: bool,
    exit_code: bool,
    results: Path,
) -> Status:
    """Make a report of all that a results folder holds. Nothing is run."""
    if all_tests and form in ("markdown", "annotations", "expect"):
        raise UsageError(f"--format {form} has no room for all tests; use terminal, html or junit")
    folder = ResultsFolder.existing(results)
    status = GridStatus.of(folder)
    exit_status = status.exit_status if exit_code else Status.AS_EXPECTED
    if form == "expect":
        text = expectations.render(folder)
    elif form in _RENDERERS:
        text = _RENDERERS[form](replace(View.of(folder), show=show))
    else:
        view = View.local(list(status.results), folder, show=show, with_answers=True)
        view = replace(view, gaps=status.gaps)
        if not output:
            print_grid(view, all_tests)
            return exit_status
        lines = terminal.render(view, Console().width, all_tests)
        text = "".join(f"{line.plain}\n" for line in lines)
    if output:
        write_file(output, text)
    else:
        click.echo(text.encode(), nl=False)
    return exit_status


@click.command("show")
@cell_argument
@click.option("--all-tests", is_flag=True, help="List every test and every launch of a script.")
@results_option
def show(cell: str, all_tests: bool, results: Path) -> None:
    """Show what ran in a cell, and its output.

    CELL is its id, or any part of the id that no other cell has.
    """
    folder = ResultsFolder.existing(results)
    click.echo("".join(terminal.render_cell(folder.find(cell), folder, all_tests)), nl=False)


@click.command("diff")
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option("--all-tests", is_flag=True, help="List every test that changed, however many.")
def diff(old: Path, new: Path, all_tests: bool) -> Status:
    """Compare two results folders: what newly fails, was fixed, was added or is gone.

    Exits 1 on a new failure of a cell or a test, and 3 if NEW is broken, unfinished or stale.
    """
    before, after = (
        ResultsFolder.existing(path.parent if path.name == FILE_NAME else path)
        for path in (old, new)
    )
    changes = Changes(before.results, GridStatus.of(after))
    print_lines(terminal.render_changes(changes, all_tests))
    return changes.status
