"""Prepares a launch's records and working folder, and starts the launcher."""

import base64
import os
import shlex
from pathlib import Path

from matrix.core.protocol.job import (
    BINARY,
    PROGRAM_FOLDER,
    Job,
    Program,
    RankGroup,
    Workload,
    group_of_each_rank,
)
from matrix.runner.clusters.cluster import Cluster
from matrix.runner.errors import SetupError
from matrix.runner.launch import records
from matrix.runner.launch.check_folder import with_check_folder
from matrix.runner.launch.preloading import libraries_of, with_preloads
from matrix.runner.launch.process_ids import skip_ids_before_a_power_of_ten
from matrix.runner.launch.records import LAUNCHER, OUTPUT_BYTES, SPAWNED
from matrix.runner.launch.running import Running
from matrix.runner.tools import variables_with, with_tools


def start(job: Job, workload: Workload, folders: dict[str, Path], cluster: Cluster) -> Running:
    """`folders` has the folder of each compiled program, by its key."""
    kept, launcher = cluster.new_folder("records"), job["launcher"]
    watch = [str(folders[job["watcher"]["key"]] / BINARY), str(kept)]
    groups = group_of_each_rank(workload)
    keep = records.bytes_to_keep(len(groups))

    def describe(name: str, group: RankGroup, command: list[str]) -> None:
        folder = folders[group["program"]["key"]]
        command = [word.replace(PROGRAM_FOLDER, str(folder)) for word in command]
        on_crash = "nothing" if launcher["remote_ranks"] else group["on_crash"]
        stdin = write_input(workload, cluster) if name == "0" else os.devnull
        variables = _variables(group, folders)
        if "checker" in job:
            variables = with_check_folder(variables, job["checker"], kept, name)
        records.write_command(kept, name, command, variables, keep, on_crash, stdin)

    for group in workload["groups"]:
        if group["starter"]:
            _check_foreign(folders[group["program"]["key"]] / BINARY, Path(watch[0]))
    for rank, group in enumerate(groups):
        describe(str(rank), group, group["start"])
    first = groups[0]
    describe(SPAWNED, first, [first["starter"]] if first["starter"] else [])
    command = [with_tools(word) for word in workload.get("launcher", launcher["command"])]
    command += [*watch, "rank", ",".join(launcher["rank_variables"])]
    records.write_command(kept, LAUNCHER, command, {}, OUTPUT_BYTES)

    working, built = cluster.new_working_folder(), folders[first["program"]["key"]]
    _copy([*workload["data"], *made_by_the_build(first["program"], built)], built, working, cluster)
    variables = variables_with(job["environment"], job["path"])
    skip_ids_before_a_power_of_ten(len(groups))
    root = cluster.head.start([*watch, LAUNCHER], variables, str(working))
    return Running(job, workload, cluster, root, watch, kept, working)


def write_input(workload: Workload, cluster: Cluster) -> str:
    """Return the path of what the workload reads as its standard input."""
    if "input" not in workload:
        return os.devnull
    path = cluster.new_folder("input") / "stdin"
    path.write_bytes(base64.b64decode(workload["input"]))
    return str(path)


def _check_foreign(program: Path, native: Path) -> None:
    """A build command may have used the host's compilers, and then no rank could start."""
    if program.is_file() and _elf_machine(program) == _elf_machine(native):
        raise SetupError(
            "the build made a program for the host's architecture; it must use $MPICC, $MPICXX"
            " or $MPIFC"
        )


def _elf_machine(program: Path) -> bytes:
    with program.open("rb") as file:
        return file.read(20)[18:]


def _variables(group: RankGroup, folders: dict[str, Path]) -> dict[str, str]:
    libraries = libraries_of(group["preloads"], folders)
    if group["starter"]:
        return with_preloads(group["variables"], os.environ, native=[], foreign=libraries)
    return with_preloads(group["variables"], os.environ, libraries)


def made_by_the_build(program: Program, folder: Path) -> list[str]:
    """Return what a build command of the user's made, apart from the compiler's own files."""
    if program["reusable"]:
        return []
    sources = set(program["names"])
    made = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    names = (str(path.relative_to(folder)) for path in made if path.suffix not in (".o", ".mod"))
    return sorted(name for name in names if name not in sources)


def _copy(names: list[str], folder: Path, working: Path, cluster: Cluster) -> None:
    """Copy on the first node, since the working folder may be a mount that only nodes see."""
    if not names:
        return
    listing = cluster.new_folder("listing") / "names"
    listing.write_bytes(b"".join(os.fsencode(name) + b"\0" for name in dict.fromkeys(names)))
    copy = ["xargs", "-0a", str(listing), "cp", "--parents", "--preserve=mode,timestamps"]
    script = f'mkdir -p "$TO" && cd "$FROM" && {shlex.join(copy)} -d -t "$TO" --'
    places = {"TO": str(working), "FROM": str(folder), "PATH": os.environ["PATH"]}
    status, said = cluster.head.run(script, places)
    if status:
        raise SetupError(f"cannot copy files to the working folder: {said.strip()}")
