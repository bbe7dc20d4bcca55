from pathlib import Path

import click
from rich.console import Console

from matrix.cli.options import results_option
from matrix.cli.output import evidence_of, print_grid, rerun, write_file
from matrix.reports import annotations, html, junit, markdown, terminal
from matrix.store.folder import ResultsFolder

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
@results_option
def command(form: str, output: Path | None, results: Path) -> None:
    """Make a report of all that a results folder holds. Nothing is run."""
    folder = ResultsFolder.existing(results)
    cells = list(folder.results.values())
    if form in _RENDERERS:
        text = _RENDERERS[form](evidence_of(folder))
    elif output:
        lines = terminal.render(cells, Console().width, lambda result: rerun(result, folder))
        text = "".join(f"{line.plain}\n" for line in lines)
    else:
        print_grid(cells, folder)
        return
    if output:
        write_file(output, text)
    else:
        click.echo(text.encode(), nl=False)
