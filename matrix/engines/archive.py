"""Tar archives for the daemon, with which we share no file system."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import IO

_USER_ID = 10001  # that of the cells' user, which `containers/layers/base.sh` makes


def of_files(files: Mapping[str, bytes], users_folder: str = "") -> bytes:
    """All belongs to root, but for what lies in `users_folder`."""
    buffer = io.BytesIO()
    theirs = {name for name in files if users_folder and name.startswith(f"{users_folder}/")}
    folders = {str(folder) for name in theirs for folder in PurePosixPath(name).parents} - {"/"}
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in [*sorted(folders), *files]:
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.size, entry.mode = len(files.get(name, b"")), 0o644 if name in theirs else 0o755
            entry.type = tarfile.DIRTYPE if name in folders else tarfile.REGTYPE
            entry.uid = entry.gid = _USER_ID if name in theirs or name in folders else 0
            archive.addfile(entry, io.BytesIO(files.get(name, b"")))
    return buffer.getvalue()


def add_file(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o755
    archive.addfile(entry, io.BytesIO(content))


def write_folder(folder: Path, name: str, out: IO[bytes]) -> None:
    with tarfile.open(fileobj=out, mode="w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(folder, name.lstrip("/"), filter=impersonal)
    out.seek(0)


def impersonal(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Neither the user's name nor their umask belongs in an image."""
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry
