"""Lists what is known about one cell, as named lines of text."""

import shlex
from collections import Counter

from matrix.core.model.build import Build, FromSource
from matrix.core.model.result import Result
from matrix.core.protocol.verdict import Verdict
from matrix.core.text import plural, with_detail
from matrix.platforms.families.configure import configure_line
from matrix.reports.findings import check_facts
from matrix.reports.layout import OUT_OF_TIME, rate_of
from matrix.reports.measures import measure_facts
from matrix.reports.remarks import (
    earlier_failure_note,
    failed_attempt_note,
    standing_failure_note,
    superseded_note,
)
from matrix.results.cases import is_script
from matrix.results.suites import scores_of
from matrix.results.timeouts import only_ran_out_of_time

_REPLACED_RUNS_LISTED = 3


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
            "verdict": verdict,
            "reason": result.reason,
            "note": standing_failure_note(result),
            "tests": _test_counts(result),
            **check_facts(result),
            "warning": "\n".join(result.warnings),
            **measure_facts(result),
            **other_run_facts(result),
            "earlier": "\n".join(map(earlier_failure_note, result.earlier_failures)),
            "expected": with_detail(expected, result.expected_reason),
            "upstream": result.source.upstream,
        }
    )


def other_run_facts(result: Result) -> dict[str, str]:
    """Return what is known of the runs that do not count towards the verdict."""
    replaced = [superseded_note(run) for run in result.superseded[:_REPLACED_RUNS_LISTED]]
    if unlisted := result.superseded[_REPLACED_RUNS_LISTED:]:
        replaced.append(f"and {plural(len(unlisted), 'more such run')}")
    facts = {"first try": "\n".join(replaced)}
    if result.failed_attempt:
        facts["later try"] = failed_attempt_note(result.failed_attempt)
        facts["evidence"] = f"from {result.finished}" if result.finished else ""
    return _known(facts)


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
            "guests": ran.guests,
            "image": image,
            "host": f"{ran.engine}, {ran.platform}, kernel {ran.kernel}, {ran.cores} cores",
            "proved": "\n".join(ran.proved),
            "preloaded": "\n".join(ran.preloaded),
            "compile": ran.compile,
            "command" if is_script(result) else "launch": ran.command,
        }
    )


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


def _known(facts: dict[str, str]) -> dict[str, str]:
    return {name: text for name, text in facts.items() if text}
