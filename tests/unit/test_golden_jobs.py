"""What each family, environment and setting makes of a cell, compared with `tests/golden`.

After a change that is meant, run with UPDATE_GOLDEN=1 and read the difference in git.
"""

import os
import shlex
from dataclasses import replace

import pytest

from matrix.core.errors import UnavailableError
from matrix.core.model.build import OwnInstall
from matrix.core.model.cell import Options
from matrix.core.protocol.archive import unpack
from matrix.engines.local import LocalEngine
from matrix.platforms.environments import ENVIRONMENTS, all_settings
from matrix.platforms.families import FAMILIES
from tests.builders import HOST, a_cell, a_plan
from tests.command import ROOT

GOLDEN = ROOT / "tests/golden"
GENERATIONS = {
    "openmpi": ["openmpi-3.1.4", "openmpi-4.1.6", "openmpi-5.0.11"],
    "mpich": ["mpich-3.2.1", "mpich-4.1.1", "mpich-4.3.1", "mpich-5.0.2"],
    "mvapich": ["mvapich-4.1"],
    "intelmpi": ["intelmpi-2021.18.1-pypi"],
    "lam": ["lam-7.1.4-debian12"],
}
EVERY_FAMILY = [builds[-1] for builds in GENERATIONS.values()]
EVERY_GENERATION = [build for builds in GENERATIONS.values() for build in builds]
FROM_DEBIAN = ["openmpi-4.1.4-debian12", "mpich-4.0.2-debian12", "lam-7.1.4-debian12"]


def family_cells(family):
    for mpi in GENERATIONS[family]:
        yield a_cell(mpi)
        yield a_cell(mpi, ranks=8)
    newest = GENERATIONS[family][-1]
    for source in ("bug.cpp", "bug.f90", "bug.py"):
        yield a_cell(newest, source=source)
    options = Options({"LD_DEBUG": "x", "MINE": "1"}, ("-O2",), ("a b",), timeout=7, memory=1)
    yield a_cell(newest, options=options)
    cell = a_cell(newest)
    yield replace(cell, reproducer=replace(cell.reproducer, build="make", data=("bug.c",)))


def own_install(cell):
    return replace(cell, build=replace(cell.build, origin=OwnInstall("/opt/mpi")))


def environment_cells(name):
    builds = EVERY_FAMILY
    if name.endswith("-endian"):
        builds = [*FROM_DEBIAN, "openmpi-4.1.4-hetero", "mpich-5.0.2"]
    elif name in ("i386", "aarch64", "ppc64le"):
        builds = [*FROM_DEBIAN[:2], "mpich-5.0.2"]
    elif name == "roce":
        builds = [*EVERY_FAMILY, "mpich-3.2.1", "mpich-4.1.1"]
    elif name not in ("single", "two-node", "nfs3", "checkpoint"):
        builds = ["mpich-5.0.2"]
    for mpi in builds:
        cell = a_cell(mpi, name, ranks=3)
        yield own_install(cell) if name == "site" else cell


def setting_cells(key):
    if key == "transport":
        for mpi in EVERY_GENERATION:
            for value in ("shm", "tcp", "ucx", "ofi"):
                yield a_cell(mpi, settings={key: value})
        for mpi in EVERY_FAMILY[:2]:
            for value in ("shm", "tcp"):
                yield a_cell(mpi, "two-node", settings={key: value})
        for mpi in ("openmpi-4.1.4-debian12", "openmpi-5.0.11", "mpich-5.0.2"):
            for value in ("tcp", "ofi", "openib"):
                yield a_cell(mpi, "roce", settings={key: value})
        yield a_cell("openmpi-4.1.4-debian12", settings={key: "openib"})
    if key == "network":
        for value in ("slow", "lossy", "docker0"):
            yield a_cell(env="lan", settings={key: value})
    if key == "io":
        for mpi in [*GENERATIONS["openmpi"], "mpich-5.0.2"]:
            for value in ("ompio", "romio"):
                yield a_cell(mpi, settings={key: value})
    if key == "check":
        yield a_cell("mpich-4.0.2-debian12", "big-endian", settings={key: "mpi"})
        yield a_cell(env="checkpoint", settings={key: "mpi"})
    if key == "layout":
        for mpi in EVERY_FAMILY:
            yield a_cell(mpi, "two-node", ranks=3, settings={key: "1+2"})
    if key == "mount":
        yield a_cell(env="nfs3", settings={key: "noac+actimeo=3"})
    if key == "guests":
        for name in ("nfs3", "glusterfs"):
            yield a_cell(env=name, settings={key: "qemu"})
    if key == "root":
        yield a_cell("openmpi-4.1.4-hetero", "mixed-endian", settings={key: "big"})
    if key == "checkpoint-on":
        yield a_cell(env="checkpoint", settings={key: "up"})
    if key == "launcher":
        yield own_install(a_cell(env="site", settings={key: "srun"}))


