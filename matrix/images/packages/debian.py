"""Assembles a root file system from Debian's packages, for where no registry answers.

It needs nothing on the host: the packages are only unpacked here, and `bootstrap.sh` installs
them inside the container.
"""

import io
import re
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, Any

from debian import arfile, deb822

from matrix.engines.archive import add_file
from matrix.images.network import download
from matrix.images.packages.debian_index import find_index
from matrix.platforms.distribution import Distribution

_WANTED = ("apt", "mawk", "passwd", "usr-is-merged")
_MERGED = ("bin", "sbin", "lib", "lib64")
# Podman writes these files if an image lacks them, and base-passwd would then keep Podman's.
_ACCOUNTS = {f"usr/share/base-passwd/{name}.master": f"etc/{name}" for name in ("passwd", "group")}
_UNWANTED = re.compile(r"usr/share/(doc|info|locale|man)/")


def write_root(distribution: Distribution, architecture: str, out: IO[bytes]) -> None:
    site, index = find_index(distribution.codename, architecture)
    packages = essential_packages(index)
    pool = ThreadPoolExecutor(8)
    try:
        with tarfile.open(fileobj=out, mode="w") as root:
            written = _merge_usr(root)
            fetched = pool.map(partial(_fetch, site), packages.values())
            for name, content in zip(packages, fetched, strict=True):
                add_file(root, f"var/cache/bootstrap/{name}.deb", content)
                _copy_files(content, root, written)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    out.seek(0)


def essential_packages(index: str) -> dict[str, Any]:
    """Return Debian's essential packages and apt, with all that they depend on."""
    entries = {text.split(maxsplit=2)[1]: text for text in index.strip().split("\n\n")}
    pending = [name for name, text in entries.items() if "\nEssential: yes" in text]
    pending += [name for name in _WANTED if name in entries]
    chosen: dict[str, Any] = {}
    while pending:
        name = pending.pop()
        if name in chosen:
            continue
        chosen[name] = deb822.Packages(entries[name])
        relations = chosen[name].relations
        for choices in relations["pre-depends"] + relations["depends"]:
            real = [choice["name"] for choice in choices if choice["name"] in entries]
            if not any(each in chosen or each in pending for each in real):
                pending += real[:1]
    return chosen


def _fetch(site: str, package: Any) -> bytes:
    return download(f"{site}/{package['Filename']}", package["SHA256"])


def _merge_usr(root: tarfile.TarFile) -> set[str]:
    for name in _MERGED:
        folder, link = tarfile.TarInfo(f"usr/{name}"), tarfile.TarInfo(name)
        folder.type, folder.mode = tarfile.DIRTYPE, 0o755
        link.type, link.linkname = tarfile.SYMTYPE, folder.name
        root.addfile(folder)
        root.addfile(link)
    return {".", *(f"usr/{name}" for name in _MERGED)}


def _copy_files(package: bytes, root: tarfile.TarFile, written: set[str]) -> None:
    members = arfile.ArFile(fileobj=io.BytesIO(package)).getmembers()
    (data,) = (member.read() for member in members if str(member.name).startswith("data."))
    with tarfile.open(fileobj=io.BytesIO(data)) as files:
        for entry in files:
            content = files.extractfile(entry) if entry.isreg() else None
            entry.name = _under_usr(entry.name)
            if entry.islnk():
                entry.linkname = _under_usr(entry.linkname)
            if entry.name not in written and not _UNWANTED.match(entry.name):
                written.add(entry.name)
                root.addfile(entry, content)
            if content and entry.name in _ACCOUNTS:
                content.seek(0)
                entry.name = _ACCOUNTS[entry.name]
                root.addfile(entry, content)


def _under_usr(name: str) -> str:
    name = name.removeprefix("./")
    return f"usr/{name}" if name.partition("/")[0] in _MERGED else name
