"""Finds by experiment which of the user's flags kept a launcher from starting a job."""

import re
import shlex
import signal
from dataclasses import dataclass

from matrix.core.protocol.launcher_command import FlagTest, FlagTests
from matrix.runner.launch.running import Running
from matrix.runner.tools import TOOLS_HERE, variables_with, with_tools

_TEST_SECONDS = 20
# `timeout` gives the first two, and the others say that the launcher was not there.
_SAYS_NOTHING = (124, 137, 126, 127)
_CRASHED = [128 + each for each in (signal.SIGABRT, signal.SIGBUS, signal.SIGSEGV)]
_CALLS_IT_UNKNOWN = re.compile(r"unrecognized (?:option|argument)|unknown option", re.IGNORECASE)
_CALLS_A_VALUE_UNKNOWN = re.compile(
    r"is not recognized|(?:unrecognized|unknown) (?:qualifier|directive|\w+ policy)", re.IGNORECASE
)
# The values of these are words of the launcher's own.
_TAKES_KEYWORDS = (
    "bind-to",
    "map-by",
    "rank-by",
    "membind",
    "display",
    "output",
    "runtime-options",
)


@dataclass(frozen=True)
class Refused:
    flags: str  # as they were typed
    is_documented: bool  # or, where the release has no manual, its launcher knows them


def refused_flags(running: Running, tests: FlagTests) -> Refused | None:
    """Return None unless the launcher starts `true` without the flags, and does not with them."""
    job, head = running.job, running.cluster.head
    variables = variables_with(job["environment"], job["path"])
    folder, seconds = (
        tests["folder"] or str(running.folder),
        _TEST_SECONDS * running.cluster.slowdown,
    )

    def refusal_of(command: list[str]) -> tuple[int, str] | None:
        words = ["timeout", "-k", "1", f"{seconds:g}", *map(with_tools, command)]
        script = f"cd {shlex.quote(folder)} && {shlex.join(words)}"
        status, said = head.run(script, variables | tests["variables"])
        return None if status in (0, *_SAYS_NOTHING) else (status, said)

    whole = refusal_of(tests["whole"])
    if not whole or refusal_of(tests["control"]):
        return None
    manual = set(head.run(shlex.quote(f"{TOOLS_HERE}/launcher-manual"), variables)[1].split())
    refused = [
        Refused(test["typed"], _is_documented(test, *refusal, manual))
        for test in tests["flags"]
        if (refusal := whole if test["command"] == tests["whole"] else refusal_of(test["command"]))
    ]
    together = Refused(" ".join(test["typed"] for test in tests["flags"]), is_documented=True)
    return min(refused, key=lambda each: each.is_documented, default=together)


def _is_documented(test: FlagTest, status: int, said: str, manual: set[str]) -> bool:
    """A value that the launcher complains of, such as a network that is not here, is no bug."""
    name = test["name"]
    is_in_it = not manual.isdisjoint({f"-{name}".lower(), f"--{name}".lower()})
    if not is_in_it and (_CALLS_IT_UNKNOWN.search(said) or not test["is_known"]):
        return False
    if name in _TAKES_KEYWORDS:
        keywords = re.findall(r"[a-z]\w+", re.sub(r"=[^:,]*", "", " ".join(test["values"]).lower()))
        return manual.issuperset(keywords) and not _CALLS_A_VALUE_UNKNOWN.search(said)
    is_quoted = any(len(v) > 1 and not v.isdecimal() and v in said for v in test["values"])
    return not is_quoted and (status in _CRASHED or not test["sets_a_parameter"])
