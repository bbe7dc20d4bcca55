"""What watches the ranks of a launch from inside, such as a checker. `instruments` has each."""

import os
import re
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from matrix.core.protocol.diagnosis import Checked, Diagnosis
from matrix.core.protocol.job import StackTools

FOLDER = "check"  # among a launch's records
_LOOKUP_SECONDS = 60
_LINE = re.compile(r"(.+?):([1-9]\d*)(?::\d+)?")


@dataclass(frozen=True)
class CheckedLaunch:
    """What an instrument is given of a launch, however that ended."""

    folder: Path  # each rank had it as MPI_MATRIX_CHECK_DIR
    size: int  # of the job's own world
    has_spawned: bool
    sources: Collection[str]  # the names of the program's own files, without their folders
    tools: StackTools

    def own_line(self, file: str, line: int | str) -> str:
        """Return `file:line` if the file is one of the program's, or else nothing."""
        name = os.path.basename(file)
        return f"{name}:{line}" if name in self.sources else ""

    def own_lines(self, module: str, addresses: Iterable[int]) -> dict[int, str]:
        """Return the program's innermost line at each of those addresses that has one.

        An address is as the module's file has it: the one in memory, less the load bias.
        For the line of a call, give its return address less 1.
        """
        tool = Path(self.tools["native"]).with_name("eu-addr2line")
        asked = "".join(f"{address:#x}\n" for address in addresses)
        command = [str(tool), "--addresses", "--inlines", "--executable", module]
        try:
            # With the usual variables it might ask a server for debug information.
            done = subprocess.run(
                command, input=asked.encode(), capture_output=True, timeout=_LOOKUP_SECONDS, env={}
            )
        except (OSError, subprocess.TimeoutExpired):
            return {}
        lines: dict[int, str] = {}
        address = 0
        for text in done.stdout.decode(errors="replace").splitlines():
            if re.fullmatch(r"0x[0-9a-f]+", text):
                address = int(text, 16)
            elif (found := _LINE.fullmatch(text)) and self.own_line(found[1], found[2]):
                lines.setdefault(address, self.own_line(found[1], found[2]))
        return lines


class Reading(NamedTuple):
    checked: Checked
    files: dict[str, bytes]  # by their names. They are stored as kept files of the run


class Instrument(ABC):
    """One serves all the launches of a job, those of its probes too."""

    name: ClassVar[str]
    exit_status: ClassVar[int | None] = None  # with which it ends a rank that it finds at fault

    def __init__(self, false_reports: Iterable[str] = ()) -> None:
        self.false_reports = set(false_reports)

    def prepare(self, variables: Mapping[str, str], records: Path, process: str) -> dict[str, str]:
        """Make the launch's folder, and return a process's variables with ours added."""
        (records / FOLDER).mkdir(exist_ok=True)
        return {**variables, "MPI_MATRIX_CHECK_DIR": str(records / FOLDER)}

    def poll(self, folder: Path, size: int) -> bool:
        """Return whether a job that still runs can never end. It is asked about once a second."""
        return False

    @abstractmethod
    def read(self, launch: CheckedLaunch) -> Reading: ...

    def calibrate(self, probe: CheckedLaunch) -> set[str]:
        """Return the signatures of what a correct program drew, and leave them out from now on."""
        return set()

    def own_fault(self, diagnosis: Diagnosis) -> str:
        """Say how the instrument itself may have caused a failure, if it may have."""
        return ""
