"""One node on which jobs can be dumped and restored.

The runner starts as root, leaves that to `containers/helpers/checkpoint-service`, and goes on
as the cells' user.
"""

import contextlib
import os
import pwd
import re
import subprocess
import time
from pathlib import Path

from . import processes
from .cluster import Nodes
from .job import TOOLS, USER, Cluster, SetupError, UnavailableError

_DEATH_SECONDS = 30
# It also calls it an error when it cannot have things that no job of ours needs.
_CAUSE = re.compile(r"Error \(.*?\): (?!rlimit: Can't setup|tun: )(.*)")


class CheckpointNodes(Nodes):
    def __init__(self, description: Cluster, root: Path) -> None:
        super().__init__(description, root)
        pipe = subprocess.PIPE
        self._service = subprocess.Popen(
            [TOOLS / "checkpoint-service"], stdin=pipe, stdout=pipe, text=True, errors="replace"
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
        except SetupError:
            self._check_host()
            raise

    def _check_host(self) -> None:
        """`criu check` asks for more than we need, so we try the plainest process."""
        self.here.sweep()
        try:
            self._cycle(self.here.start(["/bin/sleep", "600"], {}, "/"))
        except SetupError as error:
            raise UnavailableError(f"this host cannot checkpoint: {error}", error.log) from error

    def _cycle(self, root: int) -> None:
        tree = {root, *(process.pid for process in processes.descendants(root))}
        self._ask(f"dump {root}")
        # The restored processes need their old numbers, which are free once the dead are reaped.
        deadline = time.monotonic() + _DEATH_SECONDS
        while tree := {pid for pid in tree if os.path.exists(f"/proc/{pid}")}:
            if time.monotonic() > deadline:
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
        said = ""
        while (line := replies.readline()) and not line.startswith("status "):
            said += line
        if line != "status 0\n":
            cause = _CAUSE.search(said)
            action = request.split()[0]
            raise SetupError(f"CRIU's {action} failed: {cause[1] if cause else said[-200:]}", said)
