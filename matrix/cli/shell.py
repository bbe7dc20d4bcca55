import signal
from pathlib import Path

import click

from matrix.cli.executing import engine_option
from matrix.cli.options import base_option, cell_argument, results_option
from matrix.cli.progress import Progress
from matrix.core.model.cell import Cell, Grid
from matrix.core.model.result import Result
from matrix.core.text import printable
from matrix.engines import ENGINES, connect, installer_for
from matrix.engines.local import LocalEngine
from matrix.lab.permissions import refuse_unisolated, with_remembered_privileges
from matrix.lab.plan import plan_as_it_ran
from matrix.lab.rerun import cell_as_it_ran
from matrix.results.folder import ResultsFolder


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
        session = opened.open(plan.session)
        session.send_tree(wanted.reproducer.files)
        staged = session.stage(plan.job).folder
        lines = [
            f"{result.id}: {result.rate}",
            *_about_run_cell(wanted, result),
            "Files here are gone when you exit.",
        ]
        click.echo(printable("\n".join(lines)), err=True)
        variables = plan.job["environment"] | {"MPI_MATRIX_CELL": staged, "PS1": "cell$ "}
        # Ctrl-C is now the shell's.
        signal.signal(signal.SIGINT, lambda *_: None)
        return session.shell(staged, variables, plan.job["path"])


def _about_run_cell(cell: Cell, result: Result) -> list[str]:
    if cell.command:
        return [
            "`run-cell` runs this in a copy of the files here, and gives the verdict:",
            f"  {cell.command}",
        ]
    return [
        "`run-cell` compiles the source here, runs it and gives the verdict. It does:",
        f"  {result.provenance.compile}",
        f"  {result.provenance.command}",
    ]
