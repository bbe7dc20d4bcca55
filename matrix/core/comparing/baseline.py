"""Judges a run that passed against what the reference build gave."""

import base64
import hashlib
import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from matrix.core.comparing.output import ChangedLine, Noise, changed_lines, excerpts
from matrix.core.comparing.usage import leaks
from matrix.core.protocol.comparison import (
    BLOCK_BYTES,
    FILES,
    LEFT_OUT,
    MEMORY,
    OUTPUT,
    Baseline,
    CapturedOutput,
    Difference,
    WrittenFile,
)
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report

TOO_UNSTEADY = "the output is too unsteady to compare: most of it changes from run to run"
UNSTEADY_FILES = "these files are too unsteady to compare, since they change from run to run"
_FILES_NAMED = 5
_LENGTH_IN_A_REASON = 100
_MOST_LINES_IN_THE_LOG = 5000


def compare_to_baseline(report: Report, baseline: Baseline) -> Report:
    """Return the report as `wrong` if it differs from the baseline, and else as it is."""
    product, aspects = report.product, baseline.aspects
    found = None
    if product and OUTPUT in aspects:
        found = _by_output(report, product, baseline)
    if not found and product and FILES in aspects:
        found = _by_files(report, product, baseline)
    if not found and MEMORY in aspects:
        found = _by_memory(report, baseline)
    return found or report


def _by_output(report: Report, product: CapturedOutput, baseline: Baseline) -> Report | None:
    products, tolerance = baseline.products, baseline.tolerance
    noise = Noise(products, tolerance)
    expected, actual = noise.without_it(products[0]), noise.without_it(product)
    changes = list(changed_lines(expected, actual, tolerance))
    if not changes:
        return None
    first, reference = changes[0], baseline.reference
    difference = Difference(reference, first.process, *excerpts(first, _LENGTH_IN_A_REASON))
    diagnosis = Diagnosis(Cause.OUTPUT_DIFFERS, difference=difference)
    return replace(report, diagnosis=diagnosis, notes=_listing(changes, reference))


def _listing(changes: list[ChangedLine], reference: str) -> str:
    lines = []
    shown = changes[:_MOST_LINES_IN_THE_LOG]
    for process, own in itertools.groupby(shown, lambda change: change.process):
        lines.append(f"--- {process}: what {reference} printed, against what this build did")
        for change in own:
            lines.append(f"expected: {'(no line)' if change.left is None else change.left}")
            lines.append(f"actual:   {'(no line)' if change.right is None else change.right}")
    if len(changes) > len(shown):
        lines.append(f"[{len(changes) - len(shown)} more lines differ]")
    return "\n".join(lines)


def _by_files(report: Report, product: CapturedOutput, baseline: Baseline) -> Report | None:
    products = baseline.products
    if product.files is None or products[0].files is None:
        return None
    changes = changed_files(products[0].files, product.files, unsteady_files(products))
    first = next(changes, None)
    if first is None:
        return None
    difference = Difference(baseline.reference, *first)
    return replace(report, diagnosis=Diagnosis(Cause.FILE_DIFFERS, difference=difference))


def _by_memory(report: Report, baseline: Baseline) -> Report | None:
    expected = baseline.steady_growth
    if expected is None or not leaks(report.usage, expected):
        return None
    amounts = expected, report.usage.steady_growth or 0
    difference = Difference(baseline.reference, amounts=amounts)
    return replace(report, diagnosis=Diagnosis(Cause.MEMORY_GROWS, difference=difference))