def workload_lines(label, workload):
    for group in workload["groups"]:
        yield f"{label} compile: {shlex.join(group['program']['compile'])}"
    for group in workload["groups"]:
        variables = [f"{name}={value}" for name, value in sorted(group["variables"].items())]
        start = shlex.join([*variables, *group["start"]])
        yield f"{label} ranks: {group['count']} x {start} (on a crash: {group['on_crash']})"
    if workload["cue"] is not None:
        yield f"{label} cue: {workload['cue']!r}"


def session_lines(plan):
    for part in plan.image_request.parts:
        yield f"image: {shlex.join([part.name, *part.packages, part.script, *part.helpers])}"
    spec, setup = plan.session.container, plan.session.cluster["setup"]
    memory, shared = spec.memory >> 20, spec.shared_memory >> 20
    yield f"containers: {1 + len(spec.peers)} of {memory} MiB, {shared} MiB shared"
    if spec.as_root:
        sysctls = [f"{name}={value}" for name, value in spec.sysctls.items()]
        yield f"as root: {shlex.join([*sorted(spec.capabilities), *spec.security, *sysctls])}"
    if setup["kind"] == "guests":
        serve, mount = shlex.join(setup["serve"]), shlex.join(setup["mount"])
        yield f"guests under {setup['backend']}: {setup['server']}: {serve}; {mount}"
        if setup["network"]:
            yield f"network: {setup['network']}"


def job_lines(cell):
    host = HOST
    if cell.environment == "site":
        host = replace(HOST, engine="local", abilities=LocalEngine.abilities)
    try:
        plan = a_plan(cell, host)
    except UnavailableError as error:
        yield f"skip: {error}"
        return
    job, launcher = plan.job, plan.job["launcher"]
    yield from session_lines(plan)
    yield f"launcher: {shlex.join(launcher['command'])}"
    reachable, timeout = not launcher["remote_ranks"], job["workload"]["timeout"]
    yield f"nodes: {launcher['nodes']}, reachable: {reachable}, timeout: {timeout:g}"
    yield from workload_lines("program", job["workload"])
    for preload in plan.contribution.preloads:
        yield f"preload: {shlex.join([preload.source, *preload.cflags])}"
    steps = unpack(job["probes"][0]["workload"]["groups"][0]["program"]["archive"])["steps.h"]
    if calls := steps.content.decode().rpartition("#define STEPS")[2].strip():
        yield f"probe steps: {calls}"
    for probe in job["probes"]:
        yield from workload_lines("probe", probe["workload"])
        if probe["survey"]:
            yield f"survey: {shlex.join(probe['survey'])}"
        for claim in probe["claims"]:
            test = claim.get("match") or claim["groups"]
            yield f"claim: {claim['says']}: {claim['fact']} {test}"


def text_of(cells):
    blocks = []
    for cell in cells:
        heading = f"{cell.id} {cell.variant.source} {cell.reproducer.build}".strip()
        blocks.append("\n  ".join([heading, *job_lines(cell)]) + "\n")
    return "\n".join(blocks)


SUBJECTS = {
    **{f"family-{name}": family_cells(name) for name in FAMILIES},
    **{f"environment-{name}": environment_cells(name) for name in ENVIRONMENTS},
    **{f"setting-{key}": setting_cells(key) for key in all_settings() if key != "variant"},
}


@pytest.mark.parametrize("subject", SUBJECTS)
def test_the_jobs_are_as_recorded(subject):
    text, file = text_of(SUBJECTS[subject]), GOLDEN / f"{subject}.txt"
    assert text, f"this file has no cell for {subject}"
    if os.environ.get("UPDATE_GOLDEN"):
        file.write_text(text)
    assert text == file.read_text()
