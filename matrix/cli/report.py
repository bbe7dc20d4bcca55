from pathlib import Path

import click

from matrix.cli.options import results_option, show_option
from matrix.cli.output import evidence_of, grid_lines, print_grid, write_file
from matrix.core.errors import UsageError
from matrix.reports import annotations, html, junit, markdown
from matrix.results.folder import ResultsFolder

_RENDERERS = {
    "html": html.render,
    "markdown": markdown.render,
    "junit": junit.render,
    "annotations": annotations.render,
}


@click.command("report")
@click.option(
    "--format",
    "form",
    type=click.Choice(["terminal", *_RENDERERS], case_sensitive=False),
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
@show_option
@results_option
def command(
    show: tuple[str, ...], form: str, output: Path | None, all_tests: bool, results: Path
) -> None:
    """Make a report of all that a results folder holds. Nothing is run."""
    if all_tests and form in ("markdown", "annotations"):
        raise UsageError(f"--format {form} has no room for all tests; use terminal, html or junit")
    folder = ResultsFolder.existing(results)
    cells = list(folder.results.values())
    if form == "markdown":
        text = markdown.render(evidence_of(folder), show)
    elif form in _RENDERERS:
        text = _RENDERERS[form](evidence_of(folder))
    elif output:
        lines = grid_lines(cells, folder, (), all_tests, show)
        text = "".join(f"{line.plain}\n" for line in lines)
    else:
        print_grid(cells, folder, all_tests=all_tests, measures=show)
        return
    if output:
        write_file(output, text)
    else:
        click.echo(text.encode(), nl=False)