def doubts(report: Report, baseline: Baseline) -> list[str]:
    """Return what an agreement with the baseline leaves unsaid."""
    product, products, aspects = report.product, baseline.products, baseline.aspects
    found = []
    if product and OUTPUT in aspects:
        if not product.lines and len(aspects) == 1:
            found.append("the program printed nothing, so there was nothing to compare")
        if any(LEFT_OUT in lines for lines in product.lines.values()):
            found.append("the output is so long that only its start and its end were compared")
        if Noise(products, baseline.tolerance).is_most_of_the_output:
            found.append(TOO_UNSTEADY)
    if product and FILES in aspects:
        if not product.files:
            found.append("the program left no file in its working folder, so none was compared")
        if unsteady := unsteady_files(products):
            found.append(f"{UNSTEADY_FILES}: {', '.join(sorted(unsteady)[:_FILES_NAMED])}")
    if MEMORY in aspects and None in (report.usage.steady_growth, baseline.steady_growth):
        found.append("memory was not compared, since no rank was followed up to MPI_Finalize")
    return found


def for_a_bundle(baseline: Baseline, report: Report) -> Baseline:
    """Return the baseline without the contents of the files that do not show the difference."""
    difference, products = report.diagnosis.difference, baseline.products
    kept = difference.subject if difference else ""
    slim = [without_contents(products[0], but=kept), *map(without_contents, products[1:])]
    return replace(baseline, products=slim)


_BYTES_SHOWN = 8
_PIECE = 4096


class ChangedFile(NamedTuple):
    """A changed file is one that two runs did not write alike."""

    name: str
    # The bytes from `offset` in hexadecimal, as far as they are known. None means no such file.
    left: str | None
    right: str | None
    offset: int | None = None
    is_exact: bool = True  # if not, `offset` is the start of the first block that differs


def describe_file(path: Path, with_content: bool) -> WrittenFile:
    blocks, packer, packed = [], zlib.compressobj(1), []
    with path.open("rb") as stream:
        while block := stream.read(BLOCK_BYTES):
            blocks.append(hashlib.sha256(block).hexdigest()[:16])
            if with_content:
                packed.append(packer.compress(block))
    if not with_content:
        return WrittenFile(blocks)
    return WrittenFile(blocks, base64.b64encode(b"".join([*packed, packer.flush()])).decode())


def without_contents(product: CapturedOutput, but: str = "") -> CapturedOutput:
    """Return the product with only the digests of its files, apart from the one that is named."""
    if product.files is None:
        return product
    files = {n: f if n == but else WrittenFile(f.blocks) for n, f in product.files.items()}
    return replace(product, files=files)


def unsteady_files(runs: Sequence[CapturedOutput]) -> set[str]:
    """Return the names of the files that runs of one build did not write alike."""
    written = [run.files for run in runs if run.files is not None]
    names = {name for files in written for name in files}
    return {name for name in names if len({_identity(files.get(name)) for files in written}) > 1}


def changed_files(
    left: Mapping[str, WrittenFile], right: Mapping[str, WrittenFile], unsteady: set[str]
) -> Iterator[ChangedFile]:
    for name in sorted({*left, *right} - unsteady):
        one, other = left.get(name), right.get(name)
        if one is None or other is None:
            yield ChangedFile(name, None if one is None else "", None if other is None else "")
        elif _identity(one) != _identity(other):
            yield _first_change(name, one, other)


def _identity(file: WrittenFile | None) -> tuple[str, ...] | None:
    return None if file is None else tuple(file.blocks)


def _first_change(name: str, one: WrittenFile, other: WrittenFile) -> ChangedFile:
    pairs = enumerate(zip(one.blocks, other.blocks, strict=False))
    shorter = min(len(one.blocks), len(other.blocks))
    offset = BLOCK_BYTES * next((number for number, (a, b) in pairs if a != b), shorter)
    if one.content is None or other.content is None:
        return ChangedFile(name, "", "", offset, is_exact=False)
    first, second = (zlib.decompress(base64.b64decode(x)) for x in (one.content, other.content))
    end = min(len(first), len(second))
    for step in (_PIECE, 1):
        while offset < end and first[offset : offset + step] == second[offset : offset + step]:
            offset += step
    shown = slice(offset, offset + _BYTES_SHOWN)
    return ChangedFile(name, first[shown].hex(" "), second[shown].hex(" "), offset)
