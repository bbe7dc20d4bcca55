"""A job laid out as plain files, so that a person can edit the source and run it with no driver."""

import base64
import copy
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from matrix.core.protocol.archive import File, pack, read_files, unpack
from matrix.core.protocol.cluster import HEAD, ClusterSpec, ContainerSpec
from matrix.core.protocol.diagnosis import Diagnosis
from matrix.core.protocol.job import Job, Program, our_programs_in, programs_in

BUNDLE_FOLDER = "/cell"
ABOUT, COMPOSE = "bundle.json", "compose.yaml"  # in a bundle's tools folder
OURS = ".mpi-matrix"  # in a staged job's folder, and so never part of a project
DESCRIPTION = f"{OURS}/cell.json"
_COMPOSE = f"docker compose -f mpi-matrix-{COMPOSE}"


class StagedJob(TypedDict):
    """It lies among its tree's files, with names of files in place of archives."""

    job: Job
    cluster: ClusterSpec
    work: str  # it runs in a new folder under this one
    files: dict[str, list[str]]  # by Program.key


class BundleManifest(TypedDict):
    tag: str
    facts: dict[str, str]  # printed before the run
    most_runs: int
    container: dict[str, Any]  # a ContainerSpec
    # Variables with which the MPI does without what `docker run` may not give.
    without_cross_memory: dict[str, str]
    without_a_network: dict[str, str]


@dataclass(frozen=True)
class BundleReply:
    """What a bundle tells the driver that tries it."""

    diagnosis: Diagnosis
    log: str
    runs: int = 1  # all but the last passed


def staged_files(job: Job, cluster: ClusterSpec, work: str) -> dict[str, File]:
    staged = StagedJob(job=copy.deepcopy(job), cluster=cluster, work=work, files={})
    files: dict[str, File] = {}
    for folder, program in _programs(staged["job"]):
        if program["archive"]:
            own = unpack(program["archive"])
            files |= {folder + name: file for name, file in own.items()}
            staged["files"][program["key"]] = list(own)
            program["archive"] = ""
    workload = staged["job"]["workload"]
    if "input" in workload:
        files[_input_of(job)] = File(base64.b64decode(workload.pop("input")))
    files[DESCRIPTION] = File(json.dumps(staged, indent=1).encode())
    return files


def load_staged(folder: Path) -> StagedJob:
    """Return the job with its sources as they are now."""
    staged: StagedJob = json.loads((folder / DESCRIPTION).read_text())
    for place, program in _programs(staged["job"]):
        program["archive"] = pack(read_files(staged["files"][program["key"]], folder / place))
    workload = staged["job"]["workload"]
    if "stdin" in workload:
        content = (folder / _input_of(staged["job"])).read_bytes()
        workload["input"] = base64.b64encode(content).decode()
    return staged


def shell_command(tag: str, container: ContainerSpec) -> str:
    """Return what the reader of a bug report types to get a shell on a bundle's first node."""
    if container.peers:
        start = f"{_COMPOSE} run --rm --use-aliases {HEAD} shell;\n  {_COMPOSE} down --volumes"
        return f"docker run --rm {tag} compose > mpi-matrix-{COMPOSE} &&\n  {start}"
    return " ".join(["docker run --rm -it", *container.flags(), tag, "shell"])


def bundle_command(tag: str, container: ContainerSpec) -> str:
    """Return what the reader of a bug report types to run a bundle."""
    if container.peers:
        start = f"{_COMPOSE} up --exit-code-from {HEAD}"
        return f"docker run --rm {tag} compose > mpi-matrix-{COMPOSE} &&\n  {start}"
    return " ".join(["docker run --rm", *container.flags(), tag])


def _input_of(job: Job) -> str:
    # A script runs among all the files here, so what comes beside them is kept apart.
    return (f"{OURS}/input/" if "script" in job else "") + job["workload"]["stdin"]


def _programs(job: Job) -> Iterator[tuple[str, Program]]:
    """Yield each program, with the folder that holds its files."""
    for program in programs_in(job["workload"]):
        yield "", program
    for program in our_programs_in(job):
        yield f"{OURS}/", program
