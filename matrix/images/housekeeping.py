"""Tracks and removes what we keep on the disk: images with our label, and our cache."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.errors import APIError

from matrix.core import paths
from matrix.core.files import remove_tree
from matrix.core.model.digest import digest
from matrix.images.daemon import LABEL, Daemon, daemon_faults
from matrix.images.layers import REPOSITORY

# MPI_MATRIX_CACHE may name a folder that holds other things too.
_EVICTED_BY_ENTRY = ("apptainer", "built", "checkouts", "prefixes")
_EVICTED_WHOLE = ("conda", "programs", "wheels")
_SMALL_FOLDERS = ("durations", "permits", "proofs", "scratch", "solved", "used")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Removable:
    name: str | Path  # an image's tag, or an entry of the cache
    size: int  # what its removal frees
    used: float


class Cleaning:
    """What was unused for `days`, and then the longest unused until the rest fit `size` bytes.

    With neither limit, it is all that we keep. Nothing is removed until that is asked for.
    """

    def __init__(self, daemon: Daemon | None, days: float | None, size: float | None) -> None:
        self._is_total = days is None and size is None
        if self._is_total:
            ours = our_images(daemon) if daemon else []
            self.images = [name for image in ours for name in removable_names(image)]
            self._entries, self.cache_bytes = _cache_folders(), cache_bytes()
        else:
            in_cache = _removable_in_cache()
            images = _removable_images(daemon) if daemon else []
            doomed = _select_evictions([*images, *in_cache], days, size)
            self.images = [each.name for each in doomed if isinstance(each.name, str)]
            self._entries = [each.name for each in doomed if isinstance(each.name, Path)]
            self.cache_bytes = sum(each.size for each in doomed if isinstance(each.name, Path))

    def clean_daemon(self, daemon: Daemon) -> list[str]:
        """Return the names of the images that stay, being in use."""
        daemon.remove_abandoned()
        if self._is_total:
            _remove_volumes(daemon)
        return remove_images(daemon, self.images)

    def clean_cache(self) -> None:
        for entry in self._entries:
            _log.debug("removing %s", entry)
            remove_tree(entry)


def note_use(name: str | Path) -> None:
    with contextlib.suppress(OSError):
        mark = _mark(name)
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _last_use(name: str | Path, made: float) -> float:
    with contextlib.suppress(OSError):
        return max(made, _mark(name).stat().st_mtime)
    return made


def _select_evictions(
    entries: Iterable[_Removable], days: float | None, size: float | None
) -> list[_Removable]:
    in_order = sorted(entries, key=lambda each: each.used)
    left, doomed = sum(each.size for each in in_order), []
    for each in in_order:
        too_old = days is not None and each.used < time.time() - days * 24 * 3600
        if too_old or (size is not None and left > size):
            doomed.append(each)
            left -= each.size
    return doomed


def _mark(name: str | Path) -> Path:
    return paths.cache("used", digest(str(name)))


def our_images(daemon: Daemon) -> list[dict[str, Any]]:
    """Return our images, newest first, so that a layer comes before those below it."""
    with daemon_faults("listing images"):
        images = daemon.api.images(filters={"label": LABEL})
    return sorted(images, key=lambda image: -image["Created"])


def image_bytes(daemon: Daemon) -> int:
    """Return the size of our images, counting a shared layer once."""
    every = _all_images(daemon)
    return sum(_own_size(image, every) for image in our_images(daemon))


def _all_images(daemon: Daemon) -> dict[str, Any]:
    with daemon_faults("listing images"):
        return {image["Id"]: image for image in daemon.api.images(all=True)}


def _own_size(image: dict[str, Any], every: dict[str, Any]) -> int:
    return int(image["Size"] - every.get(image["ParentId"], {}).get("Size", 0))


def removable_names(image: dict[str, Any]) -> list[str]:
    """Return our names for an image.

    An image that the user built on ours inherits the label, but their tag marks it as theirs.
    """
    tags = [_short(tag) for tag in image["RepoTags"] or [] if tag != "<none>:<none>"]
    return [tag for tag in tags if tag.startswith(f"{REPOSITORY}/")] if tags else [image["Id"]]


def _short(tag: str) -> str:
    """Return the tag without the registry that Podman puts before every name."""
    return tag.removeprefix("docker.io/").removeprefix("localhost/")


def remove_images(daemon: Daemon, names: list[str]) -> list[str]:
    """Remove the images, and return the names of those that stay, being in use."""
    in_use = []
    with daemon_faults("removing images"):
        for name in names:
            try:
                daemon.api.remove_image(name)
            except APIError as error:
                if error.status_code != 404:
                    in_use.append(name)
    return in_use


def _remove_volumes(daemon: Daemon) -> None:
    """Remove our volumes, such as ccache's, except those that are in use."""
    with daemon_faults("removing volumes"):
        for volume in daemon.api.volumes(filters={"label": LABEL})["Volumes"] or []:
            with contextlib.suppress(APIError):
                daemon.api.remove_volume(volume["Name"])


def _cache_folders() -> list[Path]:
    names = sorted([*_EVICTED_BY_ENTRY, *_EVICTED_WHOLE, *_SMALL_FOLDERS])
    return [folder for folder in map(paths.cache, names) if folder.is_dir()]


def cache_bytes() -> int:
    return _bytes_in(_cache_folders())


def _removable_images(daemon: Daemon) -> list[_Removable]:
    """Return our images. A layer counts as used when one above it was, and comes after those."""
    every, ours, used = _all_images(daemon), our_images(daemon), dict[str, float]()
    for image in ours:
        times = [_last_use(name, image["Created"]) for name in removable_names(image)]
        # One that the user has tagged stays, and so does all below it.
        when, below = max(times, default=math.inf), image
        while below:
            used[below["Id"]] = max(used.get(below["Id"], 0), when)
            below = every.get(below["ParentId"], {})
    return [
        _Removable(name, _own_size(image, every), used[image["Id"]])
        for image in ours
        for name in removable_names(image)
        if used[image["Id"]] < math.inf
    ]


def _removable_in_cache() -> list[_Removable]:
    """Return the cache's large entries. conda's downloads count as one."""
    entries = [entry for name in _EVICTED_BY_ENTRY for entry in paths.cache(name).glob("*")]
    entries += [folder for folder in map(paths.cache, _EVICTED_WHOLE) if folder.exists()]
    return [_Removable(e, _bytes_in([e]), _last_use(e, e.stat().st_mtime)) for e in entries]


def _bytes_in(entries: list[Path]) -> int:
    """Return the size of the entries, counting a hard-linked file once."""
    files = [str(entry) for entry in entries if entry.is_file()]
    files += [os.path.join(p, n) for e in entries for p, _, names in os.walk(e) for n in names]
    return sum({about.st_ino: about.st_size for about in map(os.lstat, files)}.values())
