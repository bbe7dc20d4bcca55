"""Prints the rows of `list`, as a table or as JSON."""

import json
from collections.abc import Sequence
from typing import Any

import click

from matrix.core.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")


def print_rows(rows: Sequence[dict[str, Any]], columns: list[str], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(rows, indent=1))
        return
    table = [[_text(row[column]) for column in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    click.echo(printable("\n".join(lines)))


def _text(value: str | list[str]) -> str:
    return value if isinstance(value, str) else " ".join(value)
