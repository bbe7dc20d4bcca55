"""Checks what a probe's ranks report against what the cell's name claims."""

import re
import shlex

from matrix.core.protocol.job import Claim, Facts
from matrix.runner.clusters.cluster import Cluster
from matrix.runner.errors import UnsupportedError
from matrix.runner.launch.launch import Launch
from matrix.runner.tools import with_tools


def facts_of(launch: Launch) -> Facts:
    return [_facts_in(rank.output.text) for rank in launch.ranks.values()]


def survey(command: list[str], cluster: Cluster) -> list[dict[str, str]]:
    """Return the facts that the command finds on each node. With no command there are none."""
    if not command:
        return []
    cluster.before_a_run()
    script = shlex.join(map(with_tools, command))
    return [_facts_in(node.run_as_root(script)[1]) for node in cluster.nodes]


def first_refuted(claims: list[Claim], facts: Facts) -> str:
    """Say which claim does not hold and what was found; nothing if all hold."""
    for claim in claims:
        if reason := claim.get("skip", {}).get(facts[0].get(claim["fact"], "")):
            raise UnsupportedError(reason)
        if found := _refutation(claim, facts):
            return f"could not prove that {claim['says']}: {found}"
    return ""


def _facts_in(text: str) -> dict[str, str]:
    return dict(re.findall(r"^fact (\w+)=(.*?)\s*$", text, re.MULTILINE))


def _refutation(claim: Claim, facts: Facts) -> str:
    name = claim["fact"]
    for rank, reported in enumerate(facts):
        if name not in reported:
            return f"rank {rank} reported no {name}"
    values = [reported[name] for reported in facts]
    if patterns := claim.get("match"):
        for rank, value in enumerate(values):
            if not re.search(patterns[rank if len(patterns) > 1 else 0], value):
                return f"rank {rank} has {name} {value[:120]!r}"
    groups = claim.get("groups", [])
    for rank, group in enumerate(groups):
        if values.index(values[rank]) != groups.index(group):
            return f"the ranks' {name} values are {', '.join(dict.fromkeys(values))}"
    return ""
