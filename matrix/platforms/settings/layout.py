"""`--set layout`: how many ranks are on each node."""

import re

from matrix.core.errors import UsageError
from matrix.core.protocol.limits import MAX_NODES, MAX_RANKS
from matrix.core.protocol.placement import spelled
from matrix.platforms.settings.setting import Setting

LAYOUT = "layout"
_TERM = re.compile(r"\s*(?:([1-9][0-9]{0,3})\s*x\s*)?([1-9][0-9]{0,3})\s*", re.IGNORECASE)


def ranks_by_node(value: str) -> list[int]:
    """Read `1+2`, for one rank on one node and two on the next, or `32x2`, for 32 nodes of two."""
    counts: list[int] = []
    for term in value.split("+"):
        found = _TERM.fullmatch(term)
        if not found:
            raise UsageError(
                f"{LAYOUT} takes the ranks on each node, as in 1+2, or NODESxRANKS, as in 32x2;"
                f" not {value!r}"
            )
        counts += [int(found[2])] * int(found[1] or 1)
        if len(counts) > MAX_NODES or sum(counts) > MAX_RANKS:
            raise UsageError(f"a {LAYOUT} may have {MAX_RANKS} ranks on {MAX_NODES} nodes at most")
    return counts


class LayoutSetting(Setting):
    """`catalog/layouts.py` applies it, and the environment's own claims prove it."""

    def __init__(self) -> None:
        super().__init__(LAYOUT)

    def parse(self, value: str) -> str:
        return spelled(ranks_by_node(value))
