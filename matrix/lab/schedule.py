"""Deals cells to workers so that few containers start, and collects what they find."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from matrix.core.model.cell import Cell
from matrix.core.model.host import Host
from matrix.lab.comparing import ComparingWorker, References
from matrix.lab.worker import Outcome, WorkerContext
from matrix.platforms.environments import ENVIRONMENTS

# Each worker takes a network, of which Docker has 31 by default.
_MOST_DEFAULT_JOBS = 12
_TICK_SECONDS = 0.2


def default_jobs(host: Host) -> int:
    """Return one more than the cores, since a starting MPI or container is often asleep."""
    return min(host.cores + 1, _MOST_DEFAULT_JOBS)


class Backlog:
    """The cells that are left, in groups that can share a session."""

    def __init__(self, cells: Sequence[Cell], cores: int) -> None:
        self._cores = cores
        groups: dict[str, dict[object, deque[Cell]]] = {}
        for cell in cells:
            of_build = groups.setdefault(cell.build.id, {})
            own = [cell.settings.get(s.key) for s in ENVIRONMENTS[cell.environment].settings]
            of_build.setdefault((cell.environment, cell.memory, *own), deque()).append(cell)
        self._unopened = deque(group for each in groups.values() for group in each.values())
        self._opened: list[deque[Cell]] = []
        self._lock = threading.Lock()

    def cells_for_a_worker(self) -> Iterator[Cell]:
        group: deque[Cell] = deque()
        while True:
            with self._lock:
                group = group or self._another_group()
                if not group:
                    return
                cell = group.popleft()
            yield cell

    def _another_group(self) -> deque[Cell]:
        if self._unopened:
            self._opened = [*filter(None, self._opened), self._unopened.popleft()]
            return self._opened[-1]
        return max(filter(self._wants_help, self._opened), key=len, default=deque())

    def _wants_help(self, group: deque[Cell]) -> bool:
        """Return whether enough cells remain to pay for booting another session."""
        return (
            bool(group) and len(group) * self._cores > ENVIRONMENTS[group[0].environment].boot_cost
        )


def run_cells(
    cells: Sequence[Cell],
    context: WorkerContext,
    on_activity: Callable[[Cell | None], None],
    on_outcome: Callable[[Outcome], bool],
    on_tick: Callable[[], None],
    revisits: bool = False,
) -> None:
    """Run each cell for as long as `on_outcome` asks for another run, by returning True.

    That is called on the workers' threads, so no run waits in a queue and no interrupt cuts its
    recording short. It never overlaps itself or `on_tick`, and is not called after this returns.
    """
    backlog, references = Backlog(cells, context.engine.host.cores), References()
    stopping, recording = threading.Event(), threading.Lock()
    # Each worker holds one of these from the end of a run until that run is recorded.
    handovers = [threading.Lock() for _ in range(min(context.jobs, len(cells)))]
    ended: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def hand_over(outcome: Outcome, handover: "threading.Lock") -> bool:
        with handover:
            if stopping.is_set():
                return False
            with recording:
                return on_outcome(outcome)

    def work(handover: "threading.Lock") -> None:
        worker = ComparingWorker(context, references, revisits)
        try:
            for cell in backlog.cells_for_a_worker():
                on_activity(cell)
                for outcome in worker.outcomes(cell):
                    if not hand_over(outcome, handover):
                        break
                if stopping.is_set():
                    return
            on_activity(None)
            worker.release()
            ended.put(None)
        except Exception as error:
            ended.put(error)

    try:
        for handover in handovers:
            threading.Thread(target=work, args=[handover], daemon=True).start()
        left = len(handovers)
        while left:
            with contextlib.suppress(queue.Empty):
                if error := ended.get(timeout=_TICK_SECONDS):
                    raise error
                left -= 1
            with recording:
                on_tick()
    finally:
        # Before the engine closes, so that runs cut short are not taken for broken ones.
        stopping.set()
        for handover in handovers:
            with handover:
                pass
