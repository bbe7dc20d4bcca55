"""Reads the layout that a batch script's #SBATCH lines ask for, and tells it of the one it got."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from matrix.core.protocol.placement import HostList, ranks_on_each, shares

_SHORT = {"-N": "nodes", "-n": "ntasks", "-w": "nodelist", "-m": "distribution"}
_SHORT |= {"-c": "cpus-per-task"}
_LONG = {
    **{f"--{name}": name for name in _SHORT.values()},
    **dict.fromkeys(["--ntasks-per-node", "--tasks-per-node"], "ntasks-per-node"),
    "--tasks": "ntasks",
}


@dataclass(frozen=True)
class BatchJob:
    ranks: int
    nodes: int
    each_node: int = 0
    is_cyclic: bool = False

    def allocation(self) -> tuple[int, ...]:
        """Return each rank's node."""
        counts = shares(self.ranks, self.nodes)
        left = self.ranks - self.each_node * (self.nodes - 1)
        if 0 < left <= self.each_node:
            counts = [*[self.each_node] * (self.nodes - 1), left]
        hosts = HostList([(str(node), count) for node, count in enumerate(counts)])
        return tuple(map(int, hosts.deal(self.ranks, by_node=self.is_cyclic)))


def batch_job(lines: Sequence[str]) -> BatchJob | None:
    """Return None if the lines say nothing of ranks or nodes. Raise ValueError for a bad count."""
    given = _options(lines)
    ranks, nodes, each_node = (_count(given, n) for n in ("ntasks", "nodes", "ntasks-per-node"))
    nodes = nodes or _hosts_in(given.get("nodelist", ""))
    if not (ranks or nodes or each_node):
        return None
    if ranks and each_node:
        nodes = max(nodes, -(-ranks // each_node))
    nodes = nodes or 1
    ranks = ranks or nodes * (each_node or 1)
    is_cyclic = given.get("distribution", "").lower().startswith("cyclic")
    return BatchJob(ranks, min(nodes, ranks), each_node, is_cyclic)


def batch_variables(lines: Sequence[str], ranks: int, nodes: Sequence[int]) -> dict[str, str]:
    """`nodes` has each rank's. A job's id and its node list would make launchers look for Slurm."""
    if not lines:
        return {}
    counts, cpus = ranks_on_each(nodes), _options(lines).get("cpus-per-task", "")
    return {
        **dict.fromkeys(["SLURM_NTASKS", "SLURM_NPROCS"], str(ranks)),
        **dict.fromkeys(["SLURM_NNODES", "SLURM_JOB_NUM_NODES"], str(len(counts))),
        "SLURM_NTASKS_PER_NODE": str(max(counts)),
        "SLURM_CPUS_PER_TASK": cpus if cpus.isdecimal() else "1",
        "SLURM_SUBMIT_DIR": ".",  # only the runner knows its full name
    }


def _options(lines: Sequence[str]) -> dict[str, str]:
    given = {}
    for line in lines:
        try:
            words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
        except ValueError:  # such as an apostrophe in a job's name
            words = line.split()
        for word, following in zip(words, [*words[1:], ""], strict=False):
            flag, joined, value = word.partition("=")
            if flag in _LONG:
                given[_LONG[flag]] = value if joined else following
            elif word[:2] in _SHORT:
                given[_SHORT[word[:2]]] = word[2:].removeprefix("=") or following
    return given


def _count(given: dict[str, str], name: str) -> int:
    if name not in given:
        return 0
    # Of a range of nodes, the least will do.
    found = re.fullmatch(r"([0-9]{1,9})(k?)(?:-[0-9]+k?)?", given[name], re.IGNORECASE)
    if not found or not int(found[1]):
        raise ValueError(f"#SBATCH --{name} takes a number above 0, and was given {given[name]!r}")
    return int(found[1]) * (1024 if found[2] else 1)


def _hosts_in(nodelist: str) -> int:
    """Count the hosts of a list such as `a,node[01-04,7]`."""
    hosts = 0
    for entry in re.findall(r"(?:\[[^\]]*\]|[^,\s\[])+", nodelist):
        count = 1
        for numbers in re.findall(r"\[([^\]]*)\]", entry):
            spans = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", numbers)
            count *= sum(max(int(last or first) - int(first), 0) + 1 for first, last in spans)
        hosts += count
    return hosts
