"""A shell on a staged job's first node, `shell open FOLDER`, and its commands."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TextIO

from matrix.core.protocol.archive import unpack, write_files
from matrix.core.protocol.cluster import TOOLS
from matrix.core.protocol.job import DEBUG_RANK, Job
from matrix.core.protocol.staging import StagedJob, load_staged
from matrix.core.text import printable
from matrix.runner.errors import SetupError
from matrix.runner.nodes.processes import adopt_orphans
from matrix.runner.shell import debugging, home, launching
from matrix.runner.tools import START_HERE, TOOLS_HERE, become

_CANNOT_RUN, _INTERRUPTED = 3, 130


def main(arguments: list[str]) -> int:
    action, place, *words = arguments
    try:
        if action == "open":
            return open_shell(Path(place), words, sys.stderr)
        return _command(action, Path(place), words)
    except SetupError as error:
        print(printable(f"{error.log}\n{error}".strip()), file=sys.stderr)
        return _CANNOT_RUN
    except KeyboardInterrupt:
        return _INTERRUPTED


def _command(name: str, own: Path, words: list[str]) -> int:
    context = home.read_context(own)
    if name == "mpiexec":
        return launching.mpiexec(own, context, words)
    if name == "debug-cell":
        return debugging.debug_cell(own, context, words)
    if name == DEBUG_RANK:
        debugging.debug_rank(context, words)
    variables = home.variables_for_a_run(context)
    if context["runs_elsewhere"]:
        from matrix.runner.shell import guests

        return guests.ask_for_a_run(own, variables)
    return become([*START_HERE, "replay", context["folder"]], variables)


def open_shell(folder: Path, words: list[str], banner: TextIO) -> int:
    """Run bash with these words. With none, say first what can be done in it."""
    staged, bash = load_staged(folder), ["bash", "--norc", *words]
    job, root = staged["job"], Path(tempfile.mkdtemp(prefix="shell-", dir=staged["work"]))
    if staged["cluster"]["setup"]["kind"] == "guests":
        return _on_a_guest(staged, folder, root, bash, None if words else banner)
    if staged["cluster"]["peers"] and not folder.is_relative_to(staged["work"]):
        folder = Path(shutil.copytree(folder, root / "cell", symlinks=True))  # for all nodes to see
    variables = home.furnish(root, job, folder, _compiled_preloads(job, root), False)
    if not words:
        _introduce(job, folder, banner)
    os.chdir(folder)
    adopt_orphans()  # bash reaps them, which the runner that waits beside it would not
    return become(bash, variables)


def _on_a_guest(
    staged: StagedJob, folder: Path, root: Path, bash: list[str], banner: TextIO | None
) -> int:
    # Each rank's `mpiexec` and stub would otherwise load these too.
    from matrix.runner.nodes.guests import GuestCluster
    from matrix.runner.roles.replay import close_cluster
    from matrix.runner.shell import edits, guests

    job, setup = staged["job"], staged["cluster"]["setup"]
    assert setup["kind"] == "guests"
    if banner:
        print("Starting the nodes.", file=banner, flush=True)
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    cluster = GuestCluster(staged["cluster"], setup, root)
    cluster.here.spare_scratch()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(close_cluster, cluster)
        cleanup.enter_context(edits.lent(folder))
        guests.move_in(cluster, folder, job["tree"])
        cleanup.callback(guests.move_out, cluster, folder)
        cleanup.callback(signal.signal, signal.SIGHUP, signal.SIG_IGN)
        own = cluster.new_folder("shell")
        variables = home.furnish(own, job, guests.FOLDER, [], True)
        if banner:
            _introduce(job, guests.FOLDER, banner)
        return guests.attend(cluster, bash, variables, own, folder)


def _compiled_preloads(job: Job, root: Path) -> list[Path]:
    folders = []
    for program in job["shell"]["preloads"]:
        folders.append(root / program["key"])
        write_files(unpack(program["archive"]), folders[-1])
        subprocess.run(program["compile"], cwd=folders[-1], check=True)
    return folders


def _introduce(job: Job, folder: Path, out: TextIO) -> None:
    shell = job["shell"]
    node = f"on {shell['hosts'][0]}, " if len(shell["hosts"]) > 1 else ""
    lines = [f"You are {node}in {folder}. The environment is {shell['where']}."]
    if "form" in shell:
        lines.append(
            "`mpicc` and `mpiexec` are the ranks' own, with the cell's nodes and variables."
        )
    lines.append("By hand, the cell is:")
    lines += [f"  {line.replace(TOOLS, str(TOOLS_HERE))}" for line in shell["lines"]]
    lines.append("`run-cell` runs it with the files as they are now, and gives the verdict.")
    if home.can_debug():
        rank = shell["debugging"]["rank"]
        lines.append(f"`debug-cell` runs it with rank {rank} under gdb; see `debug-cell --help`.")
    if tools := list(filter(shutil.which, ["gdb", "strace", "nano"])):
        lines.append(f"Also here: {', '.join(tools)}.")
    print(printable("\n".join(lines)), file=out, flush=True)
