"""`plan`, which turns the words of one `run` into a CI service's jobs."""

import copy
import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from matrix.cli.run import run
from matrix.cli.selection import WithProgramArguments, read_selection
from matrix.core.errors import UsageError
from matrix.core.model.cell import Cell
from matrix.core.paths import GRID_FILE, TEMPLATES
from matrix.core.templating import render_template
from matrix.images.transfer import Registry
from matrix.inputs.comparing import check_references_are_named
from matrix.inputs.expand import expand
from matrix.inputs.selection import SelectionOptions
from matrix.inputs.shards import by_build, split

_JOB_LIMITS = {"github": 256, "gitlab": 200}
_MOST_BY_DEFAULT = 16
_REFUSED = {
    "shard": "it gives each job its own; say how many with --shards",
    "results": "each job has a folder of its own, and the last one publishes them all",
    "failed": "a CI job starts with no earlier results; run the failed jobs again instead",
    "slurm": "the CI service runs the shards",
    "sbatch": "the CI service runs the shards",
}


def _parameters_of_run() -> Iterator[click.Parameter]:
    for parameter in run.params:
        if isinstance(parameter, click.Option) and parameter.name in _REFUSED:
            parameter = copy.copy(parameter)
            parameter.hidden = True
        yield parameter


@click.command("plan", cls=WithProgramArguments, params=list(_parameters_of_run()))
@click.option(
    "--format", "form", required=True, type=click.Choice(list(_JOB_LIMITS), case_sensitive=False)
)
@click.option(
    "--shards",
    type=click.IntRange(1),
    metavar="N",
    help=f"Default: one for each build, up to {_MOST_BY_DEFAULT}.",
)
@click.option("--tags", default="", metavar="TAG,...", help="The tags of GitLab's runners.")
def plan(form: str, shards: int | None, tags: str, **values: Any) -> None:
    """Print a matrix for GitHub's fromJSON, or a child pipeline for GitLab. Nothing is run.

    The other options are those of `run`, and each job gets them.
    """
    selected = SelectionOptions.taken_from(values)
    arguments = shlex.join([*_passed_on(values), *selected.words()])
    Registry.named(values["image_cache"])
    if shards and shards > _JOB_LIMITS[form]:
        raise UsageError(f"{form} takes at most {_JOB_LIMITS[form]} jobs, not {shards}")
    if tags and form != "gitlab":
        raise UsageError("--tags is for GitLab; GitHub's workflow has the input `runner`")
    if selected.reads_a_stream:
        raise UsageError("the planned jobs cannot read what is piped in here; give --stdin a file")
    selection = read_selection(selected)
    if not selection.asked.repro and not selection.matrix_file.path:
        raise UsageError(
            f"there is nothing to plan: name a reproducer, give --command, or add a {GRID_FILE}"
        )
    found = expand(selection.grids(), selection.matrix_file.builds, {})
    check_references_are_named(found, "no shard sees all the builds")
    parts = split(found, shards or max(1, min(len(by_build(found)), _MOST_BY_DEFAULT)))
    jobs = [
        {"shard": f"{at}/{len(parts)}", "index": at, "cells": len(own), "images": name}
        for at, (own, name) in enumerate(zip(parts, _cache_names(parts), strict=True), 1)
    ]
    if form == "github":
        click.echo(json.dumps({"include": [job | {"args": arguments} for job in jobs]}))
        return
    pipeline = render_template(
        TEMPLATES / "gitlab.yml",
        jobs=jobs,
        arguments=arguments,
        tags=[tag.strip() for tag in tags.split(",") if tag.strip()],
        quoted=partial(json.dumps, ensure_ascii=False),  # YAML has no surrogate pairs
    )
    click.echo(pipeline, nl=False)


def _passed_on(values: dict[str, Any]) -> Iterator[str]:
    """Yield the words for those of these options that were typed. A job has its own variables."""
    context = click.get_current_context()
    for option in context.command.params:
        name, flag = option.name or "", option.opts[0]
        is_typed = context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        if not is_typed or (option.expose_value and name not in values):
            continue
        if name in _REFUSED:
            raise UsageError(f"a plan takes no {flag}: {_REFUSED[name]}")
        if isinstance(option, click.Option) and option.is_flag:
            yield flag
        else:
            given = values[name] if option.multiple else [values[name]]
            yield from (f"{flag}={each}" for each in given)


def _cache_names(parts: Sequence[Sequence[Cell]]) -> Iterator[str]:
    """Name each shard's images after a build, which keeps its cache when it changes shards."""
    seen = Counter[str]()
    for cells in parts:
        build = re.sub(r"[^A-Za-z0-9.-]", "_", min((c.build.id for c in cells), default="none"))
        seen[build] += 1
        yield f"{build}_{seen[build]}"
