"""Downloads files through the user's proxies, trusting their certificate authorities."""

import hashlib
import logging
import os
import urllib.parse
import urllib.request
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path

import requests

from matrix.core.errors import BrokenError

_log = logging.getLogger(__name__)


class NoSuchFileError(BrokenError):
    """The server answers, and says that it does not have the file."""


@dataclass(frozen=True)
class Download:
    """A file that is known by its checksum, and fetched only when it is needed."""

    url: str = field(compare=False)
    sha256: str

    def fetch(self) -> bytes:
        return download(self.url, self.sha256)


def ca_bundle() -> str | None:
    return os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE")


def ca_certificates() -> bytes:
    bundle = ca_bundle()
    return Path(bundle).read_bytes() if bundle else b""


def proxy_variables() -> dict[str, str]:
    """Return the proxy variables in lower case, which is all that apt reads."""
    proxies = urllib.request.getproxies()
    return {f"{kind}_proxy": proxies[kind] for kind in ("http", "https", "no") if kind in proxies}


def download(url: str, sha256: str = "") -> bytes:
    # The rest of an address may hold a password or a token.
    name = url.partition("?")[0].rpartition("/")[2]
    _log.debug("downloading %s", name)
    try:
        with requests.Session() as session:
            session.mount(url, requests.adapters.HTTPAdapter(max_retries=3))
            response = session.get(url, timeout=60, verify=ca_bundle() or True)
            if response.status_code == HTTPStatus.NOT_FOUND:
                raise NoSuchFileError(f"cannot download {name}: the server has no such file (404)")
            response.raise_for_status()
    except OSError as error:
        raise BrokenError(f"cannot download {name}: {error}") from error
    found = hashlib.sha256(response.content).hexdigest()
    if sha256 not in ("", found):
        raise BrokenError(f"{name} has the checksum {found}, not {sha256}")
    return response.content
