"""Files on their way to a runner, and the guards for any names that somebody else chose."""

import base64
import io
import os
import stat
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

_MOST_HOPS = 40  # through links, after which Linux gives up too


@dataclass(frozen=True)
class FileAttributes:
    mode: int = 0o644
    modified: float = 0.0  # 0 if it is not known
    link: str = ""  # the target, if it is a symbolic link


@dataclass(frozen=True)
class File:
    content: bytes
    attributes: FileAttributes = FileAttributes()


def is_inside(name: str) -> bool:
    """Return whether a path, read with no regard to links, only leads down from where it starts."""
    return "\0" not in name and not name.startswith("/") and os.pardir not in name.split("/")


def is_plain(name: str) -> bool:
    """Return whether a path is inside its folder, and in its shortest form."""
    return is_inside(name) and name == os.path.normpath(name) != os.curdir


def check_names(folders: Iterable[str], files: Mapping[str, str]) -> None:
    """Raise ValueError unless writing these touches nothing outside an empty folder.

    `files` has the target of each link, and nothing for a plain file.
    """
    for name in (*folders, *files):
        if name.startswith("/"):
            raise ValueError(f"{name!r} is an absolute path")
        if not is_plain(name):
            raise ValueError(f"{name!r} climbs out of its folder")
        holder = name
        while holder := os.path.dirname(holder):
            if holder in files:
                raise ValueError(f"{name!r} lies below {holder!r}, which is a file or a link")
    for name, target in files.items():
        if target and _leads_outside(name, files):
            raise ValueError(f"{name!r} is a link that leads outside, to {target[:100]!r}")


def _leads_outside(link: str, targets: Mapping[str, str]) -> bool:
    place: list[str] = []
    rest, hops = link.split("/")[::-1], 0
    while rest and hops <= _MOST_HOPS:
        part = rest.pop()
        if part == os.pardir:
            if not place:
                return True
            place.pop()
        elif target := targets.get("/".join([*place, part])):
            if target.startswith("/") or "\0" in target:
                return True
            rest += target.split("/")[::-1]
            hops += 1
        elif part not in ("", os.curdir):
            place.append(part)
    return False


def pack(files: Mapping[str, File]) -> str:
    """Return the archive in base64, since it travels inside JSON."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, file in files.items():
            archive.addfile(tar_entry(name, file), io.BytesIO(file.content))
    return base64.b64encode(buffer.getvalue()).decode()


def tar_entry(name: str, file: File) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.mode, entry.mtime = file.attributes.mode, file.attributes.modified
    if file.attributes.link:
        entry.type, entry.linkname = tarfile.SYMTYPE, file.attributes.link
    else:
        entry.size = len(file.content)
    return entry


def unpack(packed: str) -> dict[str, File]:
    files = {}
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(packed))) as archive:
        for entry in archive:
            stream = archive.extractfile(entry) if entry.isfile() else None
            attributes = FileAttributes(entry.mode, entry.mtime, entry.linkname)
            files[entry.name] = File(stream.read() if stream else b"", attributes)
    return files


def write_files(files: Mapping[str, File], folder: Path) -> None:
    for name, file in files.items():
        path, attributes = folder / name, file.attributes
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if attributes.link:
            path.symlink_to(attributes.link)
            continue
        path.write_bytes(file.content)
        path.chmod(attributes.mode)
        if attributes.modified:
            os.utime(path, (attributes.modified, attributes.modified))


def read_files(names: Iterable[str], folder: Path) -> dict[str, File]:
    files = {}
    for name in names:
        path = folder / name
        if path.is_symlink():
            files[name] = File(b"", FileAttributes(link=os.readlink(path)))
        else:
            about = path.stat()
            attributes = FileAttributes(stat.S_IMODE(about.st_mode), about.st_mtime)
            files[name] = File(path.read_bytes(), attributes)
    return files
