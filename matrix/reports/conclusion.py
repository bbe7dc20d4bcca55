"""Words the answer to "is it my bug?", for a terminal and in Markdown."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.text import Text

from matrix.core.model.answers import BlameAnswer, Check
from matrix.core.protocol.diagnosis import Finding, Verdict
from matrix.core.text import one_line, plural, with_detail
from matrix.platforms.settings import CHECKERS
from matrix.reports.facts import MOST_FINDINGS, LineReader, as_text, finding_heading, listing_of
from matrix.reports.markup import clipped, code, fenced, with_and
from matrix.results.cases import grouped

_COVERS = {
    "mpi": "the use of MPI",
    "asan": "memory accesses, buffer sizes and undefined behaviour",
    "valgrind": "uninitialised values, and memory accesses inside the MPI",
}
_OTHER_RUNS = "paths and message orders that these runs did not take, and the program's own logic"
_MOST_LISTED = 8
_LONGEST_TEXT = 500


def headline(answer: BlameAnswer) -> str:
    errors = answer.errors
    if errors:
        first = errors[0]
        where = f"{first.kind} at {first.location}" if first.location else first.kind
        more = f", and {plural(len(errors) - 1, 'more error')}" if errors[1:] else ""
        return f"The program is at fault: {where}{more}."
    if not answer.was_checked:
        return "The program was not checked, so nothing is known about it."
    if answer.findings:
        others = plural(len(answer.findings), "other finding")
        return f"No error of the program was found, but see the {others}."
    return "No error of the program was found."


def coverage(answer: BlameAnswer, told: str = "") -> dict[str, list[str]]:
    """Return lists under their titles: what was checked, what failed anyway, and what was not.

    `told` is a reason that the reader has been given.
    """
    checked, unchecked = [], []
    for checker in CHECKERS:
        own = [check for check in answer.checks if check.checker == checker]
        if builds := _named(check.mpi for check in own if check.followed):
            checked.append(f"{_COVERS[checker]} ({checker}, on {builds})")
        elif not own and answer.was_checked:
            unchecked.append(f"{_COVERS[checker]}; --set check={checker} does that")
    reasons: dict[tuple[str, str], list[str]] = {}  # the builds, by checker and reason
    failed: dict[str, str] = {}
    for check in answer.checks:
        if check.followed:
            unchecked += check.not_checked
        else:
            reasons.setdefault((check.checker, _why_unchecked(check)), []).append(check.mpi)
        if check.failed:
            why = "as reported" if told and check.reason == told else check.reason
            failed.setdefault(check.mpi, with_detail(f"{check.rate} on {check.mpi}", why))
    unchecked += [f"{name} on {_named(each)}: {why}" for (name, why), each in reasons.items()]
    if answer.was_checked:
        unchecked.append(_OTHER_RUNS)
    lists = {
        "Checked": checked,
        "It failed all the same, and was checked only up to there": list(failed.values()),
        "Not checked": unchecked,
    }
    return {title: _shortened(items) for title, items in lists.items() if items}


def folded(answers: list[BlameAnswer]) -> list[tuple[str, BlameAnswer]]:
    """Return each conclusion with its name. Clean programs share one, and errors come last."""
    if len(answers) == 1:
        return [("", answers[0])]
    alike = grouped(filter(_is_clean, answers), lambda answer: repr(coverage(answer)))
    others = sorted((a for a in answers if not _is_clean(a)), key=lambda a: bool(a.errors))
    groups = [*alike.values(), *([each] for each in others)]
    return [(_named(each.repro for each in group), group[0]) for group in groups]


def for_a_terminal(
    answer: BlameAnswer, read_line: LineReader, width: int, command: Callable[..., str], name: str
) -> Iterator[Text]:
    """Yield the findings, and then the conclusion. `name` tells one reproducer from others."""
    errors = answer.errors
    shown = (errors or answer.findings)[:MOST_FINDINGS]
    for finding in shown:
        yield from _finding(finding, answer, read_line, width)
        yield Text()
    if rest := len(answer.findings) - len(shown):
        stored = [cell.id for cell in answer.cells]
        having = (each.cell for each in answer.checks_with(answer.findings[-1]))
        show = one_line(command("show", next((c for c in having if c in stored), stored[0])))
        yield Text(f"The page has {plural(rest, 'more finding')}; or see {show}\n")
    if not errors:
        for title, items in coverage(answer).items():
            yield Text(f"{title}:")
            for item in items:
                yield from _wrapped(item, width, "  - ", "    ")
        yield Text()
    style = "bold green" if answer.was_checked and not answer.findings else "bold yellow"
    said = f"{name}: {headline(answer)}" if name else headline(answer)
    yield Text(one_line(said), "bold red" if errors else style)


def in_markdown(answer: BlameAnswer, read_line: LineReader, limit: int, told: str = "") -> str:
    errors = answer.errors
    findings = errors or answer.findings
    listed = fenced(clipped(as_text(findings, read_line), limit)) if findings else ""
    if errors:
        return f"**The program is at fault.** `mpi-matrix check` found:\n\n{listed}"
    parts = [listed, f"**{headline(answer)}**"]
    for title, items in coverage(answer, told).items():
        parts.append("\n".join([f"{title}:", "", *(f"- {code(item)}" for item in items)]))
    return "\n\n".join(filter(None, parts))


def suggestion(command: str, families: Sequence[str]) -> str:
    """Return the one line under a failing grid. `families` are unrelated, and all fail alike."""
    if not families:
        return f"Is it the program's own bug? Ask: {command}"
    return f"{with_and(families)} fail alike, so suspect the program first: {command}"


def _finding(
    finding: Finding, answer: BlameAnswer, read_line: LineReader, width: int
) -> Iterator[Text]:
    yield Text(finding_heading(finding), "bold red" if finding.accuses_the_program else "yellow")
    yield from _wrapped(finding.message, width, "  ", "  ")
    for line in listing_of(finding, read_line):
        yield Text(f"    {line}", "dim" if line.startswith(" ") else "cyan")
    if finding.mend:
        yield from _wrapped(f"Usual fix: {finding.mend}", width, "  ", "  ")
    builds = ", ".join(dict.fromkeys(check.mpi for check in answer.checks_with(finding)))
    yield from _wrapped(f"Found by {finding.checker}, on {builds}.", width, "  ", "  ", "dim")


def _wrapped(text: str, width: int, first: str, later: str, style: str = "") -> Iterator[Text]:
    wrapper = textwrap.TextWrapper(width, first, later, break_on_hyphens=False)
    return (Text(line, style) for line in wrapper.wrap(one_line(text)))


def _is_clean(answer: BlameAnswer) -> bool:
    return answer.was_checked and not answer.findings and not any(c.failed for c in answer.checks)


def _why_unchecked(check: Check) -> str:
    if check.inactive and check.verdict.is_judged:
        return with_detail(f"{check.inactive}. The run gave `{check.verdict}`", check.reason)
    if check.verdict is Verdict.NOBUILD:
        return with_detail("the program does not build", check.reason)
    return check.reason


def _named(names: Iterable[str]) -> str:
    return ", ".join(_shortened(names))


def _shortened(items: Iterable[str]) -> list[str]:
    distinct = [item[:_LONGEST_TEXT] for item in dict.fromkeys(items)]
    if len(distinct) > _MOST_LISTED:
        return [*distinct[: _MOST_LISTED - 1], f"and {len(distinct) - _MOST_LISTED + 1} more"]
    return distinct
