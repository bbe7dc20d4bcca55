from pathlib import Path

import click

from matrix.cli.output import print_lines
from matrix.core.errors import Status
from matrix.reports.changes import render_changes
from matrix.results.changes import Change, ScoreChange, changes, score_changes
from matrix.results.document import FILE_NAME
from matrix.results.folder import ResultsFolder


@click.command("diff")
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option("--all-tests", is_flag=True, help="List every test that changed, however many.")
def command(old: Path, new: Path, all_tests: bool) -> Status:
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
