"""Shows progress on standard error: a live display on a terminal, and plain lines elsewhere."""

import threading
import time
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from matrix.core.model.cell import Cell
from matrix.core.model.result import Result
from matrix.core.text import one_line, with_detail
from matrix.core.time_to_go import longest_countdown, to_go
from matrix.lab.lab import Observer
from matrix.reports.grid import Mark
from matrix.reports.terminal import style_of

_REMIND_EVERY_SECONDS = 60
# Before so many cells and seconds, the pace says too little.
_LEAST_CELLS, _LEAST_SECONDS = 3, 10


class Progress(Observer):
    """Shows what each thread does, the cells done and the time to go."""

    def __init__(self) -> None:
        self.total = 0
        self._done = 0
        self._start = time.monotonic()
        self._console = Console(stderr=True, highlight=False)
        self._doing: dict[int, str] = {}  # by thread
        self._announced: set[str] = set()
        self._ended = threading.Event()
        self._live = Live(console=self._console, get_renderable=self._view, transient=True)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        else:
            threading.Thread(target=self._remind, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._live.stop()

    def expect(self, cells: int) -> None:
        self.total += cells

    def note(self, message: str) -> None:
        self._console.print(Text(one_line(message)), soft_wrap=True)

    def building(self, name: str, detail: str) -> None:
        self._doing[threading.get_ident()] = with_detail(f"preparing {name}", detail)
        if name not in self._announced and not self._console.is_terminal:
            self.note(with_detail(f"preparing {name}", detail))
        self._announced.add(name)

    def status(self, text: str, changed: bool) -> None:
        self._doing[threading.get_ident()] = text
        if changed and not self._console.is_terminal:
            self.note(text)

    def running(self, cell: Cell | None) -> None:
        self._doing[threading.get_ident()] = cell.id if cell else ""

    def finished(self, result: Result) -> None:
        self._done += 1
        if not self._console.is_terminal or not result.as_expected:
            count = f"[{self._done:{len(str(self.total))}}/{self.total}] "
            mark = Mark.of(result)
            line = Text.assemble(count, (f"{mark.text:9}", style_of(mark)), " ", result.id)
            self._console.print(line, soft_wrap=True)

    def _remind(self) -> None:
        """Keep a log from falling silent, since it has no live display."""
        while not self._ended.wait(_REMIND_EVERY_SECONDS):
            self.note("; ".join([self._summary(), *self._activities()]))

    def _summary(self) -> str:
        elapsed, left = time.monotonic() - self._start, self.total - self._done
        minutes, seconds = divmod(int(elapsed), 60)
        parts = [f"{self._done}/{self.total} cells"] if self.total else []
        parts.append(f"{minutes}:{seconds:02} so far")
        if self._done >= _LEAST_CELLS and elapsed >= _LEAST_SECONDS and left > 1:
            # The pace knows nothing of a long build that a cell is waiting for.
            parts.append(to_go(max(elapsed / self._done * left, longest_countdown())))
        return ", ".join(parts)

    def _activities(self) -> list[str]:
        return [one_line(text) for text in list(self._doing.values()) if text]

    def _view(self) -> Group:
        doing = [f"  {text}" for text in self._activities()]
        lines = (Text(line, "dim", no_wrap=True, overflow="ellipsis") for line in doing)
        return Group(Text(self._summary(), "bold"), *lines)
