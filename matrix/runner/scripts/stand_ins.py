"""Says what it costs a script that `module`, `sudo`, `apt` and Intel's compilers were stand-ins."""

import re
import resource
from collections import defaultdict
from pathlib import Path

from matrix.core.protocol.diagnosis import Cause, Diagnosis, Verdict
from matrix.core.protocol.reason import reason_for

_IN_EVERY_CELL = re.compile(
    r"(?:lib)?(?:open-?mpi|[oi]?mpi|mpi4py|mpich|mvapich|intel|oneapi|gcc|gnu|g\+\+|gfortran|prgenv"
    r"|craype|cray-mpich|build-essential|make|\w*conda|slurm|compilers?)\d*(?:[-_/@=%].*)?"
    r"|(?:python|numpy)3?(?:[/@=].*)?|python3-(?:mpi4py|numpy)",
    re.IGNORECASE,
)
_LACKS_A_PACKAGE = re.compile(
    r"error: \S+: No such file|cannot find -l|Could NOT find|Cannot open module file"
    r"|: (?:command )?not found$|No module named|Dependency \S+ not found",
    re.MULTILINE,
)
_LACKS_ROOT = re.compile(
    r"permission denied|not permitted|read-only file system|superuser|: not found$"
    r"|\b(?:be|as|only|you) root\b",
    re.IGNORECASE | re.MULTILINE,
)
_CHANGES_THE_MACHINE = re.compile(
    r"\b(?:sysctl|u?mount|ip|ifconfig|tc|iptables|modprobe|rmmod|swapoff|cpupower)\b"
    r"| /(?:proc|sys|etc)/"
)
_REFUSED_FLAG = re.compile(r"unrecognized command.line option .(-[^\s'\u2019]+)")
_INTEL_COMPILER = re.compile(r"\b(i(?:cp?[cx]|fort|fx)): (?:command )?not found")
_LIMIT_FLAGS = {
    resource.RLIMIT_STACK: "s",
    resource.RLIMIT_MEMLOCK: "l",
    resource.RLIMIT_NOFILE: "n",
    resource.RLIMIT_NPROC: "u",
}
_LONGEST_LINE = 120


class StandIns:
    def __init__(self, notes: Path) -> None:
        """Each line of `notes` has a kind, its subject and the command, with tabs between them."""
        self._notes: dict[str, dict[tuple[str, str], None]] = defaultdict(dict)
        text = notes.read_text(errors="replace") if notes.is_file() else ""
        for fields in (line.split("\t", 2) for line in text.split("\n")):
            if len(fields) == 3:
                self._notes[fields[0]][fields[1], fields[2][:_LONGEST_LINE]] = None

    def review(self, diagnosis: Diagnosis, said: str) -> Diagnosis:
        """Return `broken` for a verdict that may be due to a stand-in. `said` is the output."""
        if diagnosis.verdict is Verdict.PASS:
            for _, typed in self._notes["sudo"]:
                if _CHANGES_THE_MACHINE.search(typed):
                    return Diagnosis(Cause.SETUP, _needs_root(typed))
        is_of_no_run = (
            diagnosis.verdict is Verdict.NOBUILD or diagnosis.kind is Cause.COMMAND_FAILED
        )
        ended_for_a_lack = diagnosis.kind is Cause.SETUP and diagnosis.status
        if (is_of_no_run or ended_for_a_lack) and (excuse := self._excuse(said)):
            return Diagnosis(Cause.SETUP, f"{reason_for(diagnosis)}; {excuse}")
        return diagnosis

    def warnings(self, diagnosis: Diagnosis) -> list[str]:
        found = []
        if diagnosis.verdict.is_judged:
            found += [f"`{typed}` failed, and ran without root" for _, typed in self._notes["sudo"]]
            found += [
                f"`{typed}` installed nothing" for _, typed in self._lacking("apt", "install")
            ]
            if flags := dict.fromkeys(flag for flag, _ in self._notes["flag"]):
                found.append(f"the compiler is GCC, so Intel's {', '.join(flags)} had no effect")
        if diagnosis.verdict.is_failure:
            for kind, most in self._notes["limit"]:
                if flag := kind.isdecimal() and _LIMIT_FLAGS.get(int(kind)):
                    unit = " bytes" if flag in "sl" else ""
                    found.append(f"`ulimit -{flag}` got only this host's hard limit, {most}{unit}")
        return found

    def _excuse(self, said: str) -> str:
        if self._notes["vendor"] and (refused := _REFUSED_FLAG.search(said)):
            name, _ = next(iter(self._notes["vendor"]))
            return (
                f"`{name}` runs GCC in a cell, so take {refused[1]} out, or give GCC's flag for it"
            )
        if missing := _INTEL_COMPILER.search(said):
            return f"a cell has GCC, so call gcc, g++ or gfortran in place of {missing[1]}"
        if _LACKS_A_PACKAGE.search(said):
            if packages := self._lacking("apt"):
                options = " ".join(dict.fromkeys(f"--apt {name}" for name, _ in packages))
                return f"`{packages[0][1]}` installs nothing in a cell, so give {options}"
            for _, typed in self._lacking("install", "load"):
                advice = "so name what it needs with --apt, --pip or --conda"
                return f"`{typed}` brings nothing into a cell, {advice}"
        if self._notes["sudo"] and _LACKS_ROOT.search(said):
            return _needs_root(list(self._notes["sudo"])[-1][1])
        return ""

    def _lacking(self, *kinds: str) -> list[tuple[str, str]]:
        notes = (note for kind in kinds for note in self._notes[kind])
        return [note for note in notes if not _IN_EVERY_CELL.fullmatch(note[0])]


def _needs_root(typed: str) -> str:
    return (
        f"`{typed}` failed, and a cell has no root; take it out if the result does not rest on it"
    )
