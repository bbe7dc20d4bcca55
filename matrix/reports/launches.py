"""Words what happened inside one cell of a script: its launches, and its failed tests."""

from collections import Counter
from collections.abc import Callable

from matrix.core.model.result import LaunchResult, Result
from matrix.core.protocol.verdict import Verdict
from matrix.core.text import plural, with_detail
from matrix.reports.evidence import clipped
from matrix.reports.layout import verdict_of
from matrix.reports.suites import LONGEST_REASON, label_of, score_rate, shortened
from matrix.results.suites import Score, scores_of

MOST_LISTED = 20
LONGEST_COMMAND = 2000


def launch_list(result: Result, most: int | None = MOST_LISTED) -> str:
    """List the telling run's launches in order. If they are too many, the passes go first."""
    numbered = list(enumerate(result.representative_run.launches, 1))
    failures_first = sorted(numbered, key=lambda pair: pair[1].verdict is Verdict.PASS)
    listed = failures_first[:most]
    lines = []
    for number, launch in sorted(listed, key=lambda pair: pair[0]):
        said = f"{number}. {verdict_of(launch)}, after {launch.seconds:.1f} s"
        lines.append(with_detail(said, shortened(launch.reason, LONGEST_REASON)))
        lines += [f"   {name + ':':7}{line}" for name, line in launch_facts(launch).items()]
    if rest := Counter(verdict_of(launch) for _, launch in failures_first[len(listed) :]):
        counts = ", ".join(f"{count} {verdict}" for verdict, count in rest.items())
        lines.append(f"and {rest.total()} more: {counts}")
    return "\n".join(lines)


def launch_facts(launch: LaunchResult) -> dict[str, str]:
    facts = {}
    if launch.typed and launch.typed != launch.command:
        facts["typed"] = clipped(launch.typed, LONGEST_COMMAND)
    facts["ran"] = clipped(launch.command, LONGEST_COMMAND)
    return facts


def failure_texts(
    result: Result, read: Callable[[str], str], limit: int | None, most: int | None = MOST_LISTED
) -> dict[str, str]:
    """Return, by their titles, each failed test's reason and stacks, and the cell's other stacks.

    They share `limit`. A cell that is no script has at most its own stacks, under "Stacks".
    """
    run, diagnosis = result.representative_run, result.diagnosis
    deciding = diagnosis.test if diagnosis else ""
    troubles = [score for score in scores_of(result).values() if score.is_trouble]
    troubles.sort(key=lambda score: score.test.name != deciding)
    listed = troubles[:most]
    texts: dict[str, str] = {}
    shown_with: dict[str, str] = {}  # a file of stacks -> the test under which it is
    for number, score in enumerate(listed, 1):
        name, parts = label_of(score.test.name), [_account(score)]
        if score.stacks in shown_with:
            parts.append(f"Its stacks are those of {shown_with[score.stacks]}.")
        elif score.stacks:
            shown_with[score.stacks] = name
            parts.append(read(score.stacks))
        texts[f"Failed test {number}: {name}"] = "\n\n".join(parts)
    if len(troubles) > len(listed):
        rest = plural(len(troubles) - len(listed), "more failed test")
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
    if limit is None:
        return texts
    return _sharing(texts, limit)


def _account(score: Score) -> str:
    lines = [with_detail(score_rate(score), score.test.reason)]
    if score.launch:
        lines += [f"{name}: {line}" for name, line in launch_facts(score.launch).items()]
    return "\n".join(lines)


def _sharing(texts: dict[str, str], limit: int) -> dict[str, str]:
    """Clip the texts to one limit in all. What a short one does not need goes to the others."""
    fitted: dict[str, str] = {}
    for title in sorted(texts, key=lambda title: len(texts[title])):
        fitted[title] = clipped(texts[title], max(limit, 0) // (len(texts) - len(fitted)))
        limit -= len(fitted[title])
    return {title: fitted[title] for title in texts}
