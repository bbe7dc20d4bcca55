"""Reads the stack of a rank on this node, and finds in it the MPI call and the user's line."""

import os
import re
import signal
import subprocess
from typing import Literal, TypedDict

from matrix.core.protocol.diagnosis import Place
from matrix.core.protocol.job import StackTools

_SAMPLE_SECONDS = 30
_OPTIONS = ("--source", "--module", "-n", "200")
_FRAME = re.compile(
    r"^#\d+ +0x([0-9a-f]+)(?: +(.*))?(?:\n {4}(\S.*?):(\d+)(?::\d+)?$)?", re.MULTILINE
)
_MODULE = re.compile(r"^(#\d+ +0x[0-9a-f]+.*?) +- (\S+|\[vdso: \d+\])$", re.MULTILINE)
_GAVE_UP = re.compile(r"dwfl_thread_getframes tid (\d+)")
# A debug build has files such as barrier.c, and so may the reproducer.
_LINE_IN_MPI = re.compile(r"^(#.* - (?:/opt/(?:\w+/)?mpi/lib/\S+))\n {4}\S.*", re.MULTILINE)
# C's names, and those of the three Fortran bindings.
_MPI_CALL = re.compile(
    r"(?:ompi_|[poP])?(?:mpi|MPI)X?_(?!.*__)([A-Za-z][a-z0-9_]*?|[A-Z0-9_]+?)(?:_f08(?:ts)?|_f)?_?"
)
# These are the program's even with no line numbers. The last runs Python code.
_OWN_FUNCTIONS = ("main", "MAIN__", "_PyEval_EvalFrameDefault")
_OUTSIDE_WAIT = re.compile(
    r"_*(?:p?select|[pe]?poll\w*|wait(?:4|pid|id)?|read|recv\w*|accept4?|connect"
    r"|sigsuspend|sig(?:timed)?wait\w*)"
)
_PYTHON_FRAME = re.compile(r"^ +\S+ \((.*):(\d+)\)$", re.MULTILINE)


class ThreadStack(TypedDict):
    """A thread stack is what we read in the frames of one thread."""

    id: int
    call: str  # the MPI call that the program's innermost code is waiting for, if any
    function: str  # the innermost function that has a name
    line: str  # the innermost line of the reproducer's
    own: bool  # whether it has any frame of the program's
    is_cut: bool  # whether unwinding failed before it came to the program or to an MPI call
    returns_to: int  # the address at which `call`, or else a library, returns to the program
    # Whether it is in a sleep, or in a wait that another process may end.
    waits: Literal["sleep", "outside", ""]


class Sample(TypedDict):
    """A sample is the stacks of one process. The thread that tells most comes first."""

    text: str
    threads: list[ThreadStack]
    python_line: str


def sample(
    pid: int, tools: StackTools, sources: list[str], thread: int = 0, slowdown: int = 1
) -> Sample:
    """Read the stacks of a stopped process, or with `thread`, of that thread alone."""
    which = ["-1", "--pid", str(thread)] if thread else ["--pid", str(pid)]
    found = parse(_output_of([tools["native"], *_OPTIONS, *which], slowdown), sources)
    if tools["python"]:
        text = _output_of([tools["python"], "dump", "--nonblocking", "--pid", str(pid)], slowdown)
        frames = [(os.path.basename(file), line) for file, line in _PYTHON_FRAME.findall(text)]
        if frames:  # a spawned process need not be Python
            own = (f"{file}:{line}" for file, line in frames if file in sources)
            found["python_line"] = next(own, "")
            found["text"] = f"{text.partition(chr(10))[2].strip()}\n{found['text']}"
    return found


def sample_core(core: str, executable: str, tools: StackTools, sources: list[str]) -> Sample:
    command = [tools["native"], *_OPTIONS, "--core", core, "--executable", executable]
    return parse(_output_of(command), sources)


def signal_in_core(core: str) -> int:
    """Return the signal of which a process died, or SIGABRT if its core does not say."""
    notes = subprocess.run(["/usr/bin/eu-readelf", "--notes", core], capture_output=True).stdout
    found = re.search(rb"cursig: (\d+)", notes)
    return int(found[1]) if found else signal.SIGABRT


def place_of(sample: Sample) -> Place:
    thread = sample["threads"][0]
    # Inside MPI the innermost function changes from moment to moment.
    function = "" if thread["call"] else thread["function"]
    return Place(thread["call"], function, sample["python_line"] or thread["line"])


def parse(text: str, sources: list[str]) -> Sample:
    frames = _MODULE.sub(r"\1", _LINE_IN_MPI.sub(r"\1", text))
    parts = f"\n{frames}".split("\nTID ")[1:] or ["0:"]
    unfinished = {int(thread) for thread in _GAVE_UP.findall(text)}
    threads = [_parse_thread(part, sources, unfinished) for part in parts]
    # The main thread is listed first, and stays so unless only another is in an MPI call.
    threads.sort(key=lambda thread: not thread["call"])
    return Sample(text=_MODULE.sub(r"\1", text), threads=threads, python_line="")


def _output_of(command: list[str], slowdown: int = 1) -> str:
    seconds = _SAMPLE_SECONDS * slowdown
    try:
        # With the usual variables it might ask a server for debug information.
        done = subprocess.run(command, capture_output=True, timeout=seconds, env={})
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"no stack: {error}"
    return (done.stdout + done.stderr).decode(errors="replace")


def _parse_thread(text: str, sources: list[str], unfinished: set[int]) -> ThreadStack:
    thread = int(text.partition(":")[0])
    frames = _FRAME.findall(text)
    names = [name.partition("@")[0] for _, name, _, _ in frames]
    files = [os.path.basename(file) for _, _, file, _ in frames]
    own = [n for n, name in enumerate(names) if files[n] in sources or name in _OWN_FUNCTIONS]
    lines = [f"{file}:{frames[n][3]}" for n, file in enumerate(files) if file in sources]
    # Frames beyond the program's innermost one are no wait: the MPI has called the program back.
    innermost = own[0] if own else len(frames) - 1
    inner = names[:innermost]
    calls = [(n, _MPI_CALL.fullmatch(name)) for n, name in enumerate(inner)]
    call, returns_to = "", 0
    if own and inner:
        returns_to = int(frames[innermost][0], 16)
    for number, found in calls:
        if found:
            call, returns_to = f"MPI_{found[1].capitalize()}", int(frames[number + 1][0], 16)
    return ThreadStack(
        id=thread,
        call=call,
        function=next(filter(None, names), ""),
        line=lines[0] if lines else "",
        own=bool(own),
        is_cut=thread in unfinished and not own and not call,
        returns_to=returns_to,
        waits=_kind_of_wait(inner),
    )


def _kind_of_wait(functions: list[str]) -> Literal["sleep", "outside", ""]:
    if any("sleep" in name for name in functions):
        return "sleep"
    return "outside" if any(map(_OUTSIDE_WAIT.fullmatch, functions)) else ""
