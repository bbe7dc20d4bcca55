"""Fits other people's text into a report: shortened, and in Markdown kept as mere text."""

import re
from collections.abc import Iterable

from matrix.core.text import one_line, plural, printable


def clipped(text: str, limit: int) -> str:
    """Return printable text, with its middle left out if it has more than `limit` characters."""
    text = printable(text)
    if len(text) <= limit:
        return text
    half = max(limit // 2 - 20, 1)
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"


def shortened(text: str, limit: int) -> str:
    """Return one line, without its middle if it is too long. Names often differ at their ends."""
    line = one_line(text)
    if len(line) <= limit:
        return line
    return f"{line[: limit // 2]}[...]{line[-limit // 2 :]}"


def listed(items: list[str], most: int | None, noun: str) -> list[str]:
    """Return the first items, and then a count of the others."""
    rest = len(items) - len(items[:most])
    return [*items[:most], f"and {plural(rest, f'more {noun}')}"] if rest else items


def with_and(words: Iterable[str]) -> str:
    *most, last = words
    return f"{', '.join(most)} and {last}" if most else last


def code(text: str) -> str:
    """Return a code span, the only place where GitHub leaves @names, #numbers and URLs alone."""
    text = one_line(text)
    if not text:
        return ""
    ticks = _longer_than_any_ticks(text)
    if "`" in text:
        return f"{ticks} {text} {ticks}"
    return f"{ticks}{text}{ticks}"


def fenced(text: str, language: str = "text") -> str:
    text = printable(text).strip("\n")
    fence = _longer_than_any_ticks(text).ljust(3, "`")
    return f"{fence}{language}\n{text}\n{fence}"


def table_row(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _longer_than_any_ticks(text: str) -> str:
    return "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
