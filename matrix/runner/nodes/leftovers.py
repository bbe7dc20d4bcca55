"""Removes the files and shared memory that a cell leaves behind."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

from matrix.core.removal import remove_tree
from matrix.runner.nodes import processes

_SCRATCH = (Path("/dev/shm"), Path("/dev/mqueue"), Path("/tmp"), Path("/var/tmp"))


def clear_own_node() -> None:
    """Empty the scratch space of a container or guest, where all of it is ours."""
    for folder in filter(Path.is_dir, _SCRATCH):
        empty(folder)
    if any(len(table.read_text().splitlines()) > 1 for table in Path("/proc/sysvipc").glob("*")):
        subprocess.run(["ipcrm", "--all"], check=False)


def empty(folder: Path) -> None:
    for entry in folder.iterdir():
        remove_tree(entry)


def shared_memory_in_use(prefixes: tuple[str, ...]) -> set[Path]:
    """Return the MPI's files that the cell's processes map. No others can be ours."""
    found: set[Path] = set()
    for process in processes.descendants():
        with contextlib.suppress(OSError):
            maps = os.fsdecode(Path(f"/proc/{process.pid}/maps").read_bytes())
            names = re.findall(r" /dev/shm/(\S+)$", maps, re.MULTILINE)
            found.update(Path("/dev/shm", name) for name in names if name.startswith(prefixes))
    return found
