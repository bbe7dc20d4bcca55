"""Reads the stack of a rank on this node, and finds in it the MPI call and the user's line."""

import functools
import os
import re
import signal
import struct
import subprocess
from dataclasses import replace
from typing import Literal, NamedTuple, TypedDict

from matrix.core.protocol.diagnosis import Place
from matrix.core.protocol.job import StackTools

_SAMPLE_SECONDS = 30
_OPTIONS = ("--source", "--module", "--activation", "--list-modules", "-n", "200")
_FRAME = re.compile(
    r"^(?P<head>#\d+ +0x(?P<address>[0-9a-f]+))(?P<has_called> - 1)? *(?P<name>.*?)"
    r"(?: *- (?P<module>/.*|\S+|\[vdso: \d+\]))?$"
    r"(?P<source>\n {4}(?P<file>\S.*?)(?::(?P<line>\d+)(?::\d+)?)?$)?",
    re.MULTILINE,
)
_LISTED_MODULE = re.compile(r"^0x([0-9a-f]+)-0x([0-9a-f]+) .*\n(?:  .*\n)*", re.MULTILINE)
_GAVE_UP = re.compile(r"dwfl_thread_getframes tid (\d+)")
_MPI_FOLDER = re.compile(r"/opt/(?:\w+/)?mpi/lib/")
MPI_MODULE = re.compile(
    r"lib(?:mpi|lam|open[-_]|pmix|uc[mpst]\b|uc[mpst]_|fabric)|mca_|libmca_|MPI\."
)
OUR_MODULE = re.compile(r"(?:buffers|checker|foreign|observe|yield)\.so")
RUNTIME_MODULE = re.compile(r"lib(?:c|m|stdc\+\+|gcc_s|gfortran|gomp|asan|ubsan)\.so|vgpreload_")
_CRASH_FRAMES = 3
_PT_LOAD, _PT_GNU_EH_FRAME = 1, 0x6474E550
_USUAL_ENCODINGS = b"\x01\x1b\x03\x3b"  # of .eh_frame_hdr, whose numbers then have four bytes
# Many different crashes end in these, and which memcpy it is depends on the processor.
_COMMON_ENDING = re.compile(r"abort|assert|fatal|backtrace|mem(?:cpy|move|set)", re.IGNORECASE)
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
    id: int
    call: str  # the MPI call that the program's innermost code is waiting for, if any
    function: str  # the innermost function that has a name
    line: str  # the innermost line of the reproducer's
    own: bool  # whether it has any frame of the program's
    is_cut: bool  # whether unwinding failed before it came to the program or to an MPI call
    returns_to: int  # the address at which `call`, or else a library, returns to the program
    # Whether it is in a sleep, or in a wait that another process may end.
    waits: Literal["sleep", "outside", ""]
    frames: list[str]  # for `Place.frames`, should the thread have crashed


class Sample(TypedDict):
    """The stacks of one process. The thread that tells most comes first."""

    text: str
    threads: list[ThreadStack]
    python_line: str


class _Frame(NamedTuple):
    address: int
    name: str
    path: str  # of its module
    offset: int | None  # of the address in the module, if it is in one
    own_line: str  # `file:line`, if that is the reproducer's
    was_running: bool  # it is the innermost frame, or one that a signal interrupted

    @property
    def module(self) -> str:
        return os.path.basename(self.path)

    @property
    def is_own(self) -> bool:
        return bool(self.own_line) or self.name in _OWN_FUNCTIONS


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


def crash_place_of(sample: Sample) -> Place:
    return replace(place_of(sample), frames=tuple(sample["threads"][0]["frames"]))


def parse(text: str, sources: list[str]) -> Sample:
    modules = [range(int(a, 16), int(b, 16)) for a, b in _LISTED_MODULE.findall(text)]
    text = _LISTED_MODULE.sub("", text)
    unfinished = {int(thread) for thread in _GAVE_UP.findall(text)}
    threads = []
    for part in f"\n{text}".split("\nTID ")[1:] or ["0:"]:
        thread = int(part.partition(":")[0])
        frames = [_frame(found, modules, sources) for found in _FRAME.finditer(part)]
        threads.append(_thread_stack(thread, frames, thread in unfinished))
    # The main thread is listed first, and stays so unless only another is in an MPI call.
    threads.sort(key=lambda thread: not thread["call"])
    shown = _FRAME.sub(lambda f: f"{f['head']} {f['name']}".rstrip() + (f["source"] or ""), text)
    return Sample(text=shown, threads=threads, python_line="")


