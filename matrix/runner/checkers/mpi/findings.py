"""Turns faults into findings, with the program's own line for each of their calls."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Protocol

from matrix.core.protocol.finding import Blame, Finding, Severity, Site, merged
from matrix.runner.checkers.mpi.faults import MENDS, CallSite, Fault

_MOST_OF_A_KIND = 10


class LineFinder(Protocol):
    """A line finder knows the program's files. `CheckedLaunch` is one."""

    def own_line(self, file: str, line: int | str) -> str: ...

    def own_lines(self, module: str, addresses: Iterable[int]) -> dict[int, str]: ...


def findings_of(faults: list[Fault], finder: LineFinder) -> tuple[Finding, ...]:
    # A loop repeats its fault, and the first time says it all.
    distinct: dict[object, Fault] = {}
    for each in faults:
        distinct.setdefault((each.kind, each.is_certain, each.places), each)
    line_of = _lines_of({place for each in distinct.values() for place in each.places}, finder)
    seen: Counter[object] = Counter()
    kept = []
    for finding in merged(_finding(each, line_of) for each in distinct.values()):
        seen[finding.kind, finding.severity] += 1
        if seen[finding.kind, finding.severity] <= _MOST_OF_A_KIND:
            kept.append(finding)
    return tuple(kept)


def _lines_of(places: set[CallSite], finder: LineFinder) -> Callable[[CallSite], str]:
    addresses: dict[str, set[int]] = defaultdict(set)
    for place in places:
        for module, address in place.process.stacks.get(place.site, ()):
            addresses[module].add(address)
    known = {module: finder.own_lines(module, each) for module, each in addresses.items()}

    def line_of(place: CallSite) -> str:
        frames = place.process.stacks.get(place.site, ())
        lines = [known[module].get(address, "") for module, address in frames]
        for frame in place.process.lines.get(place.site, ()):
            file, _, line = frame.rpartition(":")
            lines.append(finder.own_line(file, line))
        return next(filter(None, lines), "")

    return line_of


def _finding(fault: Fault, line_of: Callable[[CallSite], str]) -> Finding:
    lines = [line_of(place) for place in fault.places]

    def at_line(mark: re.Match[str]) -> str:
        line = lines[int(mark[1])]
        return f" ({line})" if line else ""

    first, *others = fault.places
    ranks = {place.process.shown_rank for place in fault.places}
    return Finding(
        kind=fault.kind,
        severity=Severity.ERROR if fault.is_certain else Severity.WARNING,
        blame=Blame.PROGRAM,
        rank=first.process.shown_rank,
        location=lines[0],
        message=re.sub(r"@(\d+)", at_line, fault.message),
        checker="mpi",
        call=f"MPI_{first.name}",
        ranks=tuple(sorted(rank for rank in ranks if rank is not None)),
        sites=tuple(
            Site(place.process.shown_rank, line, f"MPI_{place.name}")
            for place, line in zip(others, lines[1:], strict=True)
        ),
        mend=fault.mend or MENDS[fault.kind],
    )
