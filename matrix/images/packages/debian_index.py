"""Fetches Debian's package index, and verifies it.

The keys in `containers/keys` vouch for InRelease, InRelease for the index, and the index for each
package. So a mirror needs no trust, and may be plain HTTP.
"""

import logging
import lzma
import os
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import pysequoia
from debian import deb822

from matrix.core.errors import BrokenError
from matrix.core.paths import CONTAINERS
from matrix.images.network import NoSuchFileError, download

ARCHIVE = "https://archive.debian.org/debian"
KEYS = CONTAINERS / "keys"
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


def _release_at(site: str, codename: str) -> deb822.Release:
    return _verified(download(f"{site}/dists/{codename}/InRelease"), codename)


def _listed_index(site: str, release: deb822.Release, architecture: str) -> str:
    folder, path = f"{site}/dists/{release['Codename']}", f"main/binary-{architecture}/Packages.xz"
    checksums = {entry["name"]: entry["sha256"] for entry in release.get("SHA256", [])}
    if path not in checksums:
        raise NoSuchFileError(f"its InRelease does not list {architecture}")
    return lzma.decompress(download(f"{folder}/{path}", checksums[path])).decode()


def _verified(signed: bytes, codename: str) -> deb822.Release:
    """Return the part of InRelease that Debian signed."""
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
