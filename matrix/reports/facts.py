"""Words what is known about one cell: its outcome, provenance, findings, launches and tests."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from matrix.core.model.build import Build, FromSource
from matrix.core.model.result import EarlierFailure, LaunchResult, Result, Run, only_ran_out_of_time
from matrix.core.protocol.diagnosis import Blame, Finding, Severity, Verdict
from matrix.core.protocol.reason import describe_ranks
from matrix.core.text import in_bytes, in_seconds, one_line, plural, printable, with_detail
from matrix.platforms.families.source import configure_line
from matrix.reports.grid import (
    LONGEST_REASON,
    OUT_OF_TIME,
    further_lines,
    label_of,
    rate_of,
    reason_of,
    score_rate,
    verdict_of,
)
from matrix.reports.markup import clipped, listed, shortened
from matrix.results.cases import is_script
from matrix.results.suites import scores_of

# It takes a `file:line`, and returns that line's text if the file is known.
LineReader = Callable[[str], str]
MOST_FINDINGS = 10
MOST_LISTED = 20  # launches, or failed tests
_MOST_SITES = 6
_REPLACED_RUNS_LISTED = 3
_LONGEST_LINE = 200
_LONGEST_COMMAND = 2000
_LABELS = {
    (Severity.ERROR, Blame.PROGRAM): "error of the program",
    (Severity.ERROR, Blame.LIBRARY): "error inside the MPI",
    (Severity.ERROR, Blame.UNKNOWN): "error of the program or of the MPI",
    (Severity.WARNING, Blame.PROGRAM): "warning",
    (Severity.WARNING, Blame.LIBRARY): "warning about the MPI",
    (Severity.WARNING, Blame.UNKNOWN): "warning",
}


def outcome_facts(result: Result) -> dict[str, str]:
    verdict, seconds = rate_of(result), result.representative_run.seconds
    if seconds:
        verdict = f"{verdict}, after {seconds:g} s"
    if only_ran_out_of_time(result.representative_run):
        verdict = f"{verdict}; it {OUT_OF_TIME}"
    expected = " or ".join(result.allowed)
    return _known(
        {
            "stale": "the source has been edited since this ran" if result.stale else "",
            "pending": "a later command was to run it, and did not" if result.pending else "",
            "verdict": verdict,
            "reason": reason_of(result),
            "also": "\n".join(further_lines(result)),
            "note": _standing_failure_note(result),
            "tests": _test_counts(result),
            **_check_facts(result),
            "warning": "\n".join(result.warnings),
            **_measure_facts(result),
            **other_run_facts(result),
            "earlier": "\n".join(map(_earlier_failure_note, result.earlier_failures)),
            "expected": with_detail(expected, result.expected_reason),
            "upstream": result.source.upstream,
        }
    )


def other_run_facts(result: Result) -> dict[str, str]:
    """Return what is known of the runs that do not count towards the verdict."""
    replaced = listed(
        [*map(_superseded_note, result.superseded)], _REPLACED_RUNS_LISTED, "such run"
    )
    facts = {"first try": "\n".join(replaced)}
    if result.failed_attempt:
        facts["later try"] = _failed_attempt_note(result.failed_attempt)
        facts["evidence"] = f"from {result.finished}" if result.finished else ""
    return _known(facts)


def other_run_files(result: Result, every_try: bool = False) -> dict[str, str]:
    """Return, by their titles, the logs and stacks of the notable runs but the representative."""
    runs = {f"try {n} beside other cells": run for n, run in enumerate(result.superseded, 1)}
    if runs and not every_try:  # the first stands for all
        runs = {"the first try, beside other cells": result.superseded[0]}
    for run in result.runs:
        if run.verdict.is_trouble and run.verdict is not result.verdict:
            runs.setdefault(f"a run that gave {run.verdict}", run)
    if result.failed_attempt:
        runs["the later try"] = result.failed_attempt
    if result.reference_failure:
        runs["its reference"] = result.reference_failure
    runs |= {f"the earlier {each.run.verdict}": each.run for each in result.earlier_failures}
    files = {}
    for name, run in runs.items():
        files[f"Output of {name}"] = run.log
        if run.stacks:
            files[f"Stacks of {name}"] = run.stacks
    return files


def provenance_facts(result: Result) -> dict[str, str]:
    ran, image = result.provenance, result.image
    package = ran.package
    if ran.unpinned:
        package += " (unpinned: the catalogue lacks this release)"
    if ran.image_id:
        image += f" ({ran.image_id[:19]})"
    return _known(
        {
            "package": package,
            **_source_facts(result.build),
            "library": ran.library,
            "device": ran.device,
            "compiler": ran.compiler,
            "MPI-IO": ran.io,
            "storage": ran.mount,
            "export": ran.export,
            "guests": ran.guests,
            "image": image,
            "host": f"{ran.engine}, {ran.platform}, kernel {ran.kernel}, {ran.cores} cores",
            "proved": "\n".join(ran.proved),
            "preloaded": "\n".join(ran.preloaded),
            "compile": ran.compile,
            "command" if is_script(result) else "launch": ran.command,
        }
    )


def remarks_on(result: Result) -> Iterator[tuple[str, str]]:
    """Yield each note or warning that a reader must see beside the verdict, after its label."""
    if standing := _standing_failure_note(result):
        yield "note", standing
    for failure in result.earlier_failures:
        if (failure.run.verdict, failure.run.reason) != (result.verdict, result.reason):
            yield "note", _earlier_failure_note(failure)
    for run in result.superseded:
        if verdict_of(run) != verdict_of(result.representative_run):
            yield "note", _superseded_note(run)
    if result.failed_attempt:
        yield "note", _failed_attempt_note(result.failed_attempt)
    if theirs := result.reference_failure:
        yield "note", f"its reference gave {verdict_of(theirs)}: {theirs.reason}"
    for warning in result.warnings:
        yield "warning", warning


def finding_heading(finding: Finding) -> str:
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
    for finding in findings:
        lines = [
            finding_heading(finding),
            one_line(finding.message),
            *listing_of(finding, read_line),
        ]
        if finding.mend:
            lines.append(f"Usual fix: {one_line(finding.mend)}")
        blocks.append("\n  ".join(lines))
    return "\n\n".join(listed(blocks, most, "finding"))


def launch_list(result: Result, most: int | None = MOST_LISTED) -> str:
    """List the representative run's launches in order. Of too many, the passes go first."""
    numbered = list(enumerate(result.representative_run.launches, 1))
    failures_first = sorted(numbered, key=lambda pair: pair[1].verdict is Verdict.PASS)
    shown = failures_first[:most]
    lines = []
    for number, launch in sorted(shown, key=lambda pair: pair[0]):
        said = f"{number}. {verdict_of(launch)}, after {launch.seconds:.1f} s"
        lines.append(with_detail(said, shortened(launch.reason, LONGEST_REASON)))
        lines += [f"   {name + ':':7}{line}" for name, line in launch_facts(launch).items()]
    if rest := Counter(verdict_of(launch) for _, launch in failures_first[len(shown) :]):
        counts = ", ".join(f"{count} {verdict}" for verdict, count in rest.items())
        lines.append(f"and {rest.total()} more: {counts}")
    return "\n".join(lines)


