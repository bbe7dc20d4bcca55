"""Words the answer to "is it my bug?", for a terminal and in Markdown."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.text import Text

from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Finding, Verdict
from matrix.core.text import one_line, plural, with_detail
from matrix.platforms.settings import CHECKERS
from matrix.reports.facts import MOST_FINDINGS, LineReader, as_text, finding_heading, listing_of
from matrix.reports.markup import clipped, code, fenced
from matrix.results.checks import CheckSummary, checker_of, was_checked

_COVERS = {
    "mpi": "the use of MPI",
    "asan": "memory accesses, buffer sizes and undefined behaviour",
    "valgrind": "uninitialised values, and memory accesses inside the MPI",
}
_OTHER_RUNS = "paths and message orders that these runs did not take, and the program's own logic"
_MOST_LISTED = 8
_LONGEST_TEXT = 500


def headline(summary: CheckSummary) -> str:
    errors = summary.errors
    if errors:
        first = errors[0]
        where = f"{first.kind} at {first.location}" if first.location else first.kind
        more = f", and {plural(len(errors) - 1, 'more error')}" if errors[1:] else ""
        return f"The program is at fault: {where}{more}."
    if not summary.checked:
        return "The program was not checked, so nothing is known about it."
    if summary.findings:
        others = plural(len(summary.findings), "other finding")
        return f"No error of the program was found, but see the {others}."
    return "No error of the program was found."


def coverage(summary: CheckSummary) -> dict[str, list[str]]:
    """Return lists under their titles: what was checked, what failed anyway, and what was not."""
    checked, unchecked = [], []
    for checker in CHECKERS:
        own = [result for result in summary.results if checker_of(result) == checker]
        if builds := _builds([result for result in own if was_checked(result)]):
            checked.append(f"{_COVERS[checker]} ({checker}, on {builds})")
        elif not own and summary.checked:
            unchecked.append(f"{_COVERS[checker]}; --set check={checker} does that")
    reasons: dict[tuple[str, str], list[Result]] = {}
    for result in summary.results:
        account = result.representative_run.checked
        if not was_checked(result):
            reasons.setdefault((checker_of(result), _why_unchecked(result)), []).append(result)
        elif account:
            unchecked += account.not_checked
    unchecked += [f"{name} on {_builds(each)}: {why}" for (name, why), each in reasons.items()]
    failed: dict[str, str] = {}
    for result in summary.failed:
        failed.setdefault(result.mpi, with_detail(f"{result.rate} on {result.mpi}", result.reason))
    if summary.checked:
        unchecked.append(_OTHER_RUNS)
    lists = {
        "Checked": checked,
        "It failed all the same, and was checked only up to there": list(failed.values()),
        "Not checked": unchecked,
    }
    return {title: _shortened(items) for title, items in lists.items() if items}


def folded(summaries: list[CheckSummary]) -> list[tuple[str, CheckSummary]]:
    """Return each conclusion with its name. Clean programs share one, and errors come last."""
    if len(summaries) == 1:
        return [("", summaries[0])]
    clean = [each for each in summaries if each.checked and not (each.findings or each.failed)]
    others = sorted((s for s in summaries if s not in clean), key=lambda s: bool(s.errors))
    alike: dict[str, list[CheckSummary]] = {}
    for summary in clean:
        alike.setdefault(repr(coverage(summary)), []).append(summary)
    groups = [*alike.values(), *([each] for each in others)]
    return [(_programs(group), group[0]) for group in groups]


def for_a_terminal(
    summary: CheckSummary, read_line: LineReader, width: int, name: str = ""
) -> Iterator[Text]:
    """Yield the findings, and then the conclusion. `name` tells one reproducer from others."""
    errors = summary.errors
    shown = (errors or summary.findings)[:MOST_FINDINGS]
    for finding in shown:
        yield from _finding(finding, summary, read_line, width)
        yield Text()
    if rest := len(summary.findings) - len(shown):
        yield Text(f"`mpi-matrix show CELL` and the page have {plural(rest, 'more finding')}.\n")
    if not errors:
        for title, items in coverage(summary).items():
            yield Text(f"{title}:")
            for item in items:
                yield from _wrapped(item, width, "  - ", "    ")
        yield Text()
    style = "bold green" if summary.checked and not summary.findings else "bold yellow"
    said = f"{name}: {headline(summary)}" if name else headline(summary)
    yield Text(one_line(said), "bold red" if errors else style)


def in_markdown(summary: CheckSummary, read_line: LineReader, limit: int) -> str:
    errors = summary.errors
    findings = errors or summary.findings
    listed = fenced(clipped(as_text(findings, read_line), limit)) if findings else ""
    if errors:
        return f"**The program is at fault.** `mpi-matrix check` found:\n\n{listed}"
    parts = [listed, f"**{headline(summary)}**"]
    for title, items in coverage(summary).items():
        parts.append("\n".join([f"{title}:", "", *(f"- {code(item)}" for item in items)]))
    return "\n\n".join(filter(None, parts))


def suggestion(command: str, families: Sequence[str]) -> str:
    """Return the one line under a failing grid. `families` are unrelated, and all fail alike."""
    if not families:
        return f"Is it the program's own bug? Ask: {command}"
    names = f"{', '.join(families[:-1])} and {families[-1]}"
    return f"{names} fail alike, so suspect the program first: {command}"


def _finding(
    finding: Finding, summary: CheckSummary, read_line: LineReader, width: int
) -> Iterator[Text]:
    yield Text(finding_heading(finding), "bold red" if finding.accuses_the_program else "yellow")
    yield from _wrapped(finding.message, width, "  ", "  ")
    for line in listing_of(finding, read_line):
        yield Text(f"    {line}", "dim" if line.startswith(" ") else "cyan")
    if finding.mend:
        yield from _wrapped(f"Usual fix: {finding.mend}", width, "  ", "  ")
    builds = ", ".join(summary.builds_with(finding))
    yield from _wrapped(f"Found by {finding.checker}, on {builds}.", width, "  ", "  ", "dim")


def _wrapped(text: str, width: int, first: str, later: str, style: str = "") -> Iterator[Text]:
    wrapper = textwrap.TextWrapper(width, first, later, break_on_hyphens=False)
    return (Text(line, style) for line in wrapper.wrap(one_line(text)))


def _why_unchecked(result: Result) -> str:
    account = result.representative_run.checked
    if account and account.inactive and result.verdict.is_judged:
        return with_detail(f"{account.inactive}. The run gave `{result.verdict}`", result.reason)
    if result.verdict is Verdict.NOBUILD:
        return with_detail("the program does not build", result.reason)
    return result.reason


def _builds(results: list[Result]) -> str:
    return ", ".join(_shortened([result.mpi for result in results]))


def _programs(summaries: list[CheckSummary]) -> str:
    return ", ".join(_shortened([each.results[0].repro for each in summaries]))


def _shortened(items: list[str]) -> list[str]:
    distinct = [item[:_LONGEST_TEXT] for item in dict.fromkeys(items)]
    if len(distinct) > _MOST_LISTED:
        return [*distinct[: _MOST_LISTED - 1], f"and {len(distinct) - _MOST_LISTED + 1} more"]
    return distinct
