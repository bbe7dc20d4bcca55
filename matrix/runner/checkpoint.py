"""Takes a running job through a checkpoint: dumped, killed, and restored."""

import signal

from . import records, tracing
from .checkpoint_cluster import CheckpointNodes
from .job import Checkpoint, SetupError
from .running import Rank, Running, send

_DEFAULT_DELAY_SECONDS = 1


class Restart:
    def __init__(self, running: Running, wanted: Checkpoint) -> None:
        self._running, self._text = running, wanted["after"]
        self._silent = list(range(running.job["ranks"]))
        self.done = False

    def take_if_due(self, seconds: float) -> None:
        """`seconds` since all ranks started."""
        if self.done:
            return
        if self._all_said_it() if self._text else seconds >= _DEFAULT_DELAY_SECONDS:
            self._take()

    def _all_said_it(self) -> bool:
        kept = self._running.kept
        self._silent = [
            n for n in self._silent if self._text not in records.read_output(kept, str(n)).text
        ]
        return not self._silent

    def _take(self) -> None:
        running, nodes = self._running, self._running.nodes
        assert isinstance(nodes, CheckpointNodes)
        ranks = running.living()
        if len(ranks) < running.job["ranks"]:
            return
        for rank in ranks:
            tracing.end_tracer(rank.pid)
        # CRIU takes a while to start, in which the ranks would leave the place that was asked for.
        send(ranks, signal.SIGSTOP)
        whole = all(tracing.await_stop(rank.pid) for rank in ranks)
        if whole and not any("fault" in record.events for record in running.events()):
            before = [tracing.birth(rank.pid) for rank in ranks]
            nodes.dump_and_restore(running.root)
            for rank, earlier in zip(ranks, before, strict=True):
                if not (tracing.await_stop(rank.pid) and tracing.is_stopped(rank.pid)):
                    raise SetupError(f"CRIU did not leave rank {rank.number} stopped, as it was")
                if tracing.birth(rank.pid) in ("", earlier):
                    raise SetupError(f"could not prove that rank {rank.number} is a new process")
            self.done = True
            self._trace_again(ranks)
        send(ranks, signal.SIGCONT)

    def _trace_again(self, ranks: list[Rank]) -> None:
        running = self._running
        if running.job["programs"][0]["on_crash"] == "trace":
            for rank in ranks:
                rank.node.start([*running.watch, str(rank.number), str(rank.pid)], {}, "/")
            for rank in ranks:
                tracing.await_tracer(rank.pid)
