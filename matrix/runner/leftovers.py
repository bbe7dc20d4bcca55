"""Removes the files and shared memory that a cell leaves behind."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

from . import processes

_SCRATCH = (Path("/dev/shm"), Path("/dev/mqueue"), Path("/tmp"))


def empty(folder: Path) -> None:
    for entry in folder.iterdir():
        remove(entry)


def remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        subprocess.run(["chmod", "-R", "u+rwX", path], check=False)
        shutil.rmtree(path)


def clear_own_node() -> None:
    """For a container or guest, where all scratch space is ours."""
    for folder in filter(Path.is_dir, _SCRATCH):
        empty(folder)
    if any(len(table.read_text().splitlines()) > 1 for table in Path("/proc/sysvipc").glob("*")):
        subprocess.run(["ipcrm", "--all"], check=False)


def shared_memory_in_use() -> set[Path]:
    """For the user's machine, where only files that the cell's processes map can be ours."""
    found: set[Path] = set()
    for process in processes.descendants():
        with contextlib.suppress(OSError):
            maps = os.fsdecode(Path(f"/proc/{process.pid}/maps").read_bytes())
            ours = r" (/dev/shm/(?:mpich_|vader_segment|sm_segment|ucx_shm|Intel_MPI)\S*)$"
            found.update(map(Path, re.findall(ours, maps, re.MULTILINE)))
    return found
