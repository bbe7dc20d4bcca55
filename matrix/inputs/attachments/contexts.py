"""Recognises a bundle's build context, whose sources are not the whole of its cell."""

import json
import os
from contextlib import suppress
from pathlib import Path

from matrix.core.errors import UsageError
from matrix.core.protocol.staging import ABOUT, DESCRIPTION, OURS


def refuse_a_context(path: Path) -> None:
    """Raise UsageError for a context, and for any part of its cell."""
    for cell in (path / "cell", path, *path.parents):
        about = cell.parent / "tools" / ABOUT
        # Some tools that carry a folder drop its hidden files.
        if os.path.isfile(cell / DESCRIPTION) or (cell.name == "cell" and os.path.isfile(about)):
            raise UsageError(
                f"{cell} is part of a bundle's context, and its files alone would run without the"
                " cell's ranks, arguments, variables, settings and environment. To see the cell,"
                " run `docker build` on the context. To try another MPI, copy the files to a folder"
                f" of their own, without {OURS}, and run them with {_how_it_ran(about)}"
            )


def _how_it_ran(about: Path) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):
        facts = json.loads(about.read_bytes())["facts"]
        lines = [f"{key}: {facts[key]}" for key in ("compile", "launch", "command") if key in facts]
        return "; ".join([f"the options of {facts['cell']}", *lines])
    return "the cell's options"
