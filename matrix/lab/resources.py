"""Shares the machine's cores and memory between cells, first come first served."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from matrix.core.model.host import GIB
from matrix.core.model.reproducer import Reproducer
from matrix.core.protocol.cluster import MIB
from matrix.lab.plan import Plan

# A node holds a compiler or a launcher, and a rank holds an MPI and perhaps Python with numpy.
_LIKELY_FOR_A_NODE = 256 * MIB
_LIKELY_FOR_A_RANK = 96 * MIB


def likely_memory(plan: Plan, load: int) -> int:
    """Return the bytes to reserve for a run that counts as `load` ranks."""
    cell, container = plan.cell, plan.session.container
    limit = container.memory * (1 + len(container.peers))
    if cell.memory > Reproducer.memory:
        return limit
    nodes = len(plan.context.layout.node_names)
    needed = int(cell.reproducer.least_memory * GIB)
    likely = nodes * (_LIKELY_FOR_A_NODE + needed) + load * _LIKELY_FOR_A_RANK
    return min(limit, likely + plan.contribution.emulator_memory)


@dataclass(eq=False)
class Reservation:
    """A reservation is the share of the machine that one run holds."""

    ranks: int
    memory: int
    shared: bool = False  # whether any other overlapped this one


class ResourcePool:
    """The resource pool lets runs start only while their ranks and memory fit the machine."""

    def __init__(self, ranks: int, memory: int) -> None:
        self._ranks, self._memory = ranks, memory
        self._changed = threading.Condition()
        self._waiting: deque[Reservation] = deque()
        self._inside: list[Reservation] = []

    def reserve_all(self) -> contextlib.AbstractContextManager[Reservation]:
        return self.reserve(self._ranks, self._memory)

    @contextlib.contextmanager
    def reserve(self, ranks: int, memory: int) -> Iterator[Reservation]:
        """Wait for room. A reservation larger than the machine has the machine to itself."""
        wanted = Reservation(ranks, memory)
        with self._changed:
            self._waiting.append(wanted)
            self._changed.wait_for(lambda: self._waiting[0] is wanted and self._fits(wanted))
            self._inside.append(self._waiting.popleft())
            if len(self._inside) > 1:
                for each in self._inside:
                    each.shared = True
            self._changed.notify_all()
        try:
            yield wanted
        finally:
            with self._changed:
                self._inside.remove(wanted)
                self._changed.notify_all()

    def _fits(self, wanted: Reservation) -> bool:
        together = [*self._inside, wanted]
        return not self._inside or (
            sum(each.ranks for each in together) <= self._ranks
            and sum(each.memory for each in together) <= self._memory
        )
