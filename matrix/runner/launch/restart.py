"""Takes a running job through its checkpoint: dumped, killed and restored."""

import signal

from matrix.runner.errors import SetupError
from matrix.runner.launch import records
from matrix.runner.launch.running import Running, send
from matrix.runner.nodes import processes
from matrix.runner.nodes.checkpoint import CheckpointCluster

_DEFAULT_DELAY_SECONDS = 1


class Restart:
    def __init__(self, cluster: CheckpointCluster, running: Running, cue: str) -> None:
        self._cluster, self._running, self._text = cluster, running, cue
        self._silent = list(range(running.size))
        self.is_done = False

    def on_tick(self, seconds: float) -> None:
        """Act if it is time. `seconds` have passed since all ranks started."""
        if self.is_done:
            return
        is_due = self._all_said_it() if self._text else seconds >= _DEFAULT_DELAY_SECONDS
        if is_due:
            self._take()

    def _all_said_it(self) -> bool:
        record_folder = self._running.record_folder
        self._silent = [
            n
            for n in self._silent
            if self._text not in records.read_output(record_folder, str(n)).text
        ]
        return not self._silent

    def _take(self) -> None:
        running = self._running
        ranks = running.living()
        if len(ranks) < running.size:
            return
        for rank in ranks:
            processes.end_tracer(rank.pid)
        # CRIU takes a while to start, in which the ranks would leave the place that was asked for.
        send(ranks, signal.SIGSTOP)
        whole = all(processes.await_stop(rank.pid) for rank in ranks)
        if whole and not any("fault" in each.events for each in running.events().values()):
            before = [processes.stat_of(rank.pid) for rank in ranks]
            self._cluster.dump_and_restore(running.root)
            for rank, earlier in zip(ranks, before, strict=True):
                if not (processes.await_stop(rank.pid) and processes.is_stopped(rank.pid)):
                    raise SetupError(f"CRIU did not leave {rank.id} stopped, as it was")
                now = processes.stat_of(rank.pid)
                if not now or (earlier and now.birth == earlier.birth):
                    raise SetupError(f"could not prove that {rank.id} is a new process")
            self.is_done = True
            for rank in ranks:
                running.trace_again(rank)
        send(ranks, signal.SIGCONT)
