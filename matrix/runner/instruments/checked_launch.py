"""What a checker is given when a launch has ended."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from matrix.core.protocol.job import StackTools
from matrix.runner.launch.launch import Launch

_LOOKUP_SECONDS = 60
_LINE = re.compile(r"(.+?):([1-9]\d*)(?::\d+)?")


@dataclass(frozen=True)
class CheckedLaunch:
    """A checked launch holds all that is left of one launch under a checker, however it ended."""

    folder: Path  # each rank had it as MPI_MATRIX_CHECK_DIR
    ended: Launch  # each rank's ending and output, and the stacks of a hang or a crash
    sources: Collection[str]  # the names of the program's own files, without their folders
    tools: StackTools

    @property
    def size(self) -> int:
        """The number of ranks in the job's own world."""
        return sum(not rank.spawn for rank in self.ended.ranks)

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
