"""Reads the header of a batch script: the lines for Slurm, PBS, LSF or Grid Engine."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from matrix.core.protocol.placement import HostList, LayoutError, shares

SLURM, PBS, LSF, GRID_ENGINE = "#SBATCH", "#PBS", "#BSUB", "#$"
DIRECTIVE = re.compile(r"^[ \t]*(#SBATCH|#PBS|#BSUB|#\$)[ \t]+(?=-|hetjob)", re.MULTILINE)
_SBATCH_FLAGS = {
    "-N": "nodes",
    "-n": "ntasks",
    "-w": "nodelist",
    "-m": "distribution",
    "-a": "array",
    "-c": "cpus-per-task",
    "-J": "job-name",
    "-D": "chdir",
    "-o": "output",
    "-e": "error",
    "-p": "partition",
    "-A": "account",
}
# Each scheduler's flags, under the names that Slurm has for them.
_FLAGS = {
    SLURM: {
        **_SBATCH_FLAGS,
        **{f"--{name}": name for name in (*_SBATCH_FLAGS.values(), "ntasks-per-node", "export")},
        "--tasks-per-node": "ntasks-per-node",
        "--tasks": "ntasks",
        "--workdir": "chdir",
    },
    PBS: {
        "-l": "resources",
        "-N": "job-name",
        "-J": "array",
        "-t": "array",
        "-v": "export",
        "-d": "chdir",
        "-o": "output",
        "-e": "error",
        "-q": "partition",
        "-A": "account",
    },
    LSF: {"-n": "ntasks", "-nnodes": "nodes", "-R": "resources", "-J": "job-name"},
    GRID_ENGINE: {"-pe": "ntasks", "-N": "job-name", "-t": "array", "-v": "export"},
}
_RESOURCES = {
    **dict.fromkeys(["mppwidth", "procs", "mpiprocs"], "ntasks"),
    **dict.fromkeys(["mppnppn", "ppn", "ptile"], "ntasks-per-node"),
    "mppdepth": "cpus-per-task",
    "select": "chunks",
    "nodes": "chunks",
    "place": "place",
    "ncpus": "ncpus",
}
_NUMBER = "[0-9]{1,9}"


@dataclass(frozen=True)
class BatchJob:
    ranks: int
    nodes: int
    each_node: int = 0
    is_cyclic: bool = False
    chunks: tuple[tuple[int, int], ...] = ()  # of PBS: so many nodes, with so many ranks on each

    def allocation(self) -> tuple[int, ...]:
        """Return each rank's node."""
        counts = shares(self.ranks, self.nodes)
        left = self.ranks - self.each_node * (self.nodes - 1)
        if self.chunks:
            counts = [each for nodes, each in self.chunks for _ in range(nodes)]
        elif 0 < left <= self.each_node:
            counts = [*[self.each_node] * (self.nodes - 1), left]
        hosts = HostList([(str(node), count) for node, count in enumerate(counts)])
        return tuple(map(int, hosts.deal(self.ranks, by_node=self.is_cyclic)))


