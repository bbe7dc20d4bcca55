"""Asks a bundle's image for what an MPI's maintainers want to know first."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Sequence

from matrix.core.protocol.cluster import ContainerSpec
from matrix.engines.docker import ask_bundle, run_bundle
from matrix.images.daemon import Daemon
from matrix.images.layers import Layer
from matrix.investigate.bundle_files import Bundle
from matrix.lab.plan import Plan
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.family import LIBRARY_COMPONENTS, LIBRARY_LOGGING, Family

_ON_THIS_MACHINE = re.compile(r"(?:localhost|127[.\d]+)(?::\d+)?/")
_REGISTRY_SECONDS = 60
_MOST_OF_A_KIND = 12


def about_the_build(daemon: Daemon, image: str, plan: Plan) -> tuple[str, str]:
    """Return how the ranks' MPI was configured, and what its launcher says of itself."""
    family, foreign = FAMILIES[plan.cell.build.family], plan.context.layout.foreign

    def output_of(script: str) -> str:
        plain = ContainerSpec(plan.session.container.memory)
        return script and run_bundle(daemon, image, ["sh", script], plain)

    command = [f"{plan.installation.prefix}/bin/{family.build_info}"]
    if foreign:
        prefix = "mpi" if plan.cell.build.is_from_source else "usr"
        command = [foreign.starter, f"{foreign.root}/{prefix}/bin/{family.build_info}"]
    said = output_of(shlex.join(command)) if family.build_info else ""
    found = re.search(family.configure_pattern, said) if said else None
    return found[1].strip() if found else "", output_of(family.launcher_info)


def components_that_run(daemon: Daemon, image: str, made: Bundle) -> dict[str, tuple[str, ...]]:
    """Run the cell with the MPI's logging on. That changes its output, so it is not judged."""
    family = FAMILIES[made.result.build.family]
    variables = json.dumps(LIBRARY_LOGGING | family.logging)
    return components_in(
        ask_bundle(daemon, image, ["observe", variables], made.container).log, family
    )


def components_in(log: str, family: Family) -> dict[str, tuple[str, ...]]:
    components = {}
    for kind, pattern in (family.component_patterns | LIBRARY_COMPONENTS).items():
        if names := {found["name"] for found in re.finditer(pattern, log, re.MULTILINE)}:
            components[kind] = tuple(sorted(names)[:_MOST_OF_A_KIND])
    return components


def variables_set(plan: Plan, layers: Sequence[Layer]) -> dict[str, str]:
    """Return what the image, the job and the ranks' command set. The later outranks the earlier."""
    job = plan.job
    sources = [*(layer.variables for layer in layers), job["environment"]]
    if "script" in job:
        sources.append(job["script"]["variables"])
    sources += [group["variables"] for group in job["workload"]["groups"]]
    return dict(sorted({name: v for each in sources for name, v in each.items()}.items()))


def size_in_registry(tag: str) -> int:
    """Return the bytes that a pull takes, or 0. Only the `docker` command can ask a registry."""
    plain_http = ["--insecure"] if _ON_THIS_MACHINE.match(tag) else []
    try:
        manifest = subprocess.check_output(
            ["docker", "manifest", "inspect", *plain_http, tag],
            env=os.environ | {"DOCKER_CLI_EXPERIMENTAL": "enabled"},
            stderr=subprocess.DEVNULL,
            timeout=_REGISTRY_SECONDS,
        )
        return sum(int(layer["size"]) for layer in json.loads(manifest)["layers"])
    except (OSError, subprocess.SubprocessError, ValueError, LookupError):
        return 0
