"""Saves, pushes and pulls images, and uses a registry as a cache of them.

A transfer can fail in mid-stream, under status 200.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from docker.auth import resolve_repository_name
from docker.errors import APIError, DockerException

from matrix.core.errors import BrokenError, UsageError
from matrix.core.files import replacing
from matrix.images import archive
from matrix.images.daemon import LABEL, Daemon, daemon_faults

VARIABLE = "MPI_MATRIX_IMAGE_CACHE"
_LOGIN = "MPI_MATRIX_REGISTRY"
_log = logging.getLogger(__name__)
_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*(?::\d+)?/)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = rf"{_HOST}{_PART}(?:/{_PART})*"
_REFERENCE = re.compile(rf"({_NAME})(?::(\w[\w.-]{{0,127}}))?", re.ASCII)


def checked_reference(text: str) -> tuple[str, str]:
    """Return the repository of an image name, and its tag, which may be empty."""
    found = _REFERENCE.fullmatch(text) if len(text) <= 255 else None
    if not found:
        raise UsageError(
            f"{text!r} is not an image name: it takes the form [HOST/]NAME[:TAG], with NAME in"
            " lower case, and only letters, digits, '_', '.' and '-' in TAG"
        )
    return found[1], found[2] or ""


def save(daemon: Daemon, tag: str, path: Path) -> None:
    _log.info("saving the image %s to %s", tag, path)
    with saved(daemon, [tag]) as stream, replacing(path) as out:
        shutil.copyfileobj(stream, out, 1 << 20)


@contextlib.contextmanager
def saved(daemon: Daemon, tags: Sequence[str]) -> Iterator[IO[bytes]]:
    """Yield one archive of the images, which has a shared layer once. The SDK saves only one."""
    api = daemon.api
    address = f"{api.base_url}/v{api.api_version}/images/get"
    with (
        daemon_faults(f"saving {', '.join(tags)}"),
        api.get(address, params={"names": tags}, stream=True, timeout=api.timeout) as response,
    ):
        if not response.ok:
            raise APIError(response.reason, response, response.text.strip())
        yield response.raw


def load(daemon: Daemon, images: Iterable[bytes]) -> None:
    if error := _first_error(daemon.api.load_image(images)):
        raise BrokenError(f"Docker could not load an image: {error}")


def manifest_of(images: Mapping[str, Sequence[str]]) -> bytes:
    """Return an archive's `manifest.json`, given each tag's configuration and then its layers."""
    # With no host in the name, Podman would put `localhost` before it.
    entries = [
        {"Config": config, "Layers": layers, "RepoTags": [f"docker.io/{tag}"]}
        for tag, (config, *layers) in images.items()
    ]
    return json.dumps(entries).encode()


def log_in(daemon: Daemon, cache: "Registry | None") -> None:
    """Use the login that the environment gives, if any. It is written nowhere."""
    user, password = (os.environ.get(f"{_LOGIN}_{name}") for name in ("USER", "PASSWORD"))
    if not password:
        return
    host = os.environ.get(_LOGIN) or (cache and resolve_repository_name(cache.repository)[0])
    if not user or not host:
        lacking = f"{_LOGIN} or an image cache, to say where" if user else f"{_LOGIN}_USER"
        raise UsageError(f"{_LOGIN}_PASSWORD needs {lacking}")
    try:
        with daemon_faults(f"logging in to {host}"):
            daemon.api.login(user, password, registry=host, reauth=True)
    except BrokenError as error:
        _log.warning("%s", error)  # what cannot be pulled is built


def push(daemon: Daemon, tag: str) -> str:
    """Push an image, and return its digest."""
    _log.info("pushing the image %s", tag)
    with daemon_faults(f"pushing {tag}"):
        steps = list(_with_any_login(daemon.api.push, tag))
    found = re.search(r"digest: (sha256:\w+)", " ".join(step.get("status", "") for step in steps))
    error = _first_error(steps)
    if error or not found:
        raise BrokenError(f"the push of {tag} failed: {error or 'the registry gave no digest'}")
    return found[1]


def pull(daemon: Daemon, image: str) -> str:
    """Pull an image, and return the reason if that fails."""
    try:
        steps = _with_any_login(daemon.api.pull, image, platform=daemon.emulated_platform)
        refusal = _first_error(steps)
    except APIError as error:
        refusal = str(error.explanation)
    # The reason stays out of the log, since it can name a proxy.
    _log.info("could not pull the image %s" if refusal else "pulled the image %s", image)
    return refusal


def import_root(daemon: Daemon, root: IO[bytes], tag: str, architecture: str) -> None:
    """Make an image of a root file system, for an architecture that need not be the daemon's.

    It is loaded as an archive, since the daemon's own import may give it the daemon's architecture.
    """
    checksum = hashlib.sha256()
    for block in iter(lambda: root.read(1 << 20), b""):
        checksum.update(block)
    layer = tarfile.TarInfo("layer.tar")
    layer.size = root.tell()
    root.seek(0)
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    config = {
        "os": "linux",
        "architecture": architecture,
        "created": now,
        "history": [{"created": now}],
        "config": {"Labels": {LABEL: "1"}},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{checksum.hexdigest()}"]},
    }
    manifest = manifest_of({tag: ["config.json", layer.name]})
    with archive.scratch_file() as image:
        with tarfile.open(fileobj=image, mode="w") as files:
            archive.add_file(files, "manifest.json", manifest)
            archive.add_file(files, "config.json", json.dumps(config).encode())
            files.addfile(layer, root)
        image.seek(0)
        load(daemon, image)


def _with_any_login(
    transfer: Callable[..., Iterable[dict[str, Any]]], image: str, **options: Any
) -> Iterable[dict[str, Any]]:
    """Start a transfer with the user's login, or with none if their credential helper fails."""
    try:
        return transfer(image, stream=True, decode=True, **options)
    except APIError:
        raise
    except DockerException:
        _log.warning("Docker's credential helper failed, so %s is tried with no login", image)
        return transfer(image, stream=True, decode=True, auth_config={}, **options)


