"""Runs cells as the user's own processes. It isolates nothing."""

import contextlib
import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from matrix.core import cgroup
from matrix.core.errors import BrokenError
from matrix.core.model.host import Ability, Host, SessionSpec
from matrix.core.protocol.archive import write_files
from matrix.core.protocol.container import START_SCRIPT
from matrix.core.removal import remove_tree
from matrix.core.text import with_last_line
from matrix.engines.children import Children, reap
from matrix.engines.engine import Engine, Session, architecture_of
from matrix.engines.tools import tools


class LocalEngine(Engine):
    """This engine starts the runner as a child of the driver."""

    name = "local"
    abilities = frozenset({Ability.OWN_INSTALL})

    def __init__(self) -> None:
        super().__init__()
        if platform.system() != "Linux":
            raise BrokenError(
                f"the {self.name} engine needs Linux, so this machine needs a Docker daemon:"
                " install and start Docker Desktop, Colima or OrbStack"
            )
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self.host = Host(
            engine=self.name,
            abilities=self.abilities,
            platform=f"linux/{architecture_of(platform.machine())}",
            kernel=platform.release(),
            cores=len(os.sched_getaffinity(0)),
            memory=min([installed, *cgroup.memory_limits()]),
            identity=platform.node(),
        )
        self._sessions: list[Session] = []

    def open(self, spec: SessionSpec) -> Session:
        session = self.session_for(spec)
        session.start(self.children)
        self._sessions.append(session)
        return session

    def session_for(self, spec: SessionSpec) -> "LocalSession":
        return LocalSession(spec)

    def close(self) -> None:
        super().close()
        for session in self._sessions:
            session.close()


class LocalSession(Session):
    """This session is a runner process, with a temporary folder of its own."""

    def __init__(self, spec: SessionSpec) -> None:
        self.spec = spec
        # Short, because MPI puts Unix sockets below it and their paths have 107 bytes.
        # Ranks on other nodes see only a shared file system, which the current folder must be on.
        place = os.getcwd() if spec.remote_ranks else None
        self.folder = Path(tempfile.mkdtemp(prefix="mpi-matrix-", dir=place))
        self._tools, self._work = self.folder / "tools", self.folder / "work"
        self._work.mkdir()
        write_files(tools(), self._tools)
        # Variables of some other MPI, or of a batch system, would change the cell unseen.
        plain = {"PATH": "/usr/bin:/bin", "HOME": str(self._work), "LANG": "C.UTF-8"}
        self.environment = dict(os.environ if spec.user_environment else plain)
        self.environment["MPI_MATRIX_PYTHON"] = sys.executable
        if not spec.remote_ranks:
            self.environment["TMPDIR"] = str(self._work)

    def serve_command(self, cluster: str) -> list[str | Path]:
        start = self._tools / START_SCRIPT
        return [sys.executable, "-I", "-S", start, "serve", self._work, cluster, self.folder]

    def start(self, children: Children) -> None:
        pipe = subprocess.PIPE
        command = self.serve_command(json.dumps(self.spec.cluster))
        try:
            self._runner = children.start(
                command, env=self.environment, stdin=pipe, stdout=pipe, stderr=pipe
            )
        except (BrokenError, OSError):
            remove_tree(self.folder)
            raise

    def exchange(self, line: bytes) -> bytes:
        runner = self._runner
        assert runner.stdin and runner.stdout and runner.stderr
        with contextlib.suppress(BrokenPipeError):
            runner.stdin.write(line)
            runner.stdin.flush()
        if reply := runner.stdout.readline():
            return reply
        said = runner.stderr.read().decode(errors="replace")
        raise BrokenError(with_last_line("the runner ended under the cell", said), said)

    def shell(self, folder: str, variables: dict[str, str], path: list[str]) -> int:
        search = ":".join([str(self._tools), *path, self.environment["PATH"]])
        terminal = {"TERM": os.environ.get("TERM", "dumb"), "PATH": search}
        environment = self.environment | variables | terminal
        return subprocess.run(["bash", "--norc"], cwd=folder, env=environment).returncode

    def close(self) -> None:
        self._runner.terminate()
        reap(self._runner)
        with contextlib.suppress(OSError):
            remove_tree(self.folder)
