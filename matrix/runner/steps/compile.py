"""Lays out a program's files and compiles them."""

import base64
import os
import signal
import subprocess
import threading
from pathlib import Path
from typing import BinaryIO

from matrix.core.protocol.diagnosis import Limit
from matrix.core.protocol.job import BINARY, Program
from matrix.runner.errors import SetupError
from matrix.runner.judge.messages import cause_in, files_missed_in
from matrix.runner.nodes.clock import CLOCK
from matrix.runner.nodes.cluster import Cluster
from matrix.runner.steps.files import lay_out_program

_COMPILE_SECONDS = 300
_LOG_BYTES = 256 * 1024
_LARGEST_BINARY_TO_RETURN = 16 * 1024 * 1024
# A tool that fails for want of room deletes what it had written, so the disk is not quite full.
_LEAST_FREE_BYTES = 4 * 1024 * 1024


class CompileError(Exception):
    def __init__(self, log: str) -> None:
        super().__init__(cause_in(log))
        self.log, self.missing = log, files_missed_in(log)


class LimitError(Exception):
    def __init__(self, limit: Limit, log: str) -> None:
        super().__init__(limit)
        self.limit, self.log = limit, log


def build(
    program: Program, cluster: Cluster, variables: dict[str, str], known: str | None
) -> tuple[Path, str]:
    """Return the folder that holds the program, and a new binary if that is worth keeping.

    `known` is the binary, if it has been compiled before. Binaries are in base64.
    """
    folder = cluster.new_folder("program")
    lay_out_program(program, cluster.root, folder)
    binary = folder / BINARY
    if known:
        binary.write_bytes(base64.b64decode(known))
        binary.chmod(0o755)
        return folder, ""
    _compile(program["compile"], folder, cluster, variables)
    if not program["reusable"]:
        if not binary.is_file():
            raise CompileError(f"error: the build command made no file called `{BINARY}`")
    elif binary.is_file() and binary.stat().st_size <= _LARGEST_BINARY_TO_RETURN:
        return folder, base64.b64encode(binary.read_bytes()).decode()
    return folder, ""


def _compile(command: list[str], folder: Path, cluster: Cluster, variables: dict[str, str]) -> None:
    deadline = CLOCK.now() + _COMPILE_SECONDS
    status = limit = None
    written_to, was_full = (folder, Path(variables.get("TMPDIR") or "/tmp")), False
    with open(cluster.new_folder("compiler") / "log", "w+b") as log:
        compiler = subprocess.Popen(
            command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        # `wait` with a time limit polls, and so would be up to 50 ms late.
        waiter = threading.Thread(target=compiler.wait, daemon=True)
        waiter.start()
        while status is None and not limit and CLOCK.now() < deadline:
            waiter.join(0.25)
            status = compiler.returncode
            limit = cluster.here.limit_reached()
            was_full = was_full or any(map(_is_full, written_to))
        text = _both_ends(log)
    if status == 0:
        return
    cluster.here.sweep()
    if limit:
        raise LimitError(limit, text)
    if status is None:
        raise SetupError(f"while compiling: the limit of {_COMPILE_SECONDS} s passed", text)
    if was_full:
        raise LimitError(Limit.STORAGE, text)
    if status == -signal.SIGKILL:
        raise SetupError("while compiling: the compiler was killed", text)
    raise CompileError(text.replace(f"{folder}{os.sep}", ""))


def _is_full(folder: Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    has_no_inodes = disk.f_files > 0 and disk.f_favail == 0
    has_no_room = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES
    return has_no_inodes or has_no_room


def _both_ends(log: BinaryIO) -> str:
    """Return a log without its middle if it is long. The error may follow many warnings."""
    size = log.seek(0, os.SEEK_END)
    log.seek(0)
    text = log.read(_LOG_BYTES)
    if size > 2 * _LOG_BYTES:
        log.seek(size - _LOG_BYTES)
        text += b"\n[...]\n"
    return (text + log.read(_LOG_BYTES)).decode(errors="replace")
