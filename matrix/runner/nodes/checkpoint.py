"""One node on which jobs can be dumped and restored.

The runner starts as root, leaves that to `containers/tools/checkpoint-service`, and goes on
as the cells' user.
"""

import contextlib
import os
import pwd
import re
import subprocess
import time
from pathlib import Path

from matrix.core.protocol.cluster import USER, ClusterSpec
from matrix.runner.errors import HostRefusesError, SetupError
from matrix.runner.nodes import processes
from matrix.runner.nodes.cluster import Cluster
from matrix.runner.tools import TOOLS_HERE

_DEATH_SECONDS = 30
# When a restored process fails late, CRIU waits for it for ever.
_CRIU_SECONDS = 300
# It also calls it an error when it cannot have things that no job of ours needs.
_CAUSE = re.compile(r"Error \(.*?\): (?!rlimit: Can't setup|tun: )(.*)")


class _StalledError(SetupError):
    """CRIU did not end. What it left may be root's, so we cannot clear up for another try."""


class CheckpointCluster(Cluster):
    """One node, and a service that runs CRIU as root."""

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
