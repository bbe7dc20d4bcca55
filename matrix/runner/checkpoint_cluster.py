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
# When a restored process fails late, CRIU waits for it for ever.
_CRIU_SECONDS = 300
# It also calls it an error when it cannot have things that no job of ours needs.
_CAUSE = re.compile(r"Error \(.*?\): (?!rlimit: Can't setup|tun: )(.*)")


class _StalledError(SetupError):
    """What CRIU left may be root's, which we cannot clear away for another try."""


class CheckpointNodes(Nodes):
    def __init__(self, description: Cluster, root: Path) -> None:
        super().__init__(description, root)
        service, pipe = [f"{TOOLS}/checkpoint-service", str(_CRIU_SECONDS)], subprocess.PIPE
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
        said, began = "", time.monotonic()
        while (line := replies.readline()) and not line.startswith("status "):
            said += line
        if line == "status 0\n":
            return
        action, cause = request.split()[0], _CAUSE.search(said)
        why = cause[1] if cause else said[-200:]
        if time.monotonic() - began >= _CRIU_SECONDS:
            raise _StalledError(f"CRIU's {action} had no end within {_CRIU_SECONDS} s: {why}", said)
        raise SetupError(f"CRIU's {action} failed: {why}", said)