@dataclass(frozen=True)
class Header:
    scheduler: str = ""  # the word that begins its lines
    options: dict[str, str] = field(default_factory=dict)
    lines: dict[str, str] = field(default_factory=dict)  # the one that gave each option

    def job(self) -> BatchJob | None:
        """Return None if it says nothing of ranks or nodes. Raise LayoutError for a bad count."""
        if "chunks" in self.options:
            return self._job_of_chunks()
        ranks, nodes, each_node = map(self._count, ("ntasks", "nodes", "ntasks-per-node"))
        ranks = ranks or self._count("ncpus")
        nodes = nodes or _hosts_in(self.options.get("nodelist", ""))
        if not (ranks or nodes or each_node):
            return None
        if ranks and each_node:
            nodes = max(nodes, -(-ranks // each_node))
        nodes = nodes or 1
        ranks = ranks or nodes * (each_node or 1)
        is_cyclic = self.options.get("distribution", "").lower().startswith("cyclic")
        return BatchJob(ranks, min(nodes, ranks), each_node, is_cyclic)

    @property
    def exported(self) -> dict[str, str]:
        pairs = (each.partition("=") for each in self.options.get("export", "").split(","))
        return {name: value for name, equals, value in pairs if equals and name.isidentifier()}

    @property
    def array(self) -> list[range]:
        """Return the indices of an array job, as in `1,4-10:2%3`."""
        text = self.options.get("array", "").partition("%")[0]
        spans = re.findall(rf"({_NUMBER})(?:-({_NUMBER})(?::({_NUMBER}))?)?", text)
        ranges = (range(int(a), int(b or a) + 1, int(step or 1) or 1) for a, b, step in spans)
        return [each for each in ranges if each]

    def _job_of_chunks(self) -> BatchJob:
        """Read `2:ppn=4+bigmem:ppn=2`, or `2:ncpus=8:mpiprocs=4`. Each chunk gets a node."""
        chunks = []
        for chunk in self.options["chunks"].split("+"):
            first, *parts = chunk.split(":")
            given = dict(part.lower().partition("=")[::2] for part in (first, *parts))
            each = given.get("mpiprocs", given.get("ppn", self.options.get("ntasks-per-node", "1")))
            nodes = "1" if first[:1].isalpha() else first  # a host's name, or a resource
            if each != "0":
                chunks.append((self._count("chunks", nodes), self._count("chunks", each)))
        ranks = sum(nodes * each for nodes, each in chunks) or 1
        if not chunks or "pack" in self.options.get("place", ""):
            return BatchJob(ranks, 1)
        return BatchJob(ranks, sum(nodes for nodes, _ in chunks), chunks=tuple(chunks))

    def _count(self, name: str, text: str | None = None) -> int:
        if name not in self.options:
            return 0
        text = self.options[name] if text is None else text
        # Of a range, the least will do.
        found = re.fullmatch(rf"({_NUMBER})(k?)(?:[-,][0-9]+k?)?", text, re.IGNORECASE)
        if not found or not int(found[1]):
            raise LayoutError(f"`{self.lines[name]}` needs a number above 0 for {text!r}", [2])
        return int(found[1]) * (1024 if found[2] else 1)


def directives_in(script: str) -> list[str]:
    """Return the header's lines. Schedulers stop reading at the first command."""
    found = []
    for line in map(str.strip, script.split("\n")):
        if line and not line.startswith("#"):
            break
        if DIRECTIVE.match(line):
            found.append(line)
    return found


def read_header(directives: Iterable[str]) -> Header:
    """Of a script that is written for several schedulers, read the lines of the commonest."""
    by_scheduler: dict[str, list[str]] = {}
    for line in directives:
        by_scheduler.setdefault(line.split()[0], []).append(line)
    header = Header(next((each for each in _FLAGS if each in by_scheduler), ""))
    for line in by_scheduler.get(header.scheduler, ()):
        for name, value in _options_in(line, header.scheduler):
            header.options[name], header.lines[name] = value, line
    return header


def _options_in(line: str, scheduler: str) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(line.removeprefix(scheduler), comments=True)
    except ValueError:  # such as an apostrophe in a job's name
        words = line.split()
    flags = _FLAGS[scheduler]
    for at, word in enumerate(words):
        flag, joined, value = word.partition("=")
        if flag not in flags:
            flag, joined, value = word[:2], word[2:], word[2:]
        if not joined:  # `-pe` has the name of an environment before its count
            value = "".join(words[at + (2 if flag == "-pe" else 1) :][:1])
        if flags.get(flag) == "resources":
            pairs = re.findall(r"(\w+)=([^,\]\s]*)", value)
            yield from ((_RESOURCES[key], each) for key, each in pairs if key in _RESOURCES)
        elif flag in flags:
            yield flags[flag], value


def _hosts_in(nodelist: str) -> int:
    """Count the hosts of a list such as `a,node[01-04,7]`."""
    hosts = 0
    for entry in re.findall(r"(?:\[[^\]]*\]|[^,\s\[])+", nodelist):
        count = 1
        for numbers in re.findall(r"\[([^\]]*)\]", entry):
            spans = re.findall(rf"({_NUMBER})(?:-({_NUMBER}))?", numbers)
            count *= sum(max(int(last or first) - int(first), 0) + 1 for first, last in spans)
        hosts += count
    return hosts
