from pathlib import Path

import click

from matrix.cli.options import cell_argument, results_option
from matrix.cli.output import evidence_of, rerun
from matrix.core.model.result import Result
from matrix.core.text import one_line, printable
from matrix.reports.evidence import files_of_earlier_failures, titled_files
from matrix.reports.facts import outcome_facts, provenance_facts
from matrix.reports.findings import as_text
from matrix.reports.launches import MOST_LISTED, failure_texts, launch_list
from matrix.reports.suites import score_rate
from matrix.results.cases import is_script
from matrix.results.folder import ResultsFolder
from matrix.results.suites import scores_of


@click.command("show")
@cell_argument
@click.option("--all-tests", is_flag=True, help="List every test and every launch of a script.")
@results_option
def command(cell: str, all_tests: bool, results: Path) -> None:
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
