"""Takes what a passing run printed and wrote, without what tells of the host or the MPI."""

import json
import os
import re
import shlex
import socket
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from matrix.core.protocol.cluster import START_SCRIPT
from matrix.core.protocol.comparison import (
    LEFT_OUT,
    CapturedOutput,
    WrittenFile,
    written_files_from,
)
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Limit, Verdict
from matrix.core.protocol.job import Job
from matrix.core.protocol.messages import Report
from matrix.runner.errors import SetupError
from matrix.runner.judge.judge import SlowPatternError, under_a_timer
from matrix.runner.judge.messages import without_colours
from matrix.runner.launch.launch import Launch
from matrix.runner.launch.records import OUTPUT_BYTES, Calls, Output, Record
from matrix.runner.nodes.cluster import Cluster
from matrix.runner.tools import TOOLS_HERE

_FILE_SECONDS = 600
# The lines on either side of a cut are not whole.
_CUT = re.compile(r"^.*\n\[\d+ bytes of output left out\]\n.*$", re.MULTILINE)
_LIBRARY = "<library>"
_SHORTEST_START_OF_A_VERSION = 12
_RELEASE = re.compile(r"\d+(?:\.\d+){2,}\w*")
_NAMED_RELEASE = re.compile(
    r"(?:Open ?MPI|MPICH2?|MVAPICH2?|Intel(?:\(R\))? MPI(?: Library)?|LAM/MPI)"
    r"(?P<rest>\W{1,9}(?i:version\W{1,9})?v?(?P<release>\d+(?:\.|, )\d+)(?:(?:\.|, )\d+)*\w*|\b)"
)


class OutputCollector:
    """Gathers the lines of a run's processes, launch by launch."""

    def __init__(self, job: Job, cluster: Cluster) -> None:
        self._job, self._cluster = job, cluster
        self._texts: dict[str, str] = {}
        self._room = 4 * OUTPUT_BYTES
        self._pids: set[str] = set()
        self._hosts = {socket.gethostname()}
        self._versions = Calls()
        self.began: float | None = None  # when the first rank started

    def add(self, launch: Launch, suffix: str = "") -> None:
        for rank, record in launch.ranks.items():
            self._note_surroundings(record)
            if self._room > 0 and record.output.text:
                self._texts[f"{rank}{suffix}"] = record.output.text
                self._room -= len(record.output.text)

    def add_command(self, output: Output) -> None:
        """Add what a script printed by itself. Before its first launch, it only builds."""
        if self._room <= 0 or self.began is None:
            return
        theirs = {line for text in self._texts.values() for line in text.split("\n")}
        lines = output.since(self.began).text.split("\n")
        self._texts["the command"] = "\n".join(line for line in lines if line not in theirs)

    def with_product(
        self, report: Report, working: Path, not_written: Iterable[str] = (), since: float = 0
    ) -> Report:
        """Return a passing run's report with its product. Older files were not written by it."""
        if report.verdict is not Verdict.PASS:
            return report
        try:
            lines = {name: self._own_lines(text) for name, text in self._texts.items()}
        except SlowPatternError as error:
            return replace(
                report, diagnosis=Diagnosis(Cause.LIMIT, str(error), limit=Limit.PATTERN)
            )
        if self._room <= 0:
            lines["later launches"] = [LEFT_OUT]
        product = CapturedOutput(
            lines={k: v for k, v in lines.items() if v}, pids=sorted(self._pids)
        )
        if self._job.get("reads_files"):
            files = _written_files(working, list(not_written), since, self._cluster)
            product = replace(product, files=files)
        return replace(report, product=product)

    def _note_surroundings(self, record: Record) -> None:
        if started := record.events.get("started"):
            self._pids.add(str(started.number))
            self._hosts.add(started.text)
            self.began = min(started.time, self.began or started.time)
        if record.calls.standard:
            self._versions = record.calls

    def _own_lines(self, text: str) -> list[str]:
        text = _CUT.sub(LEFT_OUT, without_colours(text).replace("\0", ""))
        for pattern in self._job.get("ignore", []):
            with under_a_timer(pattern):
                text = re.sub(pattern, "", text, flags=re.MULTILINE)
        text = without_versions(text, self._versions)
        folders = rf"(?:{re.escape(str(self._cluster.root))}/job|/storage)/[a-z]+-\d+"
        text = re.sub(folders, "<folder>", text)
        hosts = sorted(filter(None, self._hosts), key=len, reverse=True)
        text = re.sub(rf"\b(?:{'|'.join(map(re.escape, hosts))})\b", "<host>", text)
        return [line.rstrip() for line in text.split("\n") if line.strip()]


