"""One node on which jobs can be dumped and restored.

The runner starts as root, leaves that to `containers/tools/checkpoint-service`, and goes on
as the cells' user.
"""

import contextlib
import os
import pwd
import re
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from matrix.core.protocol.cluster import USER, ClusterSpec
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Verdict
from matrix.runner.errors import HostRefusesError, SetupError
from matrix.runner.launch import records
from matrix.runner.launch.running import Running, send
from matrix.runner.nodes import processes
from matrix.runner.nodes import processes as tracing
from matrix.runner.nodes.cluster import Cluster
from matrix.runner.tools import TOOLS_HERE

_DEFAULT_DELAY_SECONDS = 1
_DEATH_SECONDS = 30
# When a restored process fails late, CRIU waits for it for ever.
_CRIU_SECONDS = 300
# It also calls it an error when it cannot have things that no job of ours needs.
_CAUSE = re.compile(r"Error \(.*?\): (?!rlimit: Can't setup|tun: )(.*)")


class _StalledError(SetupError):
    """CRIU did not end. What it left may be root's, so we cannot clear up for another try."""


class CheckpointCluster(Cluster):
    """This cluster has one node, and a service that runs CRIU as root."""

    def __init__(self, spec: ClusterSpec, root: Path) -> None:
        super().__init__(spec, root)
        service, pipe = [f"{TOOLS_HERE}/checkpoint-service", str(_CRIU_SECONDS)], subprocess.PIPE
        self._service = subprocess.Popen(
            service, stdin=pipe, stdout=pipe, text=True, errors="replace"
        )
        self.here.spare_running()
        user = pwd.getpwnam(USER)
        os.chown(root, user.pw_uid, user.pw_gid)
        os.setgroups([])
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
        os.environ["HOME"] = user.pw_dir

    def intervention(self, running: Running) -> "Restart | None":
        cue = running.workload["cue"]
        return None if cue is None else Restart(self, running, cue)

    def dump_and_restore(self, root: int) -> None:
        try:
            self._cycle(root)
        except _StalledError:
            raise
        except SetupError:
            self._check_host()
            raise

    def _check_host(self) -> None:
        """`criu check` asks for more than we need, so we try the plainest process."""
        self.here.sweep()
        try:
            self._cycle(self.here.start(["/bin/sleep", "600"], {}, "/"))
        except SetupError as error:
            raise HostRefusesError(f"this host cannot checkpoint: {error}", error.log) from error

    def _cycle(self, root: int) -> None:
        tree = {root, *(process.pid for process in processes.descendants(root))}
        self._ask(f"dump {root}")
        # The restored processes need their old numbers, which are free once the dead are reaped.
        deadline = self.clock() + _DEATH_SECONDS
        while tree := {pid for pid in tree if os.path.exists(f"/proc/{pid}")}:
            if self.clock() > deadline:
                raise SetupError("the job outlived its dump")
            for pid in tree:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
            time.sleep(0.002)
        self._ask("restore")

    def _ask(self, request: str) -> None:
        requests, replies = self._service.stdin, self._service.stdout
        assert requests and replies
        print(request, file=requests, flush=True)
        said, began = "", self.clock()
        line = replies.readline()
        while line and not line.startswith("status "):
            said += line
            line = replies.readline()
        if line == "status 0\n":
            return
        action, cause = request.split()[0], _CAUSE.search(said)
        why = cause[1] if cause else said[-200:]
        if self.clock() - began >= _CRIU_SECONDS:
            raise _StalledError(f"CRIU's {action} had no end within {_CRIU_SECONDS} s: {why}", said)
        raise SetupError(f"CRIU's {action} failed: {why}", said)


class Restart:
    """A restart takes one running job through its checkpoint: dumped, killed and restored."""

    def __init__(self, cluster: CheckpointCluster, running: Running, cue: str) -> None:
        self._cluster, self._running, self._text = cluster, running, cue
        self._silent = list(range(running.size))
        self._done = False

    def on_tick(self, seconds: float) -> None:
        if self._done:
            return
        is_due = self._all_said_it() if self._text else seconds >= _DEFAULT_DELAY_SECONDS
        if is_due:
            self._take()

    def amend(self, diagnosis: Diagnosis) -> Diagnosis:
        if self._done or not diagnosis.verdict.is_judged:
            return diagnosis
        if diagnosis.verdict is Verdict.PASS:
            advice = "say when to take it with checkpoint-on=TEXT"
            return Diagnosis(Cause.SETUP, f"the job ended before its checkpoint; {advice}")
        return replace(diagnosis, phase="checkpoint")

    def _all_said_it(self) -> bool:
        kept = self._running.kept
        self._silent = [
            n for n in self._silent if self._text not in records.read_output(kept, str(n)).text
        ]
        return not self._silent

    def _take(self) -> None:
        running = self._running
        ranks = running.living()
        if len(ranks) < running.size:
            return
        for rank in ranks:
            tracing.end_tracer(rank.pid)
        # CRIU takes a while to start, in which the ranks would leave the place that was asked for.
        send(ranks, signal.SIGSTOP)
        whole = all(tracing.await_stop(rank.pid) for rank in ranks)
        if whole and not any("fault" in each.events for each in running.events().values()):
            before = [tracing.birth(rank.pid) for rank in ranks]
            self._cluster.dump_and_restore(running.root)
            for rank, earlier in zip(ranks, before, strict=True):
                if not (tracing.await_stop(rank.pid) and tracing.is_stopped(rank.pid)):
                    raise SetupError(f"CRIU did not leave {rank.id} stopped, as it was")
                if tracing.birth(rank.pid) in ("", earlier):
                    raise SetupError(f"could not prove that {rank.id} is a new process")
            self._done = True
            for rank in ranks:
                running.trace_again(rank)
        send(ranks, signal.SIGCONT)
