"""Words how the passing cells of a row differ, and shows their first lines side by side."""

import itertools
import string
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from matrix.core.comparing.baseline import TOO_UNSTEADY, UNSTEADY_FILES
from matrix.core.comparing.output import ChangedFile, ChangedLine, excerpts
from matrix.core.model.result import Result
from matrix.core.protocol.comparison import MEMORY, TIME, Difference
from matrix.core.protocol.reason import describe_changed_file
from matrix.core.text import one_line, plural, printable
from matrix.results.outputs import (
    OutputGroup,
    Read,
    Row,
    amount_of,
    best_first,
    growth_warnings,
    rows,
    rows_without_a_reference,
)

OUTPUTS_DIFFER = "outputs differ"
KEY = "A, B: cells of a row with one letter printed the same"
NO_LINE = "(no line)"
_BUILDS_NAMED = 4
_MOST_LINES = 5000
_MOST_FILES = 20
_ROWS_SHOWN, _GROUPS_SHOWN, _LINES_SHOWN, _FILES_SHOWN = 10, 3, 4, 3
_NARROWEST_SIDE = 16
_UNDECIDED = "Not compared in full: this may be noise, as the runs that would tell are lacking."
_NAME_A_REFERENCE = "To make a difference `wrong`, name a build that you trust with --compare."
_ALONE = "was not compared, since no other build passed; name a reference with --compare"


@dataclass(frozen=True)
class Contrast:
    """One group of a row beside the largest."""

    letter: str
    lines: list[ChangedLine]
    more_lines: int
    files: list[str]  # a sentence for each
    is_certain: bool


@dataclass(frozen=True)
class RowDifference:
    label: str
    members: dict[str, str]  # the builds that each letter stands for
    contrasts: list[Contrast]
    advice: str


class Outputs:
    """Compares some results once, for all of a report on them."""

    def __init__(self, results: Sequence[Result], read: Read) -> None:
        self.letters: dict[str, str] = {}  # by the cell's id
        self.differences: list[RowDifference] = []
        self.doubts = list(_doubts_about_the_best(results))
        for row in rows(results, read):
            label = " ".join(row.case)
            if row.differs:
                self.differences.append(self._difference(label, row))
            if row.is_too_unsteady:
                self.doubts.append(f"{label}: {TOO_UNSTEADY}")
            if row.unsteady_files:
                names = ", ".join(sorted(row.unsteady_files)[:_MOST_FILES])
                self.doubts.append(f"{label}: {UNSTEADY_FILES}: {names}")

    @property
    def summary(self) -> str:
        """Return what the totals under a grid must add."""
        if not self.differences:
            return ""
        return f"; {OUTPUTS_DIFFER} in {plural(len(self.differences), 'row')}"

    def _difference(self, label: str, row: Row) -> RowDifference:
        groups = dict(zip(_letters(), row.groups, strict=False))
        for letter, group in groups.items():
            self.letters |= dict.fromkeys((result.id for result in group.results), letter)
        has_environments = len({result.env for result in row.results}) > 1
        members = {letter: _members(group, has_environments) for letter, group in groups.items()}
        first, *others = groups.items()
        contrasts = [_contrast(first[1], letter, group) for letter, group in others]
        advice = _NAME_A_REFERENCE if all(each.is_certain for each in contrasts) else _UNDECIDED
        return RowDifference(label, members, contrasts, advice)


def _letters() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_uppercase, repeat=length))


def _members(group: OutputGroup, with_environments: bool) -> str:
    names = [f"{r.mpi}/{r.env}" if with_environments else r.mpi for r in group.results]
    if len(names) > _BUILDS_NAMED + 1:
        return f"{', '.join(names[:_BUILDS_NAMED])} and {len(names) - _BUILDS_NAMED} more"
    return ", ".join(names)


def _contrast(first: OutputGroup, letter: str, group: OutputGroup) -> Contrast:
    changes = first.changes_to(group)
    lines = [each.what for each in changes if isinstance(each.what, ChangedLine)]
    files = [each.what for each in changes if isinstance(each.what, ChangedFile)][:_MOST_FILES]
    said = [f"In {letter}, {describe_changed_file(Difference('A', *file))}" for file in files]
    is_certain = all(each.is_certain for each in changes)
    return Contrast(letter, lines[:_MOST_LINES], len(lines[_MOST_LINES:]), said, is_certain)


def _doubts_about_the_best(results: Sequence[Result]) -> Iterator[str]:
    for aspect in (TIME, MEMORY):
        for row in rows_without_a_reference(results, aspect):
            for best in best_first(row, aspect)[:1]:
                said = growth_warnings(best.representative_run.usage) if aspect == MEMORY else []
                if all(each is best or amount_of(each, aspect) is None for each in row):
                    said.append(f"{aspect} {_ALONE}")
                yield from (f"{best.id}: {warning}" for warning in said)


def differences(outputs: Outputs, width: int) -> Iterator[Text]:
    """Yield the lines of each row that differs, with an empty one after it."""
    for row in outputs.differences[:_ROWS_SHOWN]:
        yield from _row(row, width)
        yield Text()
    if more := outputs.differences[_ROWS_SHOWN:]:
        yield Text(f"The page shows how {OUTPUTS_DIFFER} in {plural(len(more), 'more row')}.")
        yield Text()
    for doubt in outputs.doubts[:_ROWS_SHOWN]:
        yield from _wrapped(f"warning: {doubt}", width, "", "yellow")
        yield Text()


def _row(row: RowDifference, width: int) -> Iterator[Text]:
    yield from _wrapped(f"{OUTPUTS_DIFFER}: {row.label}", width, "", "bold yellow")
    for letter, members in list(row.members.items())[: _GROUPS_SHOWN + 1]:
        yield from _wrapped(f"{letter}: {members}", width, "  ")
    for contrast in row.contrasts[:_GROUPS_SHOWN]:
        yield from _table(contrast, width)
        for sentence in contrast.files[:_FILES_SHOWN]:
            yield from _wrapped(sentence, width, "  ")
    if more := row.contrasts[_GROUPS_SHOWN:]:
        yield Text(f"  The page has {plural(len(more), 'more group')}.", "dim")
    yield from _wrapped(row.advice, width, "  ", "dim")


def _table(contrast: Contrast, width: int) -> Iterator[Text]:
    shown = contrast.lines[:_LINES_SHOWN]
    if not shown:
        return
    margin = max(cell_len(one_line(change.process)) for change in shown)
    side = max((width - margin - 7) // 2, _NARROWEST_SIDE)
    rows = [("", "A", contrast.letter)]
    rows += [(one_line(change.process), *_sides(change, side)) for change in shown]
    widest = max(cell_len(left) for _, left, _ in rows)
    for process, left, right in rows:
        start = f"  {process}{' ' * (margin - cell_len(process))}  "
        gap = " " * (widest - cell_len(left))
        style = "" if process else "bold"
        yield Text.assemble((start, "dim"), (left + gap, style), (" | ", "dim"), (right, style))
    if more := len(contrast.lines) - len(shown) + contrast.more_lines:
        yield Text(f"  The page has {plural(more, 'more such line')}.", "dim")


def _sides(change: ChangedLine, length: int) -> tuple[str, str]:
    left, right = (
        NO_LINE if text is None else printable(text).replace("\t", " ")
        for text in excerpts(change, length - 2)
    )
    return left, right


def _wrapped(text: str, width: int, indent: str, style: str = "") -> Iterator[Text]:
    later = f"{indent}    "
    for line in textwrap.wrap(
        one_line(text), width, initial_indent=indent, subsequent_indent=later
    ):
        yield Text(line, style)
