"""Prepares the folder and the commands of a script, and fetches files from that folder.

The folder may be a mount that only the nodes see, so all of this is done on the first node.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from matrix.core.protocol.cluster import START_SCRIPT
from matrix.core.protocol.launcher_line import LAUNCHER_NAMES
from matrix.runner.errors import SetupError
from matrix.runner.nodes.cluster import Cluster, WorkingFiles
from matrix.runner.scripts.attempts import Compiles
from matrix.runner.scripts.mailbox import ScriptContext
from matrix.runner.tools import TOOLS_HERE

_SOURCE_NAMES = r".*\.\(c\|cc\|cpp\|cxx\|c\+\+\|h\|hh\|hpp\|inc\|f\|for\|f[0-9][0-9]\|py\)"
ANNOUNCER = "announcer"


class Workspace:
    """A workspace is a script's working folder."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.folder = cluster.new_working_folder()

    def unpack(self, archive: Path) -> None:
        self._run('tar --extract --no-same-owner --file "$1"', archive)

    def remove_junit(self, glob: str) -> None:
        """Remove the JUnit files that match. Other XML may be the project's input."""
        stale = []
        for name, copy in self.fetch(glob).items():
            with copy.open("rb") as file:
                if b"<testsuite" in file.read(4000):
                    stale.append(name)
        if fault := self._files().remove(stale):
            raise SetupError(f"cannot use the working folder: {fault[-300:]}", fault)

    def fetch(self, glob: str) -> dict[str, Path]:
        """Return copies of the files that match, by their names."""
        files = self._files()
        names = files.matching(glob)
        if fault := files.fetch(names, follow_links=True):
            raise SetupError(f"cannot use the working folder: {fault[-300:]}", fault)
        return {name: files.copies / name for name in names}

    def _files(self) -> WorkingFiles:
        return WorkingFiles(self._cluster, self.folder, self._cluster.new_folder("fetched"))

    def source_names(self) -> list[str]:
        """Return the names of the sources that are there now, which the script may have written."""
        listing = self._cluster.new_folder("listing") / "names"
        self._run('find . -iregex "$1" -printf "%f\\0" > "$2" || true', _SOURCE_NAMES, listing)
        return sorted(set(os.fsdecode(listing.read_bytes()).split("\0")[:-1]))

    def mentions_a_launcher(self, name: str) -> bool:
        """Say whether any file with this last name does, since we do not know its folder."""
        find = ["find", str(self.folder), "-type", "f", "-name", os.path.basename(name)]
        find += ["-exec", "grep", "-liE", "mpi(run|exec)", "{}", "+"]
        return bool(self._cluster.head.run(shlex.join(find), {"PATH": os.environ["PATH"]})[1])

    def _run(self, script: str, *arguments: object) -> None:
        inside = f'mkdir -p "$0"; cd "$0"; {script}'
        words = ["bash", "-ec", inside, str(self.folder), *map(str, arguments)]
        status, said = self._cluster.head.run(shlex.join(words), {"PATH": os.environ["PATH"]})
        if status:
            raise SetupError(f"cannot use the working folder: {said.strip()[-300:]}", said)


def write_commands(home: Path, context: ScriptContext, search: str, compiles: Compiles) -> None:
    """Fill `home` like an MPI's prefix. `search` is the PATH on which the real commands are."""
    (home / "bin").mkdir()
    (home / "context.json").write_text(json.dumps(context))
    runner = [sys.executable, "-I", "-S", str(TOOLS_HERE / START_SCRIPT)]
    _write_command(home / ANNOUNCER, [*runner, "announce", str(home / "context.json")])
    for name in LAUNCHER_NAMES:
        _write_command(home / "bin" / name, [*runner, "mpiexec", str(home / "context.json"), name])
    for name, (program, *words) in context["script"]["commands"].items():
        real = shutil.which(program, path=search)
        if real and "-g" in words:
            # MPICH's wrappers tell their version only if they are asked nothing else.
            version = f'[ "$*" = -v ] && exec {shlex.quote(real)} -v\n'
            compile_ = f'{shlex.join([real, *words])} "$@"\nstatus=$?\n'
            compile_ += f"{compiles.note('$status')}\nexit $status\n"
            _write_script(home / "bin" / name, version + compile_)
        elif real:
            _write_command(home / "bin" / name, [real, *words])


def keep_packages_importable(home: Path, packages: str) -> dict[str, str]:
    """Return variables with which Python finds our packages, whatever becomes of PYTHONPATH."""
    variables = {"PYTHONUSERBASE": str(home / "python")}
    ask = [f"{home}/bin/python3", "-m", "site", "--user-site"]
    site = subprocess.run(ask, env=variables, capture_output=True, text=True).stdout.strip()
    if site:
        Path(site).mkdir(parents=True)
        Path(site, "packages.pth").write_text("".join(f"{p}\n" for p in packages.split(":")))
    return variables


def _write_command(path: Path, words: list[str]) -> None:
    _write_script(path, f'exec {shlex.join(words)} "$@"\n')


def _write_script(path: Path, lines: str) -> None:
    path.write_text(f"#!/bin/sh\n{lines}")
    path.chmod(0o755)
