"""Reads what an MPI says, in a rank's or the launcher's output, about why it ended the job."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from matrix.core.protocol.job import ErrorPatterns
from matrix.core.text import with_detail
from matrix.runner.launch.records import Output


@dataclass(frozen=True)
class MpiReport:
    """An MPI report is the library's own account of an error or of a call of MPI_Abort."""

    time: float
    rank: int | None  # as the text gives it
    error: str = ""
    abort_code: int | None = None
    lost_peer: bool = False  # it only says that another rank has gone


def reports_in(output: Output, patterns: ErrorPatterns) -> Iterator[MpiReport]:
    for pattern in [*patterns["error"], *patterns["abort"]]:
        for found in re.finditer(pattern, output.text, re.MULTILINE):
            groups, time = found.groupdict(), output.time_of(found.start())
            rank = int(groups["rank"]) if groups.get("rank") else None
            if "code" in groups:
                yield MpiReport(time, rank, abort_code=int(groups["code"]))
            else:
                error = with_detail(groups.get("what") or found[0], groups.get("detail") or "")
                lost_peer = bool(re.search(patterns["lost_peer"], found[0]))
                yield MpiReport(time, rank, error, lost_peer=lost_peer)