def launch_facts(launch: LaunchResult | None) -> dict[str, str]:
    if launch is None:
        return {}
    facts = {}
    if launch.typed and launch.typed != launch.command:
        facts["typed"] = clipped(launch.typed, _LONGEST_COMMAND)
    return facts | {"ran": clipped(launch.command, _LONGEST_COMMAND)}


def failure_texts(
    result: Result,
    read: Callable[[str], str],
    limit: int | None,
    most: int | None = MOST_LISTED,
    by_hand: Callable[[str], str] = lambda test: "",  # a line to give in place of a test's launch
) -> dict[str, str]:
    """Return, by their titles, each failed test's reason and stacks, and the cell's other stacks.

    They share `limit`. A cell that is no script has at most its own stacks, under "Stacks".
    """
    run = result.representative_run
    troubles = [score for score in scores_of(result).values() if score.is_trouble]
    troubles.sort(key=lambda score: score.test.name != run.diagnosis.test)
    shown = troubles[:most]
    texts: dict[str, str] = {}
    shown_with: dict[str, str] = {}  # a file of stacks -> the test under which it is
    for number, score in enumerate(shown, 1):
        name, said = label_of(score.test.name), with_detail(score_rate(score), score.test.reason)
        facts = {"by hand": line} if (line := by_hand(score.test.name)) else {}
        parts = ["\n".join([said, *fact_lines(facts or launch_facts(score.launch))])]
        if score.test.traceback:
            parts.append(score.test.traceback)
        if score.stacks in shown_with:
            parts.append(f"Its stacks are those of {shown_with[score.stacks]}.")
        elif score.stacks:
            shown_with[score.stacks] = name
            parts.append(read(score.stacks))
        texts[f"Failed test {number}: {name}"] = "\n\n".join(parts)
    if len(troubles) > len(shown):
        rest = plural(len(troubles) - len(shown), "more failed test")
        texts["Other failed tests"] = f"Left out for length: {rest}."
    own = read(run.stacks) if run.stacks else ""
    if own and not any(own in text for text in texts.values()):
        texts["Stacks"] = own
    if not troubles and result.verdict is not Verdict.PASS:
        files = [(n, launch.stacks) for n, launch in enumerate(run.launches, 1) if launch.stacks]
        for number, file in files[:most]:
            stacks = read(file)
            if stacks != own:
                texts[f"Stacks of launch {number}"] = stacks
    return texts if limit is None else _sharing(texts, limit)


