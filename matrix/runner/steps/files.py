"""A reproducer's files: the tree that the runner holds, and those that a job leaves."""

import base64
import os
import subprocess
import tempfile
from pathlib import Path

from matrix.core.files import remove_tree
from matrix.core.globs import matches, selects
from matrix.core.protocol.archive import unpack, write_files
from matrix.core.protocol.job import Program
from matrix.core.protocol.limits import KEPT_BYTES, KEPT_FILES
from matrix.core.protocol.messages import ProjectPieceRequest
from matrix.core.protocol.staging import OURS
from matrix.runner.errors import SetupError
from matrix.runner.nodes.cluster import PROJECTS, Cluster, WorkingFolder

_MOST_WARNINGS = 10
_LIMIT = f"a run keeps at most {KEPT_BYTES // 2**20} MiB in {KEPT_FILES:,} files"


def archive_of(tree: str, root: Path) -> Path:
    """Return a plain tar file of the tree, at a path that every node can read."""
    return root / PROJECTS / f"{tree}.tar"


def lay_out(tree: str, root: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    _run("tar", "--extract", "--no-same-owner", "--file", archive_of(tree, root), "-C", folder)


def lay_out_program(program: Program, root: Path, folder: Path) -> None:
    if "tree" in program:
        lay_out(program["tree"], root, folder)
        _run("chmod", "-R", "a+rX", folder)  # the ranks may be another user's
    write_files(unpack(program["archive"]), folder)


def take_from(folder: Path, tree: str, root: Path) -> None:
    """Make the tree of a folder's files as they are now."""
    archive = archive_of(tree, root)
    remove_tree(archive.parent)
    archive.parent.mkdir()
    options = ["--format=posix", "--anchored", f"--exclude=./{OURS}"]
    # With status 1, a file's times changed meanwhile, as they do on an overlay or over NFS.
    _run("tar", "--create", *options, "--file", archive, "-C", folder, ".", harmless=1)


def made_among(absent: list[str], working: Path, cluster: Cluster) -> tuple[str, ...]:
    """Return the globs for which a job wrote a file. Fortran makes an empty one just by reading."""
    if not absent:
        return ()
    sizes = WorkingFolder(cluster, working).sizes()
    names = {os.path.basename(name) for name, size in sizes.items() if size != 0}
    return tuple(glob for glob in absent if any(matches(glob, name) for name in names))


def _run(*words: str | Path, harmless: int = 0) -> None:
    done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    if done.returncode not in (0, harmless):
        cause = done.stderr.partition("\n")[0]
        raise SetupError(f"cannot copy the project: {cause}", done.stderr)


class HeldTree:
    """A runner holds one tree at a time, and only for as long as nothing has touched it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._sealed: tuple[str, list[int]] | None = None

    def has(self, digest: str) -> bool:
        return self._sealed == (digest, self._state(digest))

    def receive(self, piece: ProjectPieceRequest) -> None:
        archive = archive_of(piece["digest"], self._root)
        if piece["is_first"]:
            self._drop()
            archive.parent.mkdir()
        with archive.open("ab") as out:
            out.write(base64.b64decode(piece["content"]))
        if piece["is_last"]:
            archive.chmod(0o444)
            # With a time in the past, a write shows even where clocks are coarse.
            os.utime(archive, (0, 0))
            self._sealed = (piece["digest"], self._state(piece["digest"]))

    def drop_if_touched(self) -> None:
        if not (self._sealed and self.has(self._sealed[0])):
            self._drop()

    def _drop(self) -> None:
        self._sealed = None
        remove_tree(self._root / PROJECTS)

    def _state(self, digest: str) -> list[int]:
        """Return inodes, sizes and times. A job cannot forge ctime, so this detects tampering."""
        archive = archive_of(digest, self._root)
        try:
            states = [archive.parent.lstat(), archive.lstat()]
        except OSError:
            return []
        return [n for s in states for n in (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)]


def kept_files(
    globs: list[str], working_folder: Path, cluster: Cluster
) -> tuple[dict[str, bytes], list[str]]:
    """Return the files by their names, and warnings. No fault here costs a verdict."""
    if not globs:
        return {}, []
    files: dict[str, bytes] = {}
    warnings: list[str] = []
    try:
        scratch = cluster.new_folder("kept")
        try:
            working = WorkingFolder(cluster, working_folder)
            files = _fetched(_chosen(globs, working.sizes(), warnings), working, scratch, warnings)
        finally:
            remove_tree(scratch)
    except (SetupError, OSError) as error:
        warnings.insert(0, f"no file was kept: {error}")
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"keep has {len(warnings) - _MOST_WARNINGS} more warnings"]
    return files, warnings


def write_kept_files(files: dict[str, str]) -> Path:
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


def _fetched(
    names: list[str], working: WorkingFolder, copies: Path, warnings: list[str]
) -> dict[str, bytes]:
    if fault := working.fetch(names, copies):
        warnings.append(f"some files may be missing or cut short: {fault}")
    files, room = {}, KEPT_BYTES
    for name in names:
        path = copies / name
        if path.is_symlink() or not path.is_file():
            continue
        # A client of NFS may have listed an old size.
        if path.stat().st_size > room:
            warnings.append(f"{_as_text(name)} was not kept: {_LIMIT}")
            continue
        room -= path.stat().st_size
        files[_as_text(name)] = path.read_bytes()
    return files


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
