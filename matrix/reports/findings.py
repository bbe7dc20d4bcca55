"""Words one finding of a checker, with the lines of source that it is about."""

from collections.abc import Callable, Sequence

from matrix.core.model.result import Result
from matrix.core.protocol.finding import Blame, Finding, Severity
from matrix.core.protocol.reason import describe_ranks
from matrix.core.text import one_line, plural, printable, with_detail

# It takes a `file:line`, and returns that line's text if the file is known.
LineReader = Callable[[str], str]
MOST_FINDINGS = 10
_LONGEST_LINE = 200
_MOST_SITES = 6
_LABELS = {
    (Severity.ERROR, Blame.PROGRAM): "error of the program",
    (Severity.ERROR, Blame.LIBRARY): "error inside the MPI",
    (Severity.ERROR, Blame.UNKNOWN): "error of the program or of the MPI",
    (Severity.WARNING, Blame.PROGRAM): "warning",
    (Severity.WARNING, Blame.LIBRARY): "warning about the MPI",
    (Severity.WARNING, Blame.UNKNOWN): "warning",
}


def heading_of(finding: Finding) -> str:
    """Return what it is and where, as in `warning: leak at bug.c:8, on ranks 0-3`."""
    heading = f"{_LABELS[finding.severity, finding.blame]}: {finding.kind}"
    if finding.location:
        heading += f" at {finding.location}"
    ranks = finding.ranks or (() if finding.rank is None else (finding.rank,))
    return one_line(f"{heading}, on {describe_ranks(ranks)}" if ranks else heading)


def listing_of(finding: Finding, read_line: LineReader) -> list[str]:
    """Return the finding's own line and its other sites, each once, with who was there."""
    parts: dict[str, dict[str, list[int]]] = {finding.location: {}}
    for site in finding.sites:
        ranks = parts.setdefault(site.location, {}).setdefault(site.what, [])
        ranks += [] if site.rank is None or site.what.endswith(" here") else [site.rank]
    lines = []
    for location, whats in list(parts.items())[:_MOST_SITES]:
        if text := read_line(location) if location else "":
            lines.append(f"{one_line(location)} | {printable(text).strip()[:_LONGEST_LINE]}")
        for what, ranks in whats.items():
            said = f"{what}, on {describe_ranks(ranks)}" if ranks else what
            lines.append(f"  ^ {one_line(said)}" if text else one_line(f"{location} {said}"))
    # The program's own frames say no more than the line does.
    if finding.blame is not Blame.PROGRAM:
        lines += [f"  in {one_line(frame)[:_LONGEST_LINE]}" for frame in finding.stack]
    return lines


def as_text(
    findings: Sequence[Finding], read_line: LineReader, most: int | None = MOST_FINDINGS
) -> str:
    blocks = []
    for finding in findings[:most]:
        lines = [one_line(finding.message), *listing_of(finding, read_line)]
        if finding.mend:
            lines.append(f"Usual fix: {one_line(finding.mend)}")
        blocks.append("\n  ".join([heading_of(finding), *lines]))
    if rest := len(findings) - len(blocks):
        blocks.append(f"and {plural(rest, 'more finding')}")
    return "\n\n".join(blocks)


def check_facts(result: Result) -> dict[str, str]:
    """Return what the cell's checker did, apart from its findings."""
    checked = result.representative_run.checked
    if checked is None:
        return {}
    said = plural(len(result.findings), "finding")
    if checked.inactive:
        said = with_detail("it was not active", checked.inactive)
    return {"checker": f"{checked.checker}: {said}", "unchecked": "\n".join(checked.not_checked)}
