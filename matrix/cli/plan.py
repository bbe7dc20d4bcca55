import json
import shlex

import click

from matrix.cli.piped import can_be_read_once
from matrix.cli.selection import (
    SelectionOptions,
    WithProgramArguments,
    read_selection,
    selection_options,
)
from matrix.core.errors import UsageError
from matrix.core.paths import TEMPLATES
from matrix.core.templating import render_template
from matrix.inputs.comparing import check_references_are_named
from matrix.inputs.expand import expand
from matrix.inputs.shards import by_build, split

_JOB_LIMITS = {"github": 256, "gitlab": 200}
_MOST_BY_DEFAULT = 16


@click.command("plan", cls=WithProgramArguments)
@click.option(
    "--format", "form", required=True, type=click.Choice(list(_JOB_LIMITS), case_sensitive=False)
)
@click.option(
    "--shards",
    type=click.IntRange(1),
    metavar="N",
    help=f"Default: one for each build, up to {_MOST_BY_DEFAULT}.",
)
@selection_options
def command(form: str, shards: int | None, selected: SelectionOptions) -> None:
    """Print a matrix for GitHub's fromJSON, or a child pipeline for GitLab. Nothing is run."""
    if shards and shards > _JOB_LIMITS[form]:
        raise UsageError(f"{form} takes at most {_JOB_LIMITS[form]} jobs, not {shards}")
    if selected.stdin and can_be_read_once(selected.stdin):
        raise UsageError("the planned jobs cannot read what is piped in here; give --stdin a file")
    selection = read_selection(selected)
    cells = expand(selection.grids(), selection.matrix_file.builds, {})
    check_references_are_named(cells, "no shard sees all the builds")
    count = shards or max(1, min(len(by_build(cells)), _MOST_BY_DEFAULT))
    arguments = shlex.join(selected.words())
    if form == "gitlab":
        pipeline = render_template(TEMPLATES / "gitlab.yml", count=count, arguments=arguments)
        click.echo(pipeline, nl=False)
        return
    jobs = [
        {"shard": f"{index}/{count}", "index": index, "cells": len(own), "args": arguments}
        for index, own in enumerate(split(cells, count), 1)
    ]
    click.echo(json.dumps({"include": jobs}))
