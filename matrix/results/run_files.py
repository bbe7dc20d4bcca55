"""Stores, reads and copies a run's files in its cell's folder: kept files and compared output."""

import base64
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace

from matrix.core.adapters import adapter_for
from matrix.core.errors import UsageError
from matrix.core.files import write_atomically
from matrix.core.model.digest import digest
from matrix.core.model.result import KEPT, Run
from matrix.core.model.tree import Tree
from matrix.core.protocol.archive import is_plain
from matrix.core.protocol.comparison import Baseline, CapturedOutput
from matrix.results.folder import ResultsFolder, ResultsWriter


def store_kept(
    files: Mapping[str, str], stem: str, folder: ResultsWriter, tree: Tree | None = None
) -> tuple[tuple[str, ...], list[str]]:
    """Store a report's files. Return their names in the folder, and warnings about any others.

    One that came with the reproducer's `tree` stays as private as it was.
    """
    top = f"{stem}{KEPT}"
    folder.clear_kept(top)
    stored: dict[int, str] = {}  # by inode
    warnings = []
    for name, content in files.items():
        # Somebody else's program chose the name.
        if not is_plain(name):
            warnings.append(f"{name!r} was not kept: it is no name inside the working folder")
            continue
        try:
            path = folder.file(top + name)
            if path.exists() and path.stat().st_ino in stored:
                warnings.append(f"{name} was not kept: this disk takes it for another kept file")
                continue
            mode = tree.mode_of(name) if tree and name in tree else 0o666
            write_atomically(path, base64.b64decode(content), mode)
            stored[path.stat().st_ino] = top + name
        except OSError as error:
            warnings.append(f"{name} was not kept: {error.strerror}")
        except (UsageError, ValueError) as error:
            warnings.append(f"{name!r} was not kept: {error}")
    return tuple(stored.values()), warnings


def store_product(
    product: CapturedOutput, stem: str, folder: ResultsWriter
) -> tuple[str | None, str]:
    """Return the file's name, which an empty product does without, and the product's digest."""
    files = product.files or {}
    name = None
    if product.lines or files:
        name = folder.write(f"{stem}.product.json", json.dumps(asdict(product)).encode())
    return name, digest(product.lines, {n: file.blocks for n, file in files.items()})


def read_product(run: Run, read: Callable[[str], str]) -> CapturedOutput | None:
    """Return None if the file is missing or damaged. The run then takes no part in comparing."""
    if run.product is None:
        return CapturedOutput({}, [], experiment=run.experiment) if run.product_digest else None
    try:
        output = adapter_for(CapturedOutput).validate_python(json.loads(read(run.product)))
    except (ValueError, RecursionError):
        return None
    return replace(output, experiment=run.experiment)


def store_baseline(baseline: Baseline, stem: str, folder: ResultsWriter) -> str:
    return folder.write(f"{stem}.baseline.json", json.dumps(asdict(baseline)).encode())


def read_baseline(name: str, read: Callable[[str], str]) -> Baseline:
    try:
        return adapter_for(Baseline).validate_python(json.loads(read(name)))
    except (ValueError, RecursionError):
        raise UsageError(f"{name} is missing or damaged; run the cell again") from None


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
        if part.has(name):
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
