"""Checks the output of a job that ended cleanly against the reproducer's own patterns."""

import contextlib
import re
import signal
from collections.abc import Iterator
from typing import NoReturn

from matrix.core.protocol.diagnosis import Cause, Diagnosis, Limit
from matrix.core.protocol.job import OutputChecks
from matrix.runner.launch.records import Record

PATTERN_SECONDS = 5  # of processor time, for each pattern


class SlowPatternError(Exception):
    """A pattern of the user's did not finish matching. The message is that pattern."""


def check_output(ranks: list[Record], checks: OutputChecks) -> Diagnosis:
    try:
        return _check(ranks, checks)
    except SlowPatternError as error:
        return Diagnosis(Cause.LIMIT, str(error), limit=Limit.PATTERN)


def _check(ranks: list[Record], checks: OutputChecks) -> Diagnosis:
    text = "\n".join(rank.output.text for rank in ranks)
    for pattern in checks["skip_if"]:
        if found := _search(pattern, text):
            return Diagnosis(Cause.SKIP_OUTPUT, found[0])
    for pattern in checks["forbid"]:
        if found := _search(pattern, text):
            line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
            return Diagnosis(Cause.FORBIDDEN_OUTPUT, line)
    missing = [pattern for pattern in checks["require"] if not _search(pattern, text)]
    if (missing or checks["forbid"]) and any(rank.output.cut for rank in ranks):
        return Diagnosis(Cause.LIMIT, limit=Limit.OUTPUT)
    if missing:
        return Diagnosis(Cause.MISSING_OUTPUT, missing[0])
    return Diagnosis(Cause.PASSED)


def _search(pattern: str, text: str) -> re.Match[str] | None:
    with under_a_timer(pattern):
        return re.search(pattern, text, re.MULTILINE)


@contextlib.contextmanager
def under_a_timer(pattern: str) -> Iterator[None]:
    """Limit the time for using a pattern, since one that nests repetitions can take for ever."""

    def give_up(*_: object) -> NoReturn:
        raise SlowPatternError(pattern)

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, PATTERN_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