def _first_error(steps: Iterable[dict[str, Any]]) -> str:
    errors = (step.get("error") or step.get("errorDetail", {}).get("message") for step in steps)
    return str(next(filter(None, errors), ""))


@dataclass
class Registry:
    """Asked for each image that is missing, and pushed to only on request."""

    repository: str
    pushes: bool = False
    _has: set[str] = field(default_factory=set)

    @classmethod
    def named(cls, repository: str | None = None, pushes: bool = False) -> "Registry | None":
        repository = repository or os.environ.get(VARIABLE)
        if not repository:
            if pushes:
                raise UsageError("--push-images needs --image-cache, to say where")
            return None
        if checked_reference(repository)[1]:
            raise UsageError(f"the image cache {repository} must be a repository, with no tag")
        return cls(repository, pushes)

    def name_of(self, tag: str) -> str:
        """Return an image's name there. All share a repository, as making one can be a chore."""
        return f"{self.repository}:{tag.partition('/')[2].replace(':', '-')}"

    def fetch(self, daemon: Daemon, tag: str) -> bool:
        """Pull an image, and return whether the registry gave it."""
        remote = self.name_of(tag)
        if pull(daemon, remote):  # which gives the reason for a failure
            return False
        daemon.api.tag(remote, *tag.rsplit(":", 1))
        daemon.api.remove_image(remote)
        self._has.add(tag)
        return True

    def should_push(self, tag: str) -> bool:
        """Return whether we are to fill the registry, and have not seen this image in it."""
        return self.pushes and tag not in self._has

    def store(self, daemon: Daemon, tag: str) -> None:
        self._has.add(tag)
        remote = self.name_of(tag)
        _log.debug("storing %s in the image cache", tag)
        daemon.api.tag(tag, *remote.rsplit(":", 1))
        try:
            push(daemon, remote)
        finally:
            with contextlib.suppress(APIError):
                daemon.api.remove_image(remote)
