from collections import Counter
from collections.abc import Sequence
from enum import StrEnum


class Verdict(StrEnum):
    PASS = "pass"
    WRONG = "wrong"
    CRASH = "crash"
    ERROR = "error"
    HANG = "hang"
    NOBUILD = "nobuild"
    SKIP = "skip"
    BROKEN = "broken"

    @property
    def is_failure(self) -> bool:
        """Whether it says something bad about the program or the MPI."""
        return self not in (Verdict.PASS, Verdict.SKIP, Verdict.BROKEN)


def overall(verdicts: Sequence[Verdict]) -> Verdict:
    """The verdict of a repeated cell: its commonest failure, if any run failed."""
    if failures := Counter(verdict for verdict in verdicts if verdict.is_failure):
        return failures.most_common(1)[0][0]
    return next(v for v in (Verdict.BROKEN, Verdict.PASS, Verdict.SKIP) if v in verdicts)
