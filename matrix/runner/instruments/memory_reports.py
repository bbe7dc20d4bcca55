"""Reads the logs of AddressSanitizer and UndefinedBehaviorSanitizer, and valgrind's XML."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from matrix.runner.launch.instrument import CheckedLaunch
from matrix.runner.nodes.stacks import MPI_MODULE, OUR_MODULE, RUNTIME_MODULE

# Thousands of reports from one loop say no more than its first few.
_MOST_BYTES = 4 * 1024 * 1024
_MPI_MODULE = re.compile(f"{MPI_MODULE.pattern}|{OUR_MODULE.pattern}")
_MPI_CALL = re.compile(r"P?(MPIX?_[A-Z][a-z0-9_]*)")
_REPORT_START = re.compile(r"^(?===\d+==ERROR: AddressSanitizer|.*: runtime error: )", re.MULTILINE)
# `_Sanitizers.prepare` asks for this form.
_FRAME = re.compile(
    r"^  #\d+ (?:in (.*?))? ?(?:\(.*\+0x\w+\)|(\S+?)(?::(\d+))?(?::\d+)?) \[(.*)\]$", re.MULTILINE
)
_ACCESS = re.compile(r"^(READ|WRITE) of size (\d+)", re.MULTILINE)
_BLOCK = re.compile(r"is located (\d+) bytes (to the \w+ of|inside of|after|before) (\d+)-byte")
_GLOBAL = re.compile(r"global variable '(.*?)'")
_LOCAL = re.compile(r"'(.*?)'(?: \(line \d+\))? <== ")
_HISTORY = re.compile(r"^(?:previously )?(allocated|freed) by thread", re.MULTILINE)
_RELATIONS = {"to the right of": "after", "to the left of": "before", "inside of": "inside"}
_GRAVE_ACCESS = re.compile(
    r".*-(?:overflow|underflow)|.*use-after-.*|double-free|bad-free|unknown-crash"
)
# The others, such as a misaligned pointer, are undefined but as a rule harmless.
_GRAVE_BEHAVIOUR = {
    "index-out-of-bounds": r"index -?\d+ out of bounds",
    "null-pointer": r"(?:load of|store to|member access within) null pointer",
    "division-by-zero": r"division by zero",
    "signed-integer-overflow": r"signed integer overflow",
    "missing-return": r"execution reached the end of a value-returning function",
}
# The file of a rank that was killed has no end, so each error is parsed by itself.
_ERROR = re.compile(r"<error>.*?</error>", re.DOTALL)
_GRAVE = {
    "InvalidRead": "invalid-read",
    "InvalidWrite": "invalid-write",
    "InvalidFree": "invalid-free",
    "InvalidJump": "invalid-jump",
}
_DOUBTFUL = {
    # valgrind does not see all that the kernel, a network card or another rank writes.
    "UninitCondition": "uninitialised-value",
    "UninitValue": "uninitialised-value",
    "SyscallParam": "system-call-argument",
    "MismatchedFree": "mismatched-free",
    "Overlap": "overlapping-copy",
    "FishyValue": "negative-size",
}


@dataclass(frozen=True)
class Frame:
    function: str
    module: str  # without its folder, as is `source`
    source: str = ""  # as `file:line`
    is_own: bool = False  # `source` is a line of the program

    @property
    def is_in_mpi(self) -> bool:
        return bool(_MPI_MODULE.match(self.module) or self.mpi_call) and not self.is_own

    @property
    def is_in_the_runtime(self) -> bool:
        return bool(RUNTIME_MODULE.match(self.module))

    @property
    def mpi_call(self) -> str:
        found = _MPI_CALL.fullmatch(self.function)
        return found[1] if found else ""

    def __str__(self) -> str:
        return f"{self.function or '?'} ({self.source or self.module})"


Stack = tuple[Frame, ...]  # innermost first


@dataclass(frozen=True)
class MemoryFault:
    kind: str
    message: str
    rank: int | None
    stack: Stack
    is_grave: bool  # it can change what the program does, and the checker is sure of it
    history: tuple[tuple[str, Stack], ...] = ()  # of the block, such as `freed here`
    is_overrun: bool = False  # the access lies just outside a block or a variable that lives
    is_in_a_variable: bool = False  # on a stack, or static

    @property
    def signature(self) -> str:
        """Return what is equal for one fault of a library in different programs."""
        culprit = next((each for each in self.stack if not each.is_in_the_runtime), Frame("", ""))
        return f"{self.kind} {culprit.module} {culprit.function}"


def memory_faults(launch: CheckedLaunch) -> list[MemoryFault]:
    return [*_sanitizer_faults(launch), *_valgrind_faults(launch)]


def _frame_in(launch: CheckedLaunch, function: str, module: str, file: str, line: str) -> Frame:
    module = os.path.basename(module)
    source = f"{os.path.basename(file)}:{line}" if file and line else ""
    # A library's file may have the name of one of the program's.
    is_theirs = _MPI_MODULE.match(module) or RUNTIME_MODULE.match(module)
    is_own = bool(source and launch.own_line(file, line) and not is_theirs)
    return Frame(function.partition("@")[0], module, source, is_own)


def split_at_the_program(stack: Stack) -> tuple[Stack, Stack]:
    """Return the frames that the program called, and those from its innermost one outwards."""
    first = next((number for number, each in enumerate(stack) if each.is_own), len(stack))
    return stack[:first], stack[first:]


def rank_of(file: Path) -> int | None:
    """Return the rank after which a file is named. A spawned process has none."""
    name = file.name.partition(".")[0]
    return int(name) if name.isdecimal() else None


def start_of(file: Path) -> str:
    with file.open("rb") as stream:
        return stream.read(_MOST_BYTES).decode(errors="replace")


def _sanitizer_faults(launch: CheckedLaunch) -> Iterator[MemoryFault]:
    for file in sorted(launch.folder.glob("*.sanitizer*")):
        for report in _REPORT_START.split(start_of(file))[1:]:
            if report.startswith("=="):
                yield _bad_address(report, rank_of(file), launch)
            # AddressSanitizer reports this access too, and knows more of it.
            elif "with insufficient space" not in report:
                yield _undefined_behaviour(report, rank_of(file), launch)


def _bad_address(report: str, rank: int | None, launch: CheckedLaunch) -> MemoryFault:
    heading = report.partition("\n")[0].partition("AddressSanitizer: ")[2]
    summary = re.search(r"^SUMMARY: AddressSanitizer: (\S+)", report, re.MULTILINE)
    kind = summary[1] if summary else heading.partition(" ")[0].rstrip(":")
    first, *paragraphs = report.split("\n\n")
    history = []
    for paragraph in paragraphs:
        if found := _HISTORY.search(paragraph):
            history.append((f"{found[1]} here", _sanitizer_stack(paragraph, launch)))
    return MemoryFault(
        kind,
        _access(report) or re.sub(r" (?:on|at pc|in thread) .*|[: ]*\(?0x.*", "", heading),
        rank,
        _sanitizer_stack(first, launch),
        is_grave=bool(_GRAVE_ACCESS.fullmatch(kind)),
        history=tuple(history),
        is_overrun=kind.endswith(("-overflow", "-underflow", "unknown-crash")),
        is_in_a_variable=bool(_LOCAL.search(report) or _GLOBAL.search(report)),
    )


def _access(report: str) -> str:
    """Say what was touched, with no address, so that the words are the same in every run."""
    access = _ACCESS.search(report)
    if not access:
        return ""
    said = f"a {access[1].lower()} of size {access[2]}"
    if block := _BLOCK.search(report):
        relation = _RELATIONS.get(block[2], block[2])
        freed = " that was freed" if "\nfreed by thread" in report else ""
        return f"{said}, {block[1]} bytes {relation} a block of size {block[3]}{freed}"
    if variable := _GLOBAL.search(report) or _LOCAL.search(report):
        if "use-after" in report.partition("\n")[0]:
            return f"{said} in `{variable[1]}`, whose life has ended"
        return f"{said} outside `{variable[1]}`"
    return said


def _undefined_behaviour(report: str, rank: int | None, launch: CheckedLaunch) -> MemoryFault:
    message = report.partition("\n")[0].partition(": runtime error: ")[2]
    kind = next((k for k, pattern in _GRAVE_BEHAVIOUR.items() if re.match(pattern, message)), "")
    message = re.sub(r" 0x[0-9a-f]{6,}", "", message)
    stack = _sanitizer_stack(report, launch)
    return MemoryFault(kind or "undefined-behaviour", message, rank, stack, is_grave=bool(kind))


def _sanitizer_stack(text: str, launch: CheckedLaunch) -> Stack:
    """Return the first stack of the text."""
    first = "".join(re.split(r"(?m)^(?=  #0 )", text)[1:2])
    return tuple(
        _frame_in(launch, function, module, file, line)
        for function, file, line, module in _FRAME.findall(first)
    )


def _valgrind_faults(launch: CheckedLaunch) -> Iterator[MemoryFault]:
    for file in sorted(launch.folder.glob("*.xml")):
        for text in _ERROR.findall(start_of(file)):
            try:
                error = ElementTree.fromstring(text)
            except ElementTree.ParseError:
                continue
            if error.findtext("kind") in _GRAVE | _DOUBTFUL:
                fault = _valgrind_fault(error, rank_of(file), launch)
                # The dynamic linker reads strings a word at a time, past their ends.
                if fault.stack and not fault.stack[0].module.startswith("ld-"):
                    yield fault


def _valgrind_fault(error: Element, rank: int | None, launch: CheckedLaunch) -> MemoryFault:
    kind, where = error.findtext("kind", ""), error.findtext("auxwhat", "")
    stacks = [_valgrind_stack(each, launch) for each in error.findall("stack")] or [()]
    events = ["freed here", "allocated here"] if "free'd" in where else ["allocated here"]
    message = error.findtext("what", "")
    if where:
        message += re.sub(r"^Address 0x\w+", "; the address", where)
    message = re.sub(r"\(0x.*\)", "", message)
    return MemoryFault(
        (_GRAVE | _DOUBTFUL)[kind],
        message[:1].lower() + message[1:],
        rank,
        stacks[0],
        is_grave=kind in _GRAVE,
        history=tuple(zip(events, stacks[1:], strict=False)),
        is_overrun="alloc'd" in where and len(stacks) == 2,
        is_in_a_variable="'s stack" in where,
    )


def _valgrind_stack(stack: Element, launch: CheckedLaunch) -> Stack:
    return tuple(
        _frame_in(launch, *(frame.findtext(tag, "") for tag in ("fn", "obj", "file", "line")))
        for frame in stack.findall("frame")
    )
