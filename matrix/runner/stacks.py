"""Reads the stacks of ranks on this node, and lays a tripwire where an MPI call would return."""

import contextlib
import os
import re
import subprocess
from typing import TypedDict

_SAMPLE_SECONDS = 30
_FRAME = re.compile(
    r"^#\d+ +0x([0-9a-f]+)(?: +(.*))?(?:\n {4}(\S.*?):(\d+)(?::\d+)?$)?", re.MULTILINE
)
# C's names, and those of the three Fortran bindings.
_MPI_CALL = re.compile(
    r"(?:ompi_|[poP])?(?:mpi|MPI)X?_(?!.*__)([A-Za-z][a-z0-9_]*?|[A-Z0-9_]+?)(?:_f08(?:ts)?|_f)?_?"
)
_TRAPS = {"x86_64": b"\xcc", "aarch64": b"\x00\x00\x20\xd4"}


class Sample(TypedDict):
    text: str
    call: str  # the outermost MPI call, if the rank is in one
    function: str  # else the innermost function that has a name
    line: str  # the innermost line of the reproducer's
    returns_to: int  # the address at which `call` would return
    busy: bool  # outside MPI: computing, or in a sleep that will end


def sample(pid: int, tool: str, sources: list[str]) -> Sample:
    command = [tool, "--source", "-n", "200", "--pid", str(pid)]
    try:
        # It would ask a server for debug information.
        done = subprocess.run(command, capture_output=True, timeout=_SAMPLE_SECONDS, env={})
    except (OSError, subprocess.TimeoutExpired) as error:
        return parse(f"no stack: {error}", sources)
    return parse((done.stdout + done.stderr).decode(errors="replace"), sources)


def parse(text: str, sources: list[str]) -> Sample:
    """Of the first thread that is in an MPI call, or else of the main one."""
    threads = [_parse_thread(text, part, sources) for part in text.split("\nTID ")[1:] or [""]]
    return next((thread for thread in threads if thread["call"]), threads[0])


def lay_tripwire(pid: int, address: int) -> bool:
    """The rank dies if it ever gets there, so this is for a job that is about to be killed."""
    with (
        contextlib.suppress(OSError, KeyError),
        open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory,
    ):
        memory.seek(address)
        return bool(memory.write(_TRAPS[os.uname().machine]))
    return False


def bytes_moved(pid: int) -> int:
    """Through files and sockets, so far."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/io") as file:
        return sum(map(int, re.findall(r"^[rw]char: (\d+)", file.read(), re.MULTILINE)))
    return 0


def _parse_thread(whole: str, thread: str, sources: list[str]) -> Sample:
    frames = _FRAME.findall(thread)
    names = [name.partition("@")[0] for _, name, _, _ in frames]
    ours = [os.path.basename(file) in sources for _, _, file, _ in frames]
    calls = [n for n, name in enumerate(names[:-1]) if not ours[n] and _MPI_CALL.fullmatch(name)]
    found = _MPI_CALL.fullmatch(names[calls[-1]]) if calls else None
    lines = [f"{os.path.basename(f[2])}:{f[3]}" for f, own in zip(frames, ours, strict=True) if own]
    function = next(filter(None, names), "")
    waits = re.search(r"pause|sigsuspend|read|recv|wait|poll|futex|fcntl|lock|open|sync", function)
    return Sample(
        text=whole,
        call=f"MPI_{found[1].capitalize()}" if found else "",
        function=function,
        line=lines[0] if lines else "",
        returns_to=int(frames[calls[-1] + 1][0], 16) if calls else 0,
        busy=not found and ("sleep" in function or not waits),
    )
