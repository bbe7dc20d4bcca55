"""Copies a run's files into a cell's folder, from the same results folder or from another."""

import os
from dataclasses import replace

from matrix.core.errors import UsageError
from matrix.core.model.result import KEPT, Run
from matrix.results.folder import ResultsFolder, ResultsWriter


def copy_run(run: Run, part: ResultsFolder, whole: ResultsWriter, cell: str, stem: str = "") -> Run:
    plain = replace(run, kept=()).files
    copies = {name: copy_file(name, part, whole, cell, stem) for name in plain}
    return replace(
        run,
        log=copies.get(run.log, ""),
        stacks=copies.get(run.stacks or ""),
        outputs=copies.get(run.outputs or ""),
        product=copies.get(run.product or ""),
        baseline=copies.get(run.baseline or ""),
        launches=tuple(replace(x, stacks=copies.get(x.stacks or "")) for x in run.launches),
        kept=_copy_kept(run, part, whole, cell, stem),
    )


def _copy_kept(
    run: Run, part: ResultsFolder, whole: ResultsWriter, cell: str, stem: str
) -> tuple[str, ...]:
    own_stem = os.path.splitext(run.log)[0]
    top = f"cells/{cell}/{stem or os.path.basename(own_stem)}{KEPT}"
    whole.clear_kept(top)
    copies = []
    for name in run.kept:
        if name != os.path.normpath(name) or not name.startswith(own_stem + KEPT):
            raise UsageError(f"{part.path} names {name} as a kept file, outside its run's folder")
        copy = top + name.removeprefix(own_stem + KEPT)
        copies.append(whole.write(copy, part.content(name)))
    return tuple(copies)


def copy_file(
    name: str, part: ResultsFolder, whole: ResultsWriter, cell: str, stem: str = ""
) -> str:
    """Copy a file into a cell's folder, under another stem if one is given. Return its name."""
    own_stem, dot, suffixes = os.path.basename(name).partition(".")
    copy = f"cells/{cell}/{stem or own_stem}{dot}{suffixes}"
    write = whole.write if cell in whole.results else whole.write_for_a_new_cell
    return write(copy, part.content(name))
