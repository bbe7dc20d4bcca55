import signal
import sys
from pathlib import Path

import click

from matrix.cli.executing import engine_option
from matrix.cli.options import base_option, cell_argument, results_option
from matrix.cli.progress import Progress
from matrix.core.model.cell import Grid
from matrix.core.model.reproducer import Reproducer
from matrix.core.model.tree import Tree
from matrix.core.text import one_line, printable
from matrix.engines import ENGINES, connect, installer_for
from matrix.engines.docker import DockerInstaller
from matrix.engines.engine import Session
from matrix.engines.local import LocalEngine
from matrix.lab import edits
from matrix.lab.by_hand import plan_as_it_ran, with_debuggers
from matrix.lab.permissions import refuse_unisolated, with_remembered_privileges
from matrix.lab.rerun import cell_as_it_ran
from matrix.reports.markup import listed
from matrix.results.folder import ResultsFolder

_MOST_LISTED = 10


@click.command("shell")
@cell_argument
@engine_option
@base_option
@results_option
def command(cell: str, engine: str | None, base_image: str | None, results: Path) -> int:
    """Open a shell in a cell's environment, with its source as it was when the cell ran."""
    folder = ResultsFolder.existing(results)
    result = folder.find(cell)
    wanted = with_remembered_privileges(cell_as_it_ran(result, folder), results, Grid())
    stored = result.provenance.engine
    if stored == LocalEngine.name and not engine:
        click.echo("It ran with no isolation; --engine local gives such a shell.", err=True)
    isolating = stored if stored in ENGINES.keys() - {LocalEngine.name} else None
    with connect(engine or isolating) as opened:
        if engine != LocalEngine.name:
            refuse_unisolated([wanted], opened.host, Grid())
        with Progress() as progress:
            installer = installer_for(opened, base_image, progress.building)
            plan = plan_as_it_ran(wanted, result, folder, installer)
            if result.provenance.image_id not in ("", plan.installation.image_id):
                progress.note("The image has been built anew since the cell ran.")
            if isinstance(installer, DockerInstaller):
                plan = with_debuggers(plan, installer, progress.note)
        session = opened.open(plan.session)
        session.send_tree(wanted.reproducer.files)
        staged = session.stage(plan.job).folder
        _say(f"{result.id}: {result.rate}", "Your edits are saved when you leave.")
        # Ctrl-C is now the shell's.
        before = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            status = session.shell(staged)
        finally:  # the terminal may have been closed
            changed = _save_edits(session, wanted.reproducer.files, results)
    signal.signal(signal.SIGINT, before)
    if sys.stdin.isatty():
        _offer_to_overwrite(changed, wanted.reproducer)
    return status


def _save_edits(session: Session, tree: Tree, results: Path) -> dict[str, bytes]:
    found = session.edits()
    changed = edits.edits_among(found.files, tree)
    if changed:
        saved = edits.save(changed, results, tree)
        names = listed([*map(one_line, changed)], _MOST_LISTED, "file")
        _say(f"Saved in {saved}: {', '.join(names)}")
    if found.left:
        names = listed([*map(one_line, found.left)], _MOST_LISTED, "file")
        _say(f"Too large to save, or unreadable: {', '.join(names)}")
    return changed


def _offer_to_overwrite(changed: dict[str, bytes], reproducer: Reproducer) -> None:
    for name, path in edits.unchanged_originals(changed, reproducer).items():
        if click.confirm(one_line(f"Replace {path} with your edit?"), err=True):
            path.write_bytes(changed[name])


def _say(*lines: str) -> None:
    click.echo(printable("\n".join(lines)), err=True)
