"""A shell on the first guest, in the mount, with the container's terminal.

The container and the guests share only a folder. So `run-cell` there leaves a request in it, and
the container runs the cell on new guests, whose caches and locks owe nothing to the shell.
"""

import base64
import contextlib
import filecmp
import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import termios
import time
import tty
from collections.abc import Iterator
from pathlib import Path

from matrix.core.files import remove_tree, write_atomically
from matrix.core.protocol.limits import KEPT_BYTES
from matrix.core.protocol.staging import OURS
from matrix.runner.nodes.cluster import WorkingFolder
from matrix.runner.nodes.guests import STORAGE, GuestCluster
from matrix.runner.steps.files import archive_of, take_from
from matrix.runner.tools import START_HERE

FOLDER = STORAGE / "cell"
_REQUEST, _WITHDRAWN, _OUTPUT, _STATUS = "request.json", "withdrawn", "output", "status"
_FILES = "files"
_PIECE_BYTES = 1024
# Asking a guest for its output slows its ranks, so we ask less often the longer it is silent.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.005, 0.2


def move_in(cluster: GuestCluster, staged: Path, tree: str) -> None:
    """Boot, and put the files into the mount. Their old path leads there too."""
    cluster.boot()
    take_from(staged, tree, cluster.root)
    WorkingFolder(cluster, FOLDER).unpack(archive_of(tree, cluster.root))
    cluster.first.check_as_root(shlex.join(["mount", "--bind", str(FOLDER), str(staged)]))


def move_out(cluster: GuestCluster, staged: Path) -> None:
    """Bring back the files that are new or changed, apart from large ones."""
    working, copies = WorkingFolder(cluster, FOLDER), cluster.new_folder("edited")
    names = [n for n, size in working.sizes().items() if size is not None and size <= KEPT_BYTES]
    if fault := working.fetch(names, copies):
        print(f"Some files could not be copied back: {fault}", file=sys.stderr)
    for name in names:
        copy, own = copies / name, staged / name
        if copy.is_file() and not (own.is_file() and filecmp.cmp(copy, own, shallow=False)):
            with contextlib.suppress(OSError):  # the container's may be read-only
                own.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(copy, own)


def attend(
    cluster: GuestCluster, command: list[str], variables: dict[str, str], home: Path, staged: Path
) -> int:
    """Run the command with our input and output, serve its requests, and return its status."""
    is_terminal, runs = os.isatty(0) and os.isatty(1), _Runs(home, staged)
    cluster.first.open_console(command, variables, str(FOLDER), is_terminal)
    typed, is_open, wait = b"", True, 0.0
    with _raw_terminal() if is_terminal else contextlib.nullcontext():
        while True:
            if select.select([0] if is_open and not typed else [], [], [], wait)[0]:
                typed = os.read(0, _PIECE_BYTES)
                is_open = bool(typed)
            if is_terminal and not is_open:
                return 128 + signal.SIGHUP
            size = list(termios.tcgetwinsize(1)) if is_terminal else None
            relayed = cluster.first.relay(
                base64.b64encode(typed).decode() if is_open else None, size
            )
            typed = typed[relayed["taken"] :]
            for stream, said in zip((sys.stdout, sys.stderr), relayed["outputs"], strict=False):
                stream.buffer.write(base64.b64decode(said))
                stream.flush()
            if (status := relayed["status"]) is not None:
                return status if status >= 0 else 128 - status
            runs.serve()
            is_busy = relayed["taken"] or any(relayed["outputs"])
            wait = 0 if is_busy else min(max(wait * 1.5, _SHORTEST_WAIT), _LONGEST_WAIT)


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)  # what was typed while the guests booted stays
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def ask_for_a_run(home: Path, variables: dict[str, str]) -> int:
    """Be `run-cell` in a guest."""
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=home))
    take_from(FOLDER, _FILES, folder)
    write_atomically(folder / _REQUEST, json.dumps(variables).encode())
    try:
        while not (folder / _STATUS).exists():
            time.sleep(0.2)
    except KeyboardInterrupt:
        (folder / _WITHDRAWN).touch()
        raise
    sys.stdout.buffer.write((folder / _OUTPUT).read_bytes())
    return int((folder / _STATUS).read_text())


class _Runs:
    """The container's side of `run-cell`."""

    def __init__(self, home: Path, staged: Path) -> None:
        self._home, self._staged = home, staged
        self._running: dict[Path, subprocess.Popen[bytes]] = {}

    def serve(self) -> None:
        for request in self._home.glob(f"*/{_REQUEST}"):
            self._running[request.parent] = self._start(request.parent, request.read_text())
            request.unlink()
        for folder, process in list(self._running.items()):
            if (folder / _WITHDRAWN).exists():
                (folder / _WITHDRAWN).unlink()
                process.send_signal(signal.SIGINT)
            if process.poll() is not None:
                write_atomically(folder / _STATUS, str(process.returncode).encode())
                remove_tree(folder / _FILES)
                del self._running[folder]

    def _start(self, folder: Path, variables: str) -> subprocess.Popen[bytes]:
        files, archive = folder / _FILES, archive_of(_FILES, folder)
        shutil.copytree(self._staged / OURS, files / OURS)
        script = 'tar --extract --file "$0" -C "$1" && rm "$0" && shift && exec "$@"'
        replay = [*START_HERE, "replay", str(files)]
        with (folder / _OUTPUT).open("wb") as output:
            return subprocess.Popen(
                ["sh", "-c", script, archive, files, *replay],
                env=json.loads(variables),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
