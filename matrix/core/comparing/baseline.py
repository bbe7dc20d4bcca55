"""Judges a run that passed against what the reference build gave."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from matrix.core.comparing.noise import Change, Runs, changes
from matrix.core.comparing.output import ChangedFile, ChangedLine, excerpts, without_contents
from matrix.core.comparing.usage import leaks
from matrix.core.protocol.comparison import FILES, LEFT_OUT, MEMORY, OUTPUT, Baseline, Difference
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report

TOO_UNSTEADY = "the output is too unsteady to compare: most of it changes from run to run"
UNSTEADY_FILES = "these files are too unsteady to compare, since they change from run to run"
UNDECIDED = "not compared: the output differs, and no experiment could tell whether that is noise"
_FILES_NAMED = 5
_LENGTH_IN_A_REASON = 100
_MOST_LINES_IN_THE_LOG = 5000


def changes_from(baseline: Baseline, report: Report) -> Iterator[Change]:
    """Yield the differences in the aspects that are judged."""
    if not report.product or {OUTPUT, FILES}.isdisjoint(baseline.aspects):
        return
    reference = Runs(baseline.products, baseline.tolerance)
    for change in changes(reference, Runs([report.product, *baseline.own], baseline.tolerance)):
        if (OUTPUT if isinstance(change.what, ChangedLine) else FILES) in baseline.aspects:
            yield change


def compare_to_baseline(report: Report, baseline: Baseline) -> Report:
    """Return the report as `wrong` if it differs, as `broken` if that is undecided, or as it is."""
    found = list(changes_from(baseline, report))
    certain = [each.what for each in found if each.is_certain or not baseline.is_measured]
    reference = baseline.reference
    if certain and isinstance(certain[0], ChangedFile):
        difference = Difference(reference, *certain[0])
        return replace(report, diagnosis=Diagnosis(Cause.FILE_DIFFERS, difference=difference))
    if lines := [each for each in certain if isinstance(each, ChangedLine)]:
        shown = excerpts(lines[0], _LENGTH_IN_A_REASON)
        difference = Difference(reference, lines[0].process, *shown)
        diagnosis = Diagnosis(Cause.OUTPUT_DIFFERS, difference=difference)
        return replace(report, diagnosis=diagnosis, notes=_listing(lines, reference))
    expected = baseline.steady_growth
    if MEMORY in baseline.aspects and expected is not None and leaks(report.usage, expected):
        difference = Difference(reference, amounts=(expected, report.usage.steady_growth or 0))
        return replace(report, diagnosis=Diagnosis(Cause.MEMORY_GROWS, difference=difference))
    return replace(report, diagnosis=Diagnosis(Cause.SETUP, UNDECIDED)) if found else report


def _listing(changed: list[ChangedLine], reference: str) -> str:
    lines = []
    shown = changed[:_MOST_LINES_IN_THE_LOG]
    for process, own in itertools.groupby(shown, lambda change: change.process):
        lines.append(f"--- {process}: what {reference} printed, against what this build did")
        for change in own:
            lines.append(f"expected: {'(no line)' if change.left is None else change.left}")
            lines.append(f"actual:   {'(no line)' if change.right is None else change.right}")
    if len(changed) > len(shown):
        lines.append(f"[{len(changed) - len(shown)} more lines differ]")
    return "\n".join(lines)


def agreement_warnings(report: Report, baseline: Baseline) -> list[str]:
    """Return what an agreement with the baseline leaves unsaid."""
    output, aspects = report.product, baseline.aspects
    found = []
    if output and OUTPUT in aspects:
        if not output.lines and len(aspects) == 1:
            found.append("the program printed nothing, so there was nothing to compare")
        if any(LEFT_OUT in lines for lines in output.lines.values()):
            found.append("the output is so long that only its start and its end were compared")
        if Runs(baseline.products, baseline.tolerance).is_too_unsteady:
            found.append(TOO_UNSTEADY)
    if output and FILES in aspects:
        if not output.files:
            found.append("the program left no file in its working folder, so none was compared")
        if unsteady := Runs(baseline.products, baseline.tolerance).noise.files:
            found.append(f"{UNSTEADY_FILES}: {', '.join(sorted(unsteady)[:_FILES_NAMED])}")
    if MEMORY in aspects and None in (report.usage.steady_growth, baseline.steady_growth):
        found.append("memory was not compared, since no rank was followed up to MPI_Finalize")
    return found


def for_a_bundle(baseline: Baseline, report: Report) -> Baseline:
    """Return the baseline with the judged run, and with only the file that shows the difference."""
    difference, (first, *others) = report.diagnosis.difference, baseline.products
    first = without_contents(first, but=difference.subject if difference else "")
    own = [*filter(None, [report.product]), *baseline.own]
    products = [first, *map(without_contents, others)]
    return replace(baseline, products=products, own=list(map(without_contents, own)))
