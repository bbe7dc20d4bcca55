"""Small pieces of wording that the driver and the runner share. Standard library only."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out characters that a terminal would obey."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"


def in_bytes(count: float) -> str:
    if count < 2**20:
        return f"{count / 2**10:.0f} KiB"
    if count < 1000 * 2**20:
        return f"{count / 2**20:.3g} MiB"
    return f"{count / 2**30:.3g} GiB"


def in_seconds(seconds: float) -> str:
    if seconds < 0.1:
        return f"{seconds * 1000:.1f} ms"
    return f"{seconds:.2f} s"


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def with_detail(summary: str, detail: str) -> str:
    """Return `summary: detail`, or the summary alone if there is no detail."""
    if detail.strip():
        return f"{summary}: {detail}"
    return summary


def with_last_line(summary: str, output: str) -> str:
    """Add a command's last line of output, which as a rule says why it failed."""
    return with_detail(summary, last_line(output))
