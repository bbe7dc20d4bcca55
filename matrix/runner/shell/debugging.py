"""Runs the cell with one rank under gdb.

usage: debug-cell [RANK] [GDB'S OPTIONS] [-- COMMAND]

The rank waits at its first instruction, and the others run freely. With a COMMAND, such as
`mpiexec -n 4 ./program`, that runs in place of the cell, and its first launch is the one.
"""

import contextlib
import itertools
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from matrix.core.files import write_atomically
from matrix.runner.shell.home import DEBUGGING, ShellContext
from matrix.runner.tools import become

_WANTED, _STUB = "wanted.json", "stub.json"
_PARTING_SECONDS = 3  # for the other ranks' last words, once gdb has ended
_ELF = b"\x7fELF"
_SETTINGS = (
    "set sysroot /",  # every node has the same files
    "set breakpoint pending on",  # the MPI is not loaded yet
    "set tcp connect-timeout 120",
    "set remotetimeout 120",
)
_ADVICE = "Rank {rank} waits at its start. Type `break {call}` or the like, and then `continue`."


def debug_cell(home: Path, context: ShellContext, words: list[str]) -> int:
    target = context["shell"]["debugging"]
    options = list(itertools.takewhile(lambda word: word != "--", words))
    command = words[len(options) + 1 :]
    if options[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return 0
    rank = int(options.pop(0)) if options and options[0].isdecimal() else target["rank"]
    with tempfile.TemporaryDirectory(dir=home) as folder:
        wanted = {"rank": rank, "launch": 1 if command else target["launch"]}
        Path(folder, _WANTED).write_text(json.dumps(wanted))
        # In a session of its own, the job does not get the Ctrl-C that is meant for gdb.
        job = subprocess.Popen(
            ["bash", "-c", shlex.join(command) or target["command"]],
            cwd=None if command else context["folder"],
            env=os.environ | {DEBUGGING: folder},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            while not (stub := _stub_in(Path(folder))):
                if job.poll() is not None:
                    print(f"debug-cell: no rank {rank} was started", file=sys.stderr)
                    return 1
                time.sleep(0.1)
            if not options:
                print(_ADVICE.format(rank=rank, call=target["call"] or "MPI_Init"), flush=True)
            signal.signal(signal.SIGINT, lambda *_: None)
            status = _gdb(stub, options)
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(_PARTING_SECONDS)
            return status
        finally:
            _end(job)


def _stub_in(folder: Path) -> dict[str, str]:
    """Return nothing until gdb can connect. It waits for a port by itself, but not for a file."""
    file = folder / _STUB
    stub: dict[str, str] = json.loads(file.read_text()) if file.exists() else {}
    address = stub.get("address", "")
    return {} if address.startswith("/") and not os.path.exists(address) else stub


def _gdb(stub: dict[str, str], options: list[str]) -> int:
    words = [shutil.which("gdb-multiarch") or "gdb", "--quiet"]
    for command in [*_SETTINGS, f"target remote {stub['address']}"]:
        words += ["-ex", command]
    if _machine_of(stub["program"]):
        words += ["--se", stub["program"]]
    # The ranks' Python may be of another architecture than gdb's own.
    variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    return subprocess.run([*words, *options], env=variables).returncode


def _end(job: subprocess.Popen[bytes]) -> None:
    """Ask first, so that the launcher ends its ranks on the other nodes too."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, number)
            for _ in range(100):
                job.poll()
                os.killpg(job.pid, 0)
                time.sleep(0.1)


def begin_a_launch(variables: dict[str, str]) -> dict[str, str]:
    """Count a launch under `debug-cell`, and return variables that leave the others alone."""
    folder = variables.get(DEBUGGING)
    if not folder:
        return variables
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            os.mkdir(f"{folder}/{number}")
            break
    is_wanted = number == json.loads(Path(folder, _WANTED).read_text())["launch"]
    return variables if is_wanted else variables | {DEBUGGING: ""}


def debug_rank(context: ShellContext, words: list[str]) -> NoReturn:
    """Become a rank. The wanted one starts under a stub for gdb, which is qemu's or gdbserver."""
    variables, shell = dict(os.environ), context["shell"]
    folder, starter = Path(variables.pop(DEBUGGING)), shell["starter"]
    if os.path.basename(words[0]) == "env" and not words[1].startswith("-"):
        settings = list(itertools.takewhile(lambda word: "=" in word, words[1:]))
        variables |= dict(each.split("=", 1) for each in settings)
        words = words[len(settings) + 1 :]
    words = [*shell["commands"].get(os.path.basename(words[0]), words[:1]), *words[1:]]
    if starter and os.path.basename(words[0]) == starter:
        words = words[1:]
    program = os.path.abspath(shutil.which(words[0], path=_real_path(context)) or words[0])
    is_foreign = starter and _machine_of(program) not in (b"", _machine_of(sys.executable))
    start, words = [starter] if is_foreign else [], [program, *words[1:]]
    rank = next(variables[name] for name in context["rank_variables"] if name in variables)
    if int(rank) == json.loads((folder / _WANTED).read_text())["rank"]:
        if is_foreign and shell["is_emulated"]:
            address = str(folder / "socket")
            start += ["-g", address]
        else:
            host = socket.gethostname() if len(shell["hosts"]) > 1 else "127.0.0.1"
            with socket.create_server((host, 0)) as free:
                address = f"{host}:{free.getsockname()[1]}"
            wrapper = ["--wrapper", *start, "--"] if start else []
            start = ["gdbserver", "--once", "--no-disable-randomization", *wrapper, address]
        stub = {"address": address, "program": program}
        write_atomically(folder / _STUB, json.dumps(stub).encode())
    become([*start, *words], variables)


def _real_path(context: ShellContext) -> str:
    """Return the PATH without the shell's own commands, which are scripts."""
    ours = context["changed"]["PATH"][0].partition(":")[0]
    return ":".join(each for each in os.environ["PATH"].split(":") if each != ours)


def _machine_of(program: str) -> bytes:
    """Return nothing for what is no binary."""
    with contextlib.suppress(OSError), open(program, "rb") as file:
        header = file.read(20)
        if header.startswith(_ELF):
            return header[18:]
    return b""
