"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

results_option = click.option(
    "--results",
    type=click.Path(path_type=Path),
    default="results",
    metavar="DIR",
    help="The results folder.  [default: results]",
)
engine_option = click.option(
    "--engine",
    type=click.Choice(["docker", "local", "apptainer"], case_sensitive=False),
    help="Default: Docker where a daemon answers, else local.",
)
base_option = click.option(
    "--base-image",
    envvar="MPI_MATRIX_BASE_IMAGE",
    metavar="IMAGE",
    help="Build on this Debian 12 image.  [env: MPI_MATRIX_BASE_IMAGE]",
)


def several(*options: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return apply
