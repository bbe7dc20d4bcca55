"""Judges a run that passed against what the reference build gave."""

import itertools
from dataclasses import replace

from matrix.core.comparing.files import changed_files, unsteady_files, without_contents
from matrix.core.comparing.noise import Noise
from matrix.core.comparing.output import ChangedLine, changed_lines, excerpts
from matrix.core.comparing.usage import leaks
from matrix.core.protocol.comparison import (
    FILES,
    LEFT_OUT,
    MEMORY,
    OUTPUT,
    Baseline,
    Difference,
    Product,
)
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report

TOO_UNSTEADY = "the output is too unsteady to compare: most of it changes from run to run"
UNSTEADY_FILES = "these files are too unsteady to compare, since they change from run to run"
_FILES_NAMED = 5
_LENGTH_IN_A_REASON = 100
_MOST_LINES_IN_THE_LOG = 5000


def against(report: Report, baseline: Baseline) -> Report:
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


def _by_output(report: Report, product: Product, baseline: Baseline) -> Report | None:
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


def _by_files(report: Report, product: Product, baseline: Baseline) -> Report | None:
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
