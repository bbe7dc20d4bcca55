"""Fetches Debian's index, and assembles a base from its packages where no registry answers.

The keys in `containers/keys` vouch for InRelease, InRelease for the index, and the index for each
package. So a mirror needs no trust, and may be plain HTTP.
"""

import io
import logging
import lzma
import os
import re
import tarfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import IO, Any

import pysequoia
from debian import arfile, deb822

from matrix.core.errors import BrokenError
from matrix.core.paths import CONTAINERS
from matrix.images.archive import add_file
from matrix.images.network import NoSuchFileError, download
from matrix.platforms.distribution import Distribution

ARCHIVE = "https://archive.debian.org/debian"
KEYS = CONTAINERS / "keys"
_WANTED = ("apt", "mawk", "passwd", "usr-is-merged")
_MERGED = ("bin", "sbin", "lib", "lib64")
# Podman writes these files if an image lacks them, and base-passwd would then keep Podman's.
_ACCOUNTS = {f"usr/share/base-passwd/{name}.master": f"etc/{name}" for name in ("passwd", "group")}
_UNWANTED = re.compile(r"usr/share/(doc|info|locale|man)/")
_log = logging.getLogger(__name__)


def mirror() -> str:
    return os.environ.get("MPI_MATRIX_DEBIAN_MIRROR", "https://deb.debian.org/debian").rstrip("/")


def find_index(codename: str, architecture: str) -> tuple[str, str]:
    """Return the site that serves the release for this architecture, and its index."""
    try:
        return mirror(), _index_at(mirror(), codename, architecture)
    except NoSuchFileError:
        _log.info("the mirror lacks %s for %s, so the archive is asked", codename, architecture)
    try:
        return ARCHIVE, _index_at(ARCHIVE, codename, architecture)
    except BrokenError as error:
        raise BrokenError(
            f"the Debian mirror has no {codename} for {architecture}, and Debian's archive of old"
            f" releases failed too: {error}"
        ) from error


def current_index(codename: str, architecture: str) -> str:
    """Return the mirror's index, unless Debian no longer vouches for it."""
    release = _release_at(mirror(), codename)
    until = release.get("Valid-Until")
    if until and parsedate_to_datetime(until) < datetime.now(UTC):
        raise BrokenError(
            f"the mirror's index of {codename} expired on {until}, so it is not today's;"
            " name another mirror in MPI_MATRIX_DEBIAN_MIRROR"
        )
    return _listed_index(mirror(), release, architecture)


def _index_at(site: str, codename: str, architecture: str) -> str:
    return _listed_index(site, _release_at(site, codename), architecture)


def _listed_index(site: str, release: deb822.Release, architecture: str) -> str:
    folder, path = f"{site}/dists/{release['Codename']}", f"main/binary-{architecture}/Packages.xz"
    checksums = {entry["name"]: entry["sha256"] for entry in release.get("SHA256", [])}
    if path not in checksums:
        raise NoSuchFileError(f"its InRelease does not list {architecture}")
    return lzma.decompress(download(f"{folder}/{path}", checksums[path])).decode()


def _release_at(site: str, codename: str) -> deb822.Release:
    """Return the part of InRelease that Debian signed."""
    signed = download(f"{site}/dists/{codename}/InRelease")
    keys = pysequoia.Cert.split_file(str(KEYS / f"{codename}.asc"))
    try:
        text = pysequoia.verify(bytes=signed, store=lambda _: keys).bytes
    except RuntimeError as error:
        raise BrokenError(
            f"the mirror's InRelease does not have Debian's signature for {codename};"
            " name another mirror in MPI_MATRIX_DEBIAN_MIRROR"
        ) from error
    release = deb822.Release(text or b"")
    # One key signs several releases.
    if release.get("Codename") != codename:
        raise BrokenError(
            f"the mirror's InRelease is for {release.get('Codename')}, not {codename}"
        )
    return release


def write_root(distribution: Distribution, architecture: str, out: IO[bytes]) -> None:
    """Write a root file system as a tar. The packages are only unpacked, which needs no Linux.

    `bootstrap.sh` installs them inside the container.
    """
    site, index = find_index(distribution.codename, architecture)
    packages = _essential_packages(index)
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


def _essential_packages(index: str) -> dict[str, Any]:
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