def _output_of(command: list[str], slowdown: int = 1) -> str:
    seconds = _SAMPLE_SECONDS * slowdown
    try:
        # With the usual variables it might ask a server for debug information.
        done = subprocess.run(command, capture_output=True, timeout=seconds, env={})
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"no stack: {error}"
    return (done.stdout + done.stderr).decode(errors="replace")


def _frame(found: re.Match[str], modules: list[range], sources: list[str]) -> _Frame:
    address, module = int(found["address"], 16), found["module"] or ""
    file = os.path.basename(found["file"] or "")
    # A debug build has files such as barrier.c, and so may the reproducer.
    is_own = found["line"] and file in sources and not _MPI_FOLDER.match(module)
    return _Frame(
        address,
        found["name"].partition("@")[0],
        module,
        next((address - each.start for each in modules if address in each), None),
        f"{file}:{found['line']}" if is_own else "",
        was_running=not found["has_called"],
    )


def _thread_stack(thread: int, frames: list[_Frame], is_unfinished: bool) -> ThreadStack:
    own = [number for number, frame in enumerate(frames) if frame.is_own]
    # Frames beyond the program's innermost one are no wait: the MPI has called the program back.
    innermost = own[0] if own else len(frames) - 1
    inner = [frame.name for frame in frames[:innermost]]
    call, returns_to = "", frames[innermost].address if own and inner else 0
    for number, name in enumerate(inner):
        if found := _MPI_CALL.fullmatch(name):
            call, returns_to = f"MPI_{found[1].capitalize()}", frames[number + 1].address
    return ThreadStack(
        id=thread,
        call=call,
        function=next((frame.name for frame in frames if frame.name), ""),
        line=next((frame.own_line for frame in frames if frame.own_line), ""),
        own=bool(own),
        is_cut=is_unfinished and not own and not call,
        returns_to=returns_to,
        waits=_kind_of_wait(inner),
        frames=_crash_frames(frames),
    )


def _crash_frames(frames: list[_Frame]) -> list[str]:
    """Return the innermost frames that tell one crash inside the MPI from another."""
    interrupted = max((n for n, frame in enumerate(frames) if frame.was_running), default=0)
    outermost = max((n for n, frame in enumerate(frames) if _is_the_mpis(frame)), default=-1)
    telling = filter(_tells_crashes_apart, frames[interrupted : outermost + 1])
    return [_stable_name(frame) for frame in list(telling)[:_CRASH_FRAMES]]


def _stable_name(frame: _Frame) -> str:
    """Return the function's name, or else its start: a place within it varies with the input."""
    if frame.name:  # the compiler's copies of a function have suffixes, such as `.isra.0`
        return frame.name.partition(".")[0]
    offset = (frame.offset or 0) - (0 if frame.was_running else 1)
    start = max((each for each in _function_starts(frame.path) if each <= offset), default=offset)
    return f"{frame.module}+{start:#x}"


@functools.cache
def _function_starts(module: str) -> list[int]:
    """Return the offsets in the unwinder's index, which a stripped library keeps."""
    try:
        with open(module, "rb") as file:
            header = file.read(4096)
            order, is_wide = "<>"[header[5] - 1], header[4] == 2
            place, entry = ("32xQ14xHH", "I4xQQ8xQ") if is_wide else ("28xI10xHH", "III4xI")
            first, step, count = struct.unpack_from(order + place, header)
            segments = [
                struct.unpack_from(order + entry, header, first + n * step) for n in range(count)
            ]
            base = min(address for kind, _, address, _ in segments if kind == _PT_LOAD)
            ((_, at, address, size),) = (each for each in segments if each[0] == _PT_GNU_EH_FRAME)
            file.seek(at)
            index = file.read(size)
        table = index[12:] if index.startswith(_USUAL_ENCODINGS) else b""
        return [address - base + start for (start,) in struct.iter_unpack(f"{order}i4x", table)]
    except (OSError, ValueError, IndexError, struct.error):
        return []


def _is_the_mpis(frame: _Frame) -> bool:
    if frame.is_own or OUR_MODULE.match(frame.module):
        return False
    return bool(MPI_MODULE.match(frame.module) or _MPI_CALL.fullmatch(frame.name))


def _tells_crashes_apart(frame: _Frame) -> bool:
    if frame.offset is None or frame.module.startswith("[vdso") or OUR_MODULE.match(frame.module):
        return False
    is_common = RUNTIME_MODULE.match(frame.module) or _COMMON_ENDING.search(frame.name)
    return frame.is_own or not is_common


def _kind_of_wait(functions: list[str]) -> Literal["sleep", "outside", ""]:
    if any("sleep" in name for name in functions):
        return "sleep"
    return "outside" if any(map(_OUTSIDE_WAIT.fullmatch, functions)) else ""
