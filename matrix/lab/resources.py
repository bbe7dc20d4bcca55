"""Shares the machine between cells: its cores, its memory and the sessions that are open."""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from matrix.core.model.host import GIB, SessionSpec
from matrix.core.model.reproducer import Reproducer
from matrix.core.protocol.cluster import MIB
from matrix.engines.engine import Engine, Session
from matrix.lab.plan import Plan

_log = logging.getLogger(__name__)
# An idle session gives way beyond these, since each holds one of Docker's 31 networks. They are
# enough for a search on two builds, under each checker.
_MOST_SESSIONS = 7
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
    ranks: int
    memory: int
    shared: bool = False  # whether any other overlapped this one


class ResourcePool:
    """Lets runs start in turn, and only while their ranks and memory fit the machine."""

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


class SessionPool:
    """Keeps the sessions that were used last open, so that the next trial starts no container."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._idle: list[tuple[SessionSpec, Session]] = []
        self._busy = 0
        self._lock = threading.Lock()

    def take(self, spec: SessionSpec) -> Session:
        with self._lock:
            self._busy += 1
            for place, (other, _) in enumerate(self._idle):
                if other == spec:
                    return self._idle.pop(place)[1]
            excess = max(len(self._idle) + self._busy - _MOST_SESSIONS, 0)
            oldest, self._idle = self._idle[:excess], self._idle[excess:]
        for each in oldest:
            _close(*each)
        _log.debug("opening a session in %s", spec.image or "this machine")
        try:
            return self._engine.open(spec)
        except BaseException:
            self._put_down(None)
            raise

    def give_back(self, spec: SessionSpec, session: Session) -> None:
        self._put_down((spec, session))

    def discard(self, spec: SessionSpec, session: Session) -> None:
        _close(spec, session)
        self._put_down(None)

    def close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        with ThreadPoolExecutor() as closers:
            for each in idle:
                closers.submit(_close, *each)

    def _put_down(self, idle: tuple[SessionSpec, Session] | None) -> None:
        with self._lock:
            self._busy -= 1
            if idle:
                self._idle.append(idle)


def _close(spec: SessionSpec, session: Session) -> None:
    _log.debug("closing the session in %s", spec.image or "this machine")
    try:
        session.close()
    except Exception:  # no reason to stop a grid: the engine clears up again at its end
        _log.debug("the session did not close", exc_info=True)
