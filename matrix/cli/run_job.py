"""The internal command that each job of `run --slurm` runs."""

from dataclasses import replace
from pathlib import Path

import click

from matrix.cli.executing import executing, run_options, status_of
from matrix.core.errors import Status
from matrix.core.model.host import DEFAULT_ENGINE
from matrix.investigate.compare import compare
from matrix.lab.lab import LabOptions
from matrix.lab.slurm import read_cells


@click.command("run-job", hidden=True)
@click.argument("file", type=click.Path(path_type=Path))
@run_options
def command(file: Path, options: LabOptions) -> Status:
    """Run exactly the cells of FILE, which `run --slurm` wrote."""
    cells = read_cells(file)
    options = replace(options, engine=options.engine or DEFAULT_ENGINE)
    with executing(options, cells, selection=None) as lab:
        # Slurm starts a job again if its node fails, and the job then finds its earlier results.
        results = lab.resume(cells)
        compare(lab, cells, is_a_shard=True)
    return status_of(results)
