"""Tar archives for the daemon, with which we share no file system."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO


def of_files(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            add_file(archive, name, content)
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
