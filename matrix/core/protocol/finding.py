"""What a checker found in a run, as data."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum


class Severity(StrEnum):
    """An error is certain. Anything that is in doubt is a warning."""

    ERROR = "error"
    WARNING = "warning"


class Blame(StrEnum):
    """Blame says whose code a finding is about."""

    PROGRAM = "program"
    LIBRARY = "library"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Site:
    """A site is one of the other calls or accesses that take part in a finding."""

    rank: int | None
    location: str  # as `file:line`, or empty if no line of the program is known
    what: str = ""  # such as `MPI_Recv`, or `allocated here`


@dataclass(frozen=True)
class Finding:
    """A finding is one broken rule. `results.json` stores it."""

    kind: str  # such as `deadlock` or `heap-buffer-overflow`
    severity: Severity
    blame: Blame
    rank: int | None
    location: str  # the program's own line as `file:line`, or empty if none is known
    message: str
    checker: str = ""  # `mpi`, `asan` or `valgrind`
    call: str = ""  # the MPI call at `location`
    ranks: tuple[int, ...] = ()  # every rank that drew it, `rank` among them
    sites: tuple[Site, ...] = ()
    mend: str = ""  # what usually puts it right
    stack: tuple[str, ...] = ()  # innermost first, where it shows more than `location`

    @property
    def accuses_the_program(self) -> bool:
        return self.severity is Severity.ERROR and self.blame is Blame.PROGRAM


@dataclass(frozen=True)
class Checked:
    """This is one checker's account of one run."""

    checker: str
    findings: tuple[Finding, ...] = ()
    not_checked: tuple[str, ...] = ()  # a phrase for each thing that it could not judge
    inactive: str = ""  # why it did not see the ranks, if so. Then nothing found means nothing


def merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return one finding for each rule and place, with all its ranks. The gravest come first."""
    kept: dict[tuple[object, ...], Finding] = {}
    for each in findings:
        place = (each.location, each.call) if each.location else each.message
        others = frozenset(site.location for site in each.sites)
        key = (each.kind, each.severity, each.blame, place, others)
        first = kept.get(key, each)
        ranks = {*first.ranks, *each.ranks, *([] if each.rank is None else [each.rank])}
        kept[key] = replace(first, ranks=tuple(sorted(ranks)))

    def lightness(finding: Finding) -> tuple[bool, bool]:
        return not finding.accuses_the_program, finding.severity is not Severity.ERROR

    return tuple(sorted(kept.values(), key=lightness))
