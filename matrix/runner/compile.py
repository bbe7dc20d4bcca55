"""Lays out a program's files and compiles them."""

import base64
import re
import subprocess
import time
from pathlib import Path

from .cluster import Nodes
from .job import BINARY, Program, SetupError

COMPILE_SECONDS = 300
_LOG_BYTES = 256 * 1024
_LARGEST_BINARY_TO_RETURN = 16 * 1024 * 1024
_OUR_FAULT = re.compile(r"No space left on device|Disk quota exceeded|Killed signal terminated")
# In order of how much they tell: a linker's summary comes after the symbol that it missed.
_CAUSES = [
    r"undefined reference to .*|cannot find -l.*",
    r".*\b[Ee]rror: .*",
    r"^\w*Error\b.*",
    r".*\S.*",
]


class CompileError(Exception):
    def __init__(self, log: str) -> None:
        causes = (re.search(pattern, log, re.MULTILINE) for pattern in _CAUSES)
        super().__init__(next((c[0].strip() for c in causes if c), "the compiler gave no reason"))
        self.log = log


def lay_out(files: dict[str, str], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(base64.b64decode(content))


def build(
    program: Program, nodes: Nodes, environment: dict[str, str], binaries: dict[str, str]
) -> Path:
    """Give the folder that holds the program, ready to start. Adds to `binaries`."""
    folder = nodes.new_folder("program")
    lay_out(program["files"], folder)
    binary = folder / BINARY
    if program["key"] in binaries:
        binary.write_bytes(base64.b64decode(binaries[program["key"]]))
        binary.chmod(0o755)
        return folder
    _compile(program["compile"], folder, nodes, environment)
    if not program["reusable"] and not binary.is_file():
        raise CompileError(f"error: the build command made no file called `{BINARY}`")
    if (
        program["reusable"]
        and binary.is_file()
        and binary.stat().st_size <= _LARGEST_BINARY_TO_RETURN
    ):
        binaries[program["key"]] = base64.b64encode(binary.read_bytes()).decode()
    return folder


def _compile(command: list[str], folder: Path, nodes: Nodes, environment: dict[str, str]) -> None:
    deadline = time.monotonic() + COMPILE_SECONDS
    status, limit = None, ""
    with open(nodes.new_folder("compiler") / "log", "w+b") as log:
        compiler = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        while status is None and not limit:
            try:
                status = compiler.wait(0.25)
            except subprocess.TimeoutExpired:
                if time.monotonic() > deadline:
                    limit = f"the limit of {COMPILE_SECONDS} s passed"
            limit = limit or nodes.here.limit_reached()
        log.seek(0)
        text = log.read(_LOG_BYTES).decode(errors="replace")
    if status == 0:
        return
    nodes.here.sweep()
    if limit or (fault := _OUR_FAULT.search(text)):
        raise SetupError(f"while compiling: {limit or (fault and fault[0])}")
    raise CompileError(text)
