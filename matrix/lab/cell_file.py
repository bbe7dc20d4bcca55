"""A file of resolved cells, which lets another process run them without loading anything."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path

from matrix.core.adapters import adapter_for
from matrix.core.errors import UsageError
from matrix.core.files import write_atomically
from matrix.core.model.cell import Cell
from matrix.core.model.reproducer import Reproducer
from matrix.core.model.stdin import Input

# Bytes are stored as an object with this key, which no file or variable can have as its name.
_BYTES = "\0base64"


def write_cells(path: Path, cells: Sequence[Cell]) -> None:
    """Write the cells, with each input once, and each reproducer, which its name identifies."""
    reproducers = {cell.reproducer.name: cell.reproducer for cell in cells}
    inputs = list(dict.fromkeys(cell.input for cell in cells))
    document = {
        "inputs": adapter_for(list[Input | None]).dump_python(inputs),
        "reproducers": adapter_for(dict[str, Reproducer]).dump_python(reproducers),
        "cells": [
            adapter_for(Cell).dump_python(cell, exclude={"reproducer", "input"})
            | {"reproducer": cell.reproducer.name, "input": inputs.index(cell.input)}
            for cell in cells
        ],
    }
    # Unlike pydantic's own JSON, this keeps names and arguments that are not valid UTF-8.
    write_atomically(path, json.dumps(document, default=_encode).encode(), 0o600)


def read_cells(path: Path) -> list[Cell]:
    try:
        document = json.loads(path.read_bytes(), object_hook=_decode_bytes)
        reproducers = adapter_for(dict[str, Reproducer]).validate_python(document["reproducers"])
        inputs = adapter_for(list[Input | None]).validate_python(document["inputs"])
        return [
            adapter_for(Cell).validate_python(
                cell
                | {"reproducer": reproducers[cell["reproducer"]], "input": inputs[cell["input"]]}
            )
            for cell in document["cells"]
        ]
    except OSError as error:
        raise UsageError(f"cannot read the cells in {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{path} is not a file of cells that this release wrote") from None


def _encode(value: bytes) -> object:
    return {_BYTES: base64.b64encode(value).decode()}


def _decode_bytes(table: dict[str, str]) -> object:
    if _BYTES in table:
        return base64.b64decode(table[_BYTES])
    return table
