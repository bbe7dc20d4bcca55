"""Reads the reports of the sanitizers and of valgrind, and decides whose fault each is.

The program is accused only when that is sure. `containers/preloads/buffers.c` helps, by noting the
arguments of MPI calls.
"""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from matrix.core.protocol.diagnosis import Blame, Checked, Finding, Severity, Site, merged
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

_TOO_SMALL = "buffer-too-small"
_NOTE = re.compile(r"^(short|unset)\t([012])\t(\w+)\t(.*?)\t(\d+)\t(\d+)\t(.*)\n", re.MULTILINE)
_IF_TOUCHED, _CERTAIN = "1", "2"
_OURS = re.compile(r"buffers\.so|libasan")
# These hand on the program's arguments as they are.
_BINDING = re.compile(r"libmpi_(?:mpifh|usempi|cxx)|libmpi(?:ch)?(?:fort|cxx)|MPI\.")
_LIBRARY = re.compile(r"libmpi(?:ch)?\.|mca_|libmca_|libopen")
_ARGUMENT_FIXES = {
    "short": (
        "Make it as large as the call's counts say, or lower the count. A count is of elements, not"
        " bytes, and in a gather, a scatter or an all-to-all it is for each rank."
    ),
    "unset": "Give it a value before the call.",
}
_FRAMES_KEPT = 12
_STAY_INSIDE = "Keep the index or the length inside the array, or make the array larger."
_SUGGESTED_FIXES = {
    "heap-use-after-free": "Free the block only after its last use.",
    "stack-use-after-scope": "Declare the variable where it lives for as long as it is used.",
    "double-free": "Free each block once.",
    "bad-free": "Free only what malloc returned.",
    "invalid-free": "Free each block once, and only what malloc returned.",
    "invalid-read": "Keep the access inside the block, and free the block after its last use.",
    "invalid-write": "Keep the access inside the block, and free the block after its last use.",
    "index-out-of-bounds": _STAY_INSIDE,
    "null-pointer": "Allocate the memory first, and check that the allocation worked.",
    "division-by-zero": "Test the divisor first. It may be 0 for only some rank counts.",
    "signed-integer-overflow": "Compute in a wider type, such as long or MPI_Aint.",
    "missing-return": "Return a value on every path.",
    "uninitialised-value": "Give every variable a value before it is read.",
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


def _split_at_the_program(stack: Stack) -> tuple[Stack, Stack]:
    """Return the frames that the program called, and those from its innermost one outwards."""
    first = next((number for number, each in enumerate(stack) if each.is_own), len(stack))
    return stack[:first], stack[first:]


def _rank_of(file: Path) -> int | None:
    """Return the rank after which a file is named. A spawned process has none."""
    name = file.name.partition(".")[0]
    return int(name) if name.isdecimal() else None


def _start_of(file: Path) -> str:
    with file.open("rb") as stream:
        return stream.read(_MOST_BYTES).decode(errors="replace")


def _sanitizer_faults(launch: CheckedLaunch) -> Iterator[MemoryFault]:
    for file in sorted(launch.folder.glob("*.sanitizer*")):
        for report in _REPORT_START.split(_start_of(file))[1:]:
            if report.startswith("=="):
                yield _bad_address(report, _rank_of(file), launch)
            # AddressSanitizer reports this access too, and knows more of it.
            elif "with insufficient space" not in report:
                yield _undefined_behaviour(report, _rank_of(file), launch)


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
        for text in _ERROR.findall(_start_of(file)):
            try:
                error = ElementTree.fromstring(text)
            except ElementTree.ParseError:
                continue
            if error.findtext("kind") in _GRAVE | _DOUBTFUL:
                fault = _valgrind_fault(error, _rank_of(file), launch)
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


def check(
    checker: str, launch: CheckedLaunch, false_reports: Collection[str], follows_spawns: bool
) -> Checked:
    faults = list(dict.fromkeys(memory_faults(launch)))
    overran = {fault.rank for fault in faults if _is_the_librarys_overrun(fault)}
    findings = list(_argument_findings(launch, overran))
    for fault in faults:
        finding = finding_for(fault)
        if finding.blame is Blame.PROGRAM or fault.signature not in false_reports:
            findings.append(finding)
    notes, not_checked = list(launch.folder.glob("*.buffers")), []
    if any(_start_of(file).startswith("old\n") for file in notes):
        not_checked.append(
            "the sizes of the buffers that MPI calls are given, since this MPI is older than 3.0"
        )
    if launch.has_spawned and not follows_spawns:
        not_checked.append("processes that MPI_Comm_spawn starts")
    unseen = set(range(launch.size)) - set(map(_rank_of, notes))
    inactive = f"rank {min(unseen)} made no MPI call under it" if unseen else ""
    findings = [replace(each, checker=checker) for each in _without_consequences(findings)]
    return Checked(checker, merged(findings), tuple(not_checked), inactive)


def _without_consequences(findings: list[Finding]) -> Iterator[Finding]:
    """A library is not to blame for what it does with wrong arguments, or after a wrong access."""
    errors = [each for each in findings if each.accuses_the_program]
    is_in_doubt = bool(errors) or any(each.kind == _TOO_SMALL for each in findings)
    for finding in findings:
        same_line = [each for each in errors if each.location == finding.location]
        if finding.accuses_the_program:
            yield _with_its_block(finding, findings)
        elif not is_in_doubt or (finding.blame is Blame.PROGRAM and not same_line):
            yield finding
        elif not same_line:
            yield replace(finding, blame=Blame.UNKNOWN)


def _with_its_block(finding: Finding, findings: list[Finding]) -> Finding:
    """Add where a buffer was allocated, which only the report of an access can tell."""
    if finding.kind != _TOO_SMALL:
        return finding
    accesses = (each for each in findings if each.location == finding.location and each.sites)
    return replace(finding, sites=next(accesses, finding).sites)


@dataclass(frozen=True)
class _Caller:
    location: str
    blame: Blame


def _argument_findings(launch: CheckedLaunch, overran: Collection[int | None]) -> Iterator[Finding]:
    """`overran` has the ranks in which the library was seen to leave the program's memory."""
    callers: dict[str, _Caller] = {}
    for file in sorted(launch.folder.glob("*.buffers")):
        rank = _rank_of(file)
        for kind, certainty, call, argument, needed, held, stack in _NOTE.findall(_start_of(file)):
            if stack not in callers:
                callers[stack] = _caller(stack, launch)
            caller = callers[stack]
            is_certain = certainty == _CERTAIN or (certainty == _IF_TOUCHED and rank in overran)
            is_an_error = is_certain and caller.blame is Blame.PROGRAM
            yield Finding(
                _TOO_SMALL if kind == "short" else "uninitialised-argument",
                Severity.ERROR if is_an_error else Severity.WARNING,
                caller.blame,
                rank,
                caller.location,
                _message(kind, call, argument, int(needed), int(held)),
                call=call,
                mend=_ARGUMENT_FIXES[kind] if caller.blame is Blame.PROGRAM else "",
            )


def _message(kind: str, call: str, argument: str, needed: int, held: int) -> str:
    if kind == "unset":
        return f"{argument} that is given to {call} was never set"
    if not needed:
        return f"{argument} of {call} does not cover all that its count and datatype describe"
    if not held:
        return f"{argument} of {call} is not there: it has been freed, or the pointer is wrong"
    return f"{argument} of {call} is too small: it has {held} bytes, and the call says {needed}"


def _caller(stack: str, launch: CheckedLaunch) -> _Caller:
    """The program answers only for a call that it made itself, and not through another library."""
    blame, is_python = Blame.PROGRAM, False
    for frame in stack.split("\t"):
        address, _, module = frame.partition(":")
        name = os.path.basename(module)
        if _OURS.match(name) or _BINDING.match(name):
            is_python = is_python or name.startswith("MPI.")
            continue
        if _LIBRARY.match(name):
            blame = Blame.LIBRARY if blame is Blame.PROGRAM else blame
            continue
        if is_python:  # whose lines are not on this stack
            break
        if lines := launch.own_lines(module, [int(address, 16)]):
            return _Caller(lines[int(address, 16)], blame)
        if blame is Blame.PROGRAM:
            blame = Blame.UNKNOWN
    return _Caller("", blame)


def finding_for(fault: MemoryFault) -> Finding:
    called, own = _split_at_the_program(fault.stack)
    blame, is_sure = _blame(fault)
    calls = [each.mpi_call for each in called if each.mpi_call]
    mend = _STAY_INSIDE if fault.is_overrun else _SUGGESTED_FIXES.get(fault.kind, "")
    stack = [each for each in called if each.module != "buffers.so"]
    stack += [each for each in own if each.is_own or each.is_in_mpi]
    return Finding(
        fault.kind,
        Severity.ERROR if fault.is_grave and is_sure else Severity.WARNING,
        blame,
        fault.rank,
        own[0].source if own else "",
        fault.message,
        call=calls[-1] if calls else "",
        sites=tuple(_sites(fault)),
        mend=mend if blame is Blame.PROGRAM else "",
        stack=tuple(map(str, stack[:_FRAMES_KEPT])) if len(stack) > 1 else (),
    )


def _is_the_librarys_overrun(fault: MemoryFault) -> bool:
    """Return whether the MPI left a block or a variable of the program's."""
    return fault.is_overrun and _is_in_mpi(fault.stack) and _is_the_programs_memory(fault)


def _blame(fault: MemoryFault) -> tuple[Blame, bool]:
    """Return who is to blame, and whether the fault is sure to be an error of somebody's."""
    called, own = _split_at_the_program(fault.stack)
    if _is_in_mpi(fault.stack):
        if not _is_the_programs_memory(fault):
            # An address that lies in no block may be the MPI's own, or an argument.
            return Blame.LIBRARY if fault.history else Blame.UNKNOWN, True
        # buffers.c found all the memory that the arguments describe, so the library left that.
        was_checked = any(f.module == "buffers.so" and "Wait" not in f.function for f in called)
        return Blame.LIBRARY if was_checked and fault.is_overrun else Blame.UNKNOWN, True
    if not own or not all(f.is_in_the_runtime or f.module == own[0].module for f in called):
        return Blame.UNKNOWN, False  # in some other library, or in Python
    # The MPI chose the size and the life of its own blocks, and the arguments of a callback.
    is_a_callback = any(each.is_in_mpi for each in own)
    if is_a_callback or any(_is_in_mpi(stack) for _, stack in fault.history):
        return Blame.UNKNOWN, False
    return Blame.PROGRAM, True


def _is_in_mpi(stack: Stack) -> bool:
    return any(each.is_in_mpi for each in _split_at_the_program(stack)[0])


def _is_the_programs_memory(fault: MemoryFault) -> bool:
    if fault.history:
        return not _is_in_mpi(fault.history[-1][1])
    return fault.is_in_a_variable


def _sites(fault: MemoryFault) -> list[Site]:
    sites = []
    for what, stack in fault.history:
        if own := _split_at_the_program(stack)[1]:
            sites.append(Site(fault.rank, own[0].source, what))
    return sites