def _written_files(
    working: Path, not_written: list[str], since: float, cluster: Cluster
) -> dict[str, WrittenFile]:
    node, folder = cluster.home_of(working)
    exchange = cluster.new_folder("written") / "files.json"
    exchange.write_text(json.dumps({"not_written": not_written, "since": since}))
    role = [sys.executable, "-I", "-S", str(TOOLS_HERE / START_SCRIPT), "written-files"]
    limit = ["timeout", "-s", "KILL", str(_FILE_SECONDS * cluster.slowdown)]
    command = shlex.join([*limit, *role, str(folder), str(exchange)])
    status, said = node.run(command, {"PATH": os.environ["PATH"]})
    if status:
        raise SetupError(f"cannot read the files to compare: {said.strip() or 'out of time'}", said)
    return written_files_from(json.loads(exchange.with_suffix(".out").read_text()))


def without_versions(text: str, calls: Calls) -> str:
    """Take out the MPI's name, its release and its standard, as the running library gave them."""

    def masked(found: re.Match[str]) -> str:
        release = (found["release"] or "").replace(", ", ".")
        # Any other number after the name may be a result. An old library tells no version.
        return (
            _LIBRARY if release in calls.library or not calls.library else _LIBRARY + found["rest"]
        )

    text = _NAMED_RELEASE.sub(masked, _without_the_librarys_account(text, calls))
    if release := _RELEASE.search(calls.library):
        text = re.sub(rf"(?<![\d.]){re.escape(release[0])}(?!\.?\d)", _LIBRARY, text)
    if calls.standard:
        number = calls.standard.replace(".", r"(?:\.|,? {1,12}|,? subversion\W{1,3})")
        label = r"(?i)\b(version|standard|MPI)[ \t:=v(-]{1,20}"
        text = re.sub(rf"{label}{number}(?!\.?\d)", r"\1 <version>", text)
    return text


def _without_the_librarys_account(text: str, calls: Calls) -> str:
    """Replace the result of MPI_Get_library_version, however little of it the program printed."""
    wanted = "".join(calls.library.split())
    if len(wanted) < _SHORTEST_START_OF_A_VERSION:
        return text
    start = re.compile(r"\s*".join(map(re.escape, wanted[:_SHORTEST_START_OF_A_VERSION])))
    pieces, position = [], 0
    while found := start.search(text, position):
        end, matched = _end_of_match(text, found.start(), wanted)
        # MPICH's ends in a newline, which parts it from the rest of the program's line.
        if matched == len(wanted) and calls.library_ends_a_line and text.startswith("\n", end):
            end += 1
        pieces += [text[position : found.start()], _LIBRARY]
        position = end
    return "".join([*pieces, text[position:]])


def _end_of_match(text: str, start: int, wanted: str) -> tuple[int, int]:
    """Return where the text stops following `wanted`, spaces apart, and how much of it came."""
    end = whole_lines = start
    matched = 0
    for position in range(start, len(text)):
        if matched == len(wanted):
            return end, matched
        if text[position] == wanted[matched]:
            end, matched = position + 1, matched + 1
        elif text[position] == "\n":
            whole_lines = end
        elif not text[position].isspace():
            # The program's next line may begin with the same few letters by chance.
            if whole_lines > start and end - whole_lines < _SHORTEST_START_OF_A_VERSION:
                return whole_lines, 0
            break
    return end, matched