def fact_lines(facts: dict[str, str]) -> list[str]:
    return [f"{name}: {text}" for name, text in facts.items()]


def _sharing(texts: dict[str, str], limit: int) -> dict[str, str]:
    """Clip the texts to one limit in all. What a short one does not need goes to the others."""
    fitted: dict[str, str] = {}
    for title in sorted(texts, key=lambda title: len(texts[title])):
        fitted[title] = clipped(texts[title], max(limit, 0) // (len(texts) - len(fitted)))
        limit -= len(fitted[title])
    return {title: fitted[title] for title in texts}


def _check_facts(result: Result) -> dict[str, str]:
    """Return what the cell's checker did, apart from its findings."""
    checked = result.representative_run.checked
    if checked is None:
        return {}
    said = plural(len(result.findings), "finding")
    if checked.inactive:
        said = with_detail("it was not active", checked.inactive)
    return {"checker": f"{checked.checker}: {said}", "unchecked": "\n".join(checked.not_checked)}


def _measure_facts(result: Result) -> dict[str, str]:
    run, facts = result.representative_run, {}
    if run.mpi_seconds is not None:
        facts["time"] = f"{in_seconds(run.mpi_seconds)} from MPI_Init to MPI_Finalize"
    if run.peak_memory is not None:
        facts["memory"] = f"{in_bytes(run.peak_memory)} at the peak of the largest rank"
        if run.memory_growth is not None:
            facts["memory"] += f"; {in_bytes(run.memory_growth)} of growth after MPI_Init"
    if run.compared_with == result.id:
        facts["compared"] = "this is the reference"
    elif run.compared_with:
        facts["compared"] = f"with {run.compared_with}"
    return facts


def _source_facts(build: Build) -> dict[str, str]:
    source = build.origin
    if not isinstance(source, FromSource):
        return {}
    facts = {"configure": configure_line(build, source)}
    if source.lenient:
        facts["lenient"] = f"for this old release we added {shlex.join(source.lenient)}"
    return facts


def _test_counts(result: Result) -> str:
    counts = Counter(score.verdict for score in scores_of(result).values())
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])


def _superseded_note(run: Run) -> str:
    return with_detail(
        f"beside other cells it gave {verdict_of(run)}, so it ran again alone", run.reason
    )


def _failed_attempt_note(attempt: Run) -> str:
    said = f"a later try gave {attempt.verdict}, so the verdict and its evidence are older"
    return with_detail(said, attempt.reason)


def _earlier_failure_note(failure: EarlierFailure) -> str:
    rate = f" {failure.count}/{failure.out_of}" if failure.out_of > 1 else ""
    said = f"before a change to the {failure.changed} it gave {verdict_of(failure.run)}{rate}"
    return with_detail(said, failure.run.reason)


def _standing_failure_note(result: Result) -> str:
    """Explain a failure that the latest command did not meet. Return nothing for other cells."""
    verdict = result.verdict
    if not verdict.is_failure or any(run.verdict is verdict for run in result.latest_runs):
        return ""
    if result.representative_run.experiment:
        return "it failed in an unaltered run that we added, to compare or to investigate it"
    return (
        "the verdict is from an earlier command, and counts until the source, the build or the"
        " limits change. To start afresh, name another folder with --results"
    )


def _known(facts: dict[str, str]) -> dict[str, str]:
    return {name: text for name, text in facts.items() if text}
