"""Reads what a batch job asks of Slurm, PBS, LSF or Grid Engine, and gives it their variables."""

import itertools
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from matrix.core.protocol.placement import HostList, LayoutError, hosts_in_ranges, shares

SLURM, PBS, LSF, GRID_ENGINE = "#SBATCH", "#PBS", "#BSUB", "#$"
DIRECTIVE = re.compile(r"^[ \t]*(#SBATCH|#PBS|#BSUB|#\$)[ \t]+(?=-|hetjob)", re.MULTILINE)
SUBMITTERS = {"sbatch": SLURM, "salloc": SLURM, "qsub": PBS, "bsub": LSF}
JOB_ID = "1"
# Only the runner knows their values.
_BUILDS = re.compile(
    r"(?<![\w.-])(?:mpi(?:i?cc|i?cxx|c\+\+|i[cf]\w+|f\w+)|g?cc|[gc]\+\+|gfortran|CC|CXX|FC|ftn"
    r"|[cg]?make|meson|ninja|cargo)\b"
)
_LOADS = re.compile(r"\s*(?:module|ml|spack|export|echo)\s[^;&|]*$")  # `module load gcc`
SUBMIT_FOLDERS = ("SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "LS_SUBCWD", "SGE_O_WORKDIR")
NODE_FILES = ("PBS_NODEFILE", "LSB_DJOB_HOSTFILE")
# A variable with a default, as in ${SLURM_NTASKS:-4}, is not needed.
_USES = {
    SLURM: r"\$\{?SLURM_\w++(?!:?[-=+])|(?<![\w.-])srun\s",
    PBS: r"\$\{?PBS_\w++(?!:?[-=+])",
}
_TAKES_NO_VALUE = re.compile(
    r"-[HIKOQVWXhksvz]|-(?:Is|cwd|terse)|--(?:exclusive|wait|parsable|requeue|no-.*|hold|quiet"
    r"|over(?:commit|subscribe)|contiguous|verbose|version|get-user-env|x11|spread-job)|--.*=.*"
    r"|-\w.+(?<!-pe)(?<!-nnodes)",
    re.DOTALL,
)
_BUT_THESE_DO = {("qsub", "-v"), ("qsub", "-W"), ("qsub", "-k"), ("bsub", "-W")}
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
        nodes = nodes or len(hosts_in_ranges(self.options.get("nodelist", "")))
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

    @property
    def needs_submitting(self) -> bool:
        """Whether it asks for more than variables and a layout."""
        return not self.options.keys().isdisjoint({"array", "chdir", "output", "error"})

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


def builds_something(script: str) -> bool:
    lines = (line.partition("#")[0] for line in script.split("\n"))
    return any(_BUILDS.search(line) for line in lines if not _LOADS.match(line))


def uses_its_log(script: bytes) -> bool:
    """Say whether a job reads or moves the file that Slurm writes if its header names none."""
    return bool(re.search(rb"(?m)^[^#\n]*\bslurm-[$*\"]", script))


def directives_in(script: str) -> list[str]:
    """Return the header's lines. Schedulers stop reading at the first command."""
    found = []
    for line in map(str.strip, script.split("\n")):
        if line and not line.startswith("#"):
            break
        if DIRECTIVE.match(line):
            found.append(line)
    return found


def schedulers_used_in(script: str) -> list[str]:
    code = re.sub(r"(?m)(^|\s)#.*", "", script)
    return [scheduler for scheduler, use in _USES.items() if re.search(use, code)]


def read_submission(name: str, words: Sequence[str]) -> tuple[str, list[str]]:
    """Return the flags of `sbatch` or the like as a header's line, and what it is to run."""
    flags, rest, wrapped = list[str](), list(words), []
    while rest and rest[0].startswith("-"):
        flag = rest.pop(0)
        if SUBMITTERS[name] == SLURM:  # as in `-Qn 4`
            flag = re.sub(r"^-[HOQks]+(?=\w)", "-", flag)
        is_alone = _TAKES_NO_VALUE.fullmatch(flag) and (name, flag) not in _BUT_THESE_DO
        count = 0 if is_alone else 2 if flag == "-pe" else 1
        flags, rest = [*flags, flag, *rest[:count]], rest[count:]
        if flag.startswith("--wrap"):
            wrapped = ["sh", "-c", flags[-1].removeprefix("--wrap=")]
    return f"{SUBMITTERS[name]} {shlex.join(flags)}" if flags else "", wrapped or rest


def job_variables(
    scheduler: str, header: Header, name: str, hosts: Sequence[str]
) -> dict[str, str]:
    """Return what a scheduler tells a job that is called `name`. `hosts` has each rank's."""
    given, counts = header.options, Counter(hosts)
    name, ranks, nodes = given.get("job-name", name), str(len(hosts)), str(len(counts))
    cpus = given.get("cpus-per-task", "")
    cpus = cpus if re.fullmatch(_NUMBER, cpus) else "1"
    on_first, queue = counts[hosts[0]], given.get("partition", "batch")
    if scheduler == PBS:
        return {
            **dict.fromkeys(["PBS_O_WORKDIR", "PBS_NODEFILE"], ""),
            "PBS_JOBID": f"{JOB_ID}.{hosts[0]}",
            "PBS_JOBNAME": name,
            "PBS_O_HOST": hosts[0],
            "PBS_NP": ranks,
            "PBS_NUM_NODES": nodes,
            "PBS_NUM_PPN": str(on_first),
            "PBS_QUEUE": queue,
            "PBS_O_QUEUE": queue,
            "PBS_ENVIRONMENT": "PBS_BATCH",
            "NCPUS": str(on_first),
        }
    if scheduler == LSF:
        return {"LS_SUBCWD": "", "LSB_DJOB_HOSTFILE": "", "LSB_DJOB_NUMPROC": ranks}
    if scheduler == GRID_ENGINE:
        return {"SGE_O_WORKDIR": "", "JOB_NAME": name, "NSLOTS": ranks, "NHOSTS": nodes}
    return {
        **dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOBID"], JOB_ID),
        **dict.fromkeys(["SLURM_NTASKS", "SLURM_NPROCS"], ranks),
        **dict.fromkeys(["SLURM_NNODES", "SLURM_JOB_NUM_NODES"], nodes),
        **dict.fromkeys(["SLURM_JOB_NODELIST", "SLURM_NODELIST"], ",".join(counts)),
        **dict.fromkeys(["SLURM_SUBMIT_HOST", "SLURMD_NODENAME"], hosts[0]),
        "SLURM_JOB_NAME": name,
        "SLURM_JOB_PARTITION": queue,
        "SLURM_JOB_ACCOUNT": given.get("account", "default"),
        "SLURM_CLUSTER_NAME": "mpi-matrix",
        "SLURM_NTASKS_PER_NODE": str(max(counts.values())),
        "SLURM_TASKS_PER_NODE": _in_runs(counts.values()),
        "SLURM_JOB_CPUS_PER_NODE": _in_runs(each * int(cpus) for each in counts.values()),
        "SLURM_CPUS_ON_NODE": str(on_first * int(cpus)),
        "SLURM_CPUS_PER_TASK": cpus,
        "SLURM_SUBMIT_DIR": "",
    }


def _in_runs(counts: Iterable[int]) -> str:
    """Write counts as Slurm does, as in `4(x2),1`."""
    runs = ((count, len(list(run))) for count, run in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def read_header(directives: Iterable[str]) -> Header:
    """Of a script that is written for several schedulers, read the lines of the commonest."""
    by_scheduler: dict[str, list[str]] = {}
    for line in filter(None, directives):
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
