from pathlib import Path

import click

from matrix.cli.options import cell_argument, results_option, show_option
from matrix.cli.output import evidence_of, grid_lines, print_grid, print_lines, rerun, write_file
from matrix.core.errors import Status, UsageError
from matrix.core.model.result import Result
from matrix.core.text import one_line, printable
from matrix.reports import ci, html, markdown
from matrix.reports.facts import (
    MOST_LISTED,
    as_text,
    failure_texts,
    launch_list,
    outcome_facts,
    provenance_facts,
)
from matrix.reports.grid import score_rate
from matrix.reports.terminal import render_changes
from matrix.reports.view import files_of_earlier_failures, titled_files
from matrix.results.cases import is_script
from matrix.results.changes import Change, ScoreChange, changes, score_changes
from matrix.results.document import FILE_NAME
from matrix.results.folder import ResultsFolder
from matrix.results.suites import scores_of

_RENDERERS = {
    "html": html.render,
    "markdown": markdown.render,
    "junit": ci.junit,
    "annotations": ci.annotations,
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
def report(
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


@click.command("show")
@cell_argument
@click.option("--all-tests", is_flag=True, help="List every test and every launch of a script.")
@results_option
def show(cell: str, all_tests: bool, results: Path) -> None:
    """Show what ran in a cell, and its output.

    CELL is its id, or any part of the id that no other cell has.
    """
    folder = ResultsFolder.existing(results)
    result = folder.find(cell)
    run = result.representative_run
    facts = {
        "cell": result.id,
        **outcome_facts(result),
        "source": str(results / result.source.copy),
        "project": str(results / result.source.project) if result.source.project else "",
        **provenance_facts(result),
        "rerun": rerun(result, folder),
        "log": str(results / run.log),
        "stdin": str(results / result.input.copy) if result.input else "",
        "kept": "\n".join(str(results / name) for name in run.kept),
    }
    for name, text in facts.items():
        for number, line in enumerate(printable(text).splitlines()):
            click.echo(f"{'' if number else name:10}{line}")
    if result.findings:
        read_line = evidence_of(folder).line_reader(result)
        click.echo(f"\n--- findings\n{as_text(result.findings, read_line, most=None)}")
    click.echo(f"\n{printable(folder.text(run.log))}", nl=False)
    if is_script(result):
        _show_script(result, folder, all_tests)
    elif run.stacks:
        click.echo(f"\n{printable(folder.text(run.stacks))}", nl=False)
    others: dict[str, str] = {}
    for number, replaced in enumerate(result.superseded, 1):
        others |= titled_files(replaced, f"try {number} beside other cells")
    if result.failed_attempt:
        others |= titled_files(result.failed_attempt, "the later try")
    others |= files_of_earlier_failures(result)
    for title, file in others.items():
        click.echo(printable(f"\n--- {title} ({results / file})\n{folder.text(file)}"), nl=False)


def _show_script(result: Result, folder: ResultsFolder, all_tests: bool) -> None:
    most = None if all_tests else MOST_LISTED
    scores = scores_of(result)
    texts = {"Launches": launch_list(result, most)}
    if all_tests:
        lines = (f"{score_rate(score):7} {one_line(name)}" for name, score in scores.items())
        texts["Tests"] = "\n".join(lines)
    texts |= failure_texts(result, folder.text, limit=None, most=most)
    for title, text in texts.items():
        if text:
            click.echo(printable(f"\n--- {title}\n{text.rstrip()}"))
    if not all_tests and (scores or len(result.representative_run.launches) > MOST_LISTED):
        click.echo("\n--all-tests lists every test and every launch.")


@click.command("diff")
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option("--all-tests", is_flag=True, help="List every test that changed, however many.")
def diff(old: Path, new: Path, all_tests: bool) -> Status:
    """Compare two results folders: what newly fails, was fixed, was added or is gone.

    Exits 1 on a new failure of a cell or a test, and 3 if one is newly broken.
    """
    before, after = (
        ResultsFolder.existing(path.parent if path.name == FILE_NAME else path).results
        for path in (old, new)
    )
    cells, tests = changes(before, after), score_changes(before, after)
    print_lines(render_changes(cells, tests, len(before | after), all_tests))
    found: list[Change | ScoreChange] = [*cells, *tests]
    if any(change.is_newly_broken for change in found):
        return Status.BROKEN
    failing = any(change.is_new_failure for change in found)
    return Status.UNEXPECTED if failing else Status.AS_EXPECTED
