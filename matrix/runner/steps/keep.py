"""Takes the files that `keep` names from a working folder, once its job has ended."""

import base64
import os
import tempfile
from pathlib import Path

from matrix.core.globs import selects
from matrix.core.protocol.limits import KEPT_BYTES, KEPT_FILES
from matrix.core.removal import remove_tree
from matrix.runner.clusters.cluster import Cluster
from matrix.runner.clusters.working_folder import WorkingFiles
from matrix.runner.errors import SetupError

_MOST_WARNINGS = 10
_LIMIT = f"a run keeps at most {KEPT_BYTES // 2**20} MiB in {KEPT_FILES:,} files"


def kept_files(
    globs: list[str], working_folder: Path, cluster: Cluster
) -> tuple[dict[str, str], list[str]]:
    """Return the files in base64 by their names, and warnings. No fault here costs a verdict."""
    if not globs:
        return {}, []
    files: dict[str, str] = {}
    warnings: list[str] = []
    try:
        scratch = cluster.new_folder("kept")
        try:
            working = WorkingFiles(cluster, working_folder, scratch)
            files = _fetched(_chosen(globs, working.sizes(), warnings), working, warnings)
        finally:
            remove_tree(scratch)
    except (SetupError, OSError) as error:
        warnings.insert(0, f"no file was kept: {error}")
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"keep has {len(warnings) - _MOST_WARNINGS} more warnings"]
    return files, warnings


def set_down(files: dict[str, str]) -> Path:
    """Write kept files into a new folder, for a run that has no driver, and return the folder."""
    here = os.getcwd() if os.access(os.curdir, os.W_OK) else None
    folder = Path(tempfile.mkdtemp(prefix="kept-", dir=here))
    folder.chmod(0o755)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(base64.b64decode(content))
    return folder


def _chosen(globs: list[str], found: dict[str, int | None], warnings: list[str]) -> list[str]:
    matched: dict[str, int | None] = {}
    for glob in globs:
        own = {name: found[name] for name in sorted(found) if selects(glob, name)}
        if not own:
            warnings.append(f"no file was kept for {glob!r}: nothing in the working folder matches")
        matched |= own
    names: list[str] = []
    room = KEPT_BYTES
    for name, size in matched.items():
        if size is None:
            warnings.append(f"{_as_text(name)} was not kept: it is a link, or no plain file")
        elif size > room or len(names) == KEPT_FILES:
            warnings.append(f"{_as_text(name)} was not kept: {_LIMIT}")
        else:
            names.append(name)
            room -= size
    return names


def _fetched(names: list[str], working: WorkingFiles, warnings: list[str]) -> dict[str, str]:
    if fault := working.fetch(names):
        warnings.append(f"some files may be missing or cut short: {fault}")
    files, room = {}, KEPT_BYTES
    for name in names:
        path = working.copies / name
        if path.is_symlink() or not path.is_file():
            continue
        # A client of NFS may have listed an old size.
        if path.stat().st_size > room:
            warnings.append(f"{_as_text(name)} was not kept: {_LIMIT}")
            continue
        room -= path.stat().st_size
        files[_as_text(name)] = base64.b64encode(path.read_bytes()).decode()
    return files


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
