"""The verdicts that a run or a cell can have."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum


class Verdict(StrEnum):
    """A verdict is the one word that a cell shows. docs/verdicts.md defines each."""

    PASS = "pass"
    WRONG = "wrong"
    CRASH = "crash"
    ERROR = "error"
    HANG = "hang"
    NOBUILD = "nobuild"
    SKIP = "skip"
    BROKEN = "broken"

    @property
    def is_judged(self) -> bool:
        """Whether it says anything about the program or the MPI."""
        return self not in (Verdict.SKIP, Verdict.BROKEN)

    @property
    def is_failure(self) -> bool:
        """Whether it says something bad about the program or the MPI."""
        return self.is_judged and self is not Verdict.PASS


def overall(verdicts: Sequence[Verdict]) -> Verdict:
    """Return the verdict of a repeated cell: its commonest failure, if any run failed."""
    failures = Counter(verdict for verdict in verdicts if verdict.is_failure)
    if failures:
        return failures.most_common(1)[0][0]
    return next(v for v in (Verdict.BROKEN, Verdict.PASS, Verdict.SKIP) if v in verdicts)
