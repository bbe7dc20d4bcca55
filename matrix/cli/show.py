from pathlib import Path

import click

from matrix.cli.options import results_option
from matrix.cli.output import rerun
from matrix.runner.text import printable
from matrix.store.folder import ResultsFolder


@click.command("show")
@click.argument("cell")
@results_option
def command(cell: str, results: Path) -> None:
    """Show what ran in a cell, and its output.

    CELL is its id, or any part of the id that no other cell has.
    """
    folder = ResultsFolder.existing(results)
    result = folder.find(cell)
    ran, run = result.provenance, result.telling_run
    facts = {
        "cell": result.id,
        "stale": "the source has been edited since this ran" * result.stale,
        "verdict": f"{result.rate}, after {run.seconds:g} s" if run.seconds else result.rate,
        "reason": result.reason,
        "warning": "\n".join(result.warnings),
        "expected": ": ".join(filter(None, [" or ".join(result.allowed), result.expected_reason])),
        "upstream": result.source.upstream,
        "source": str(results / result.source.copy),
        "package": ran.package,
        "library": ran.library,
        "device": ran.device,
        "compiler": ran.compiler,
        "MPI-IO": ran.io,
        "storage": ran.mount,
        "image": f"{result.image} ({ran.image_id[:19]})" * bool(result.image),
        "host": f"{ran.engine}, {ran.platform}, kernel {ran.kernel}, {ran.cores} cores",
        "proved": "\n".join(ran.proved),
        "compile": ran.compile,
        "launch": ran.command,
        "rerun": rerun(result, folder),
        "log": str(results / run.log),
    }
    for name, text in facts.items():
        for number, line in enumerate(printable(text).splitlines()):
            click.echo(f"{'' if number else name:10}{line}")
    for file in filter(None, [run.log, run.stacks]):
        click.echo(f"\n{printable(folder.text(file))}", nl=False)
