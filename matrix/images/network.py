"""The user's way out: proxies and private certificate authorities."""

import hashlib
import os
import urllib.request
from pathlib import Path

import requests

from matrix.errors import BrokenError


def ca_bundle() -> str | None:
    return os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE")


def ca_certificates() -> bytes:
    return Path(bundle).read_bytes() if (bundle := ca_bundle()) else b""


def proxy_variables() -> dict[str, str]:
    """In lower case, which is all that apt reads."""
    proxies = urllib.request.getproxies()
    return {f"{kind}_proxy": proxies[kind] for kind in ("http", "https", "no") if kind in proxies}


def download(url: str, sha256: str = "") -> bytes:
    try:
        with requests.Session() as session:
            session.mount(url, requests.adapters.HTTPAdapter(max_retries=3))
            response = session.get(url, timeout=60, verify=ca_bundle() or True)
            response.raise_for_status()
    except OSError as error:
        raise BrokenError(f"cannot download {url.rpartition('/')[2]}: {error}") from error
    found = hashlib.sha256(response.content).hexdigest()
    if sha256 not in ("", found):
        raise BrokenError(f"{url.rpartition('/')[2]} has the checksum {found}, not {sha256}")
    return response.content
