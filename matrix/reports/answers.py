"""Words each stored answer once, for the terminal, the page, Markdown and the bug report."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import assert_never

from matrix.core.model.answers import (
    AnyAnswer,
    BisectAnswer,
    BlameAnswer,
    BundleAnswer,
    CompareAnswer,
    ShrinkAnswer,
    VersionsAnswer,
)
from matrix.core.model.result import Result
from matrix.core.text import one_line, plural
from matrix.reports.conclusion import headline
from matrix.reports.releases import describe
from matrix.results.cases import case_of
from matrix.results.releases import histories

_Quote = Callable[[str], str]
_STOPPED = {"budget": "The budget ran out", "interrupt": "It was interrupted"}


@dataclass(frozen=True)
class Statement:
    subject: str  # the reproducer, with its case where the answer is about one
    cell: str  # the id of the cell that shows most of it
    headline: str
    notes: tuple[str, ...] = ()
    listing: str = ""  # a file of the results folder, to be shown with it
    accuses: bool = False


def statements(
    answer: AnyAnswer, results: Mapping[str, Result], quote: _Quote = one_line
) -> Iterator[Statement]:
    """`quote` keeps other people's words as text in the report's format."""
    cells = [results[premise.id] for premise in answer.cells]
    first = cells[0]
    case = f"{' '.join(case_of(first))}, {first.env}"
    match answer:
        case BlameAnswer():
            gravest = [check.cell for f in answer.findings[:1] for check in answer.checks_with(f)]
            cell = next((name for name in gravest if name in results), first.id)
            yield Statement(answer.repro, cell, headline(answer), accuses=bool(answer.errors))
        case VersionsAnswer():
            for history in histories(cells):
                said, *notes = describe(history, quote)
                yield Statement(case, [*history.failures, *history.cells][0].id, said, tuple(notes))
        case BisectAnswer():
            yield Statement(case, first.id, *_bisected(answer, quote))
        case ShrinkAnswer():
            yield Statement(case, first.id, *_shrunk(answer, first, quote), listing=answer.source)
        case BundleAnswer():
            shows = "gives" if answer.reproduced else f"does not give `{first.verdict}`, but"
            if answer.other_failure:
                shows = "does not show this failure, but another"
            said = f"The image of {quote(first.mpi)} {shows} `{answer.verdict}`:"
            yield Statement(case, first.id, said, (quote(answer.command),))
        case CompareAnswer():
            pass
        case _:
            assert_never(answer)


def size_of(lines: int, ranks: int) -> str:
    return f"{plural(lines, 'line')}, {plural(ranks, 'rank')}"


def _bisected(answer: BisectAnswer, quote: _Quote) -> tuple[str, tuple[str, ...]]:
    what = "The fixing commit" if answer.fixes else "The first bad commit"
    said = f"{what} is:" if answer.commit else f"{what} is hidden by skipped ones, among:"
    commits = (quote(f"{commit} {subject}") for commit, subject in answer.candidates.items())
    return said, (*commits, f"Each commit ran {answer.runs} times or more.")


def _shrunk(answer: ShrinkAnswer, original: Result, quote: _Quote) -> tuple[str, tuple[str, ...]]:
    before = size_of(answer.original_lines, original.ranks)
    notes = [f"It fails alike on {quote(original.mpi)}, and passes on {quote(answer.good)}."]
    if answer.stopped_by:
        notes.append(f"{_STOPPED[answer.stopped_by]}; this is the best so far.")
    if (answer.reproducer.digest, answer.ranks) == (original.source.digest, original.ranks):
        return f"No smaller program was found than its {before}.", tuple(notes)
    return f"Shrunk from {before} to {size_of(answer.lines, answer.ranks)}.", tuple(notes)
