"""The clock of time limits. It stands still while a node is frozen, as by `docker pause`."""

import contextlib
import math
import threading
import time
from collections.abc import Callable

from matrix.runner.errors import SetupError

LONGEST_FREEZE_SECONDS = 900  # after which another node counts as lost
_PULSE_SECONDS = 0.2
_SILENCE_SECONDS = 0.5  # after which a node counts as frozen


class Clock:
    """It runs only as far as a moment after the last pulse of the most silent node."""

    def __init__(self, wall: Callable[[], float] = time.monotonic) -> None:
        self._wall, self._lock = wall, threading.Lock()
        self._pulses: dict[str, float] = {}
        self._now = self._read_at = wall()
        self._stop = self._longest_stop = 0.0

    def now(self) -> float:
        with self._lock:
            return self._advance()

    def take_longest_stop(self) -> float:
        """Return the longest time for which it has stood still since the last call."""
        with self._lock:
            self._advance()
            longest, self._longest_stop, self._stop = self._longest_stop, 0.0, 0.0
        return longest

    def pulse(self, node: str) -> None:
        with self._lock:
            self._advance()
            self._pulses[node] = self._read_at

    def forget(self, node: str) -> None:
        with self._lock:
            self._advance()
            self._pulses.pop(node, None)

    def follow(self, node: str, ask: Callable[[], object] = lambda: None) -> None:
        """Keep taking a node's pulse. `ask` blocks while it is frozen, and fails if it is lost."""

        def take_pulses() -> None:
            with contextlib.suppress(SetupError):
                while True:
                    ask()
                    self.pulse(node)
                    time.sleep(_PULSE_SECONDS)
            self.forget(node)

        threading.Thread(target=take_pulses, daemon=True).start()

    def _advance(self) -> float:
        wall = self._wall()
        horizon = min(self._pulses.values(), default=math.inf) + _SILENCE_SECONDS
        stopped = max(wall - max(horizon, self._read_at), 0)
        self._now += wall - self._read_at - stopped
        self._read_at = wall
        self._stop = self._stop + stopped if stopped else 0
        self._longest_stop = max(self._longest_stop, self._stop)
        return self._now


CLOCK = Clock()
