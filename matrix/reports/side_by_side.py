"""Shows the first lines in which a row's outputs differ, for a terminal and in Markdown."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from matrix.core.comparing.output import ChangedLine, excerpts
from matrix.core.text import one_line, plural, printable
from matrix.reports.outputs import NO_LINE, OUTPUTS_DIFFER, Contrast, Outputs, RowDifference

_ROWS_SHOWN, _GROUPS_SHOWN, _LINES_SHOWN, _FILES_SHOWN = 10, 3, 4, 3
_NARROWEST_SIDE = 16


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
