"""What we keep on the disk, and its removal. Only what carries our label or is in our cache."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any

from docker.errors import APIError

from matrix import paths
from matrix.engines.daemon import LABEL, Daemon, daemon_faults
from matrix.images.layers import REPOSITORY

# MPI_MATRIX_CACHE may name a folder that holds other things too.
_CACHE_FOLDERS = (
    "apptainer",
    "built",
    "checkouts",
    "conda",
    "prefixes",
    "programs",
    "proofs",
    "scratch",
    "solved",
)


def our_images(daemon: Daemon) -> list[dict[str, Any]]:
    """Newest first, so that a layer comes before those below it."""
    with daemon_faults("listing images"):
        images = daemon.api.images(filters={"label": LABEL})
    return sorted(images, key=lambda image: -image["Created"])


def image_bytes(daemon: Daemon) -> int:
    """Counts a shared layer once."""
    with daemon_faults("listing images"):
        sizes = {image["Id"]: image["Size"] for image in daemon.api.images(all=True)}
    return sum(image["Size"] - sizes.get(image["ParentId"], 0) for image in our_images(daemon))


def removable_names(image: dict[str, Any]) -> list[str]:
    """An image that the user built on ours inherits the label; their own tag marks it as theirs."""
    tags = [tag for tag in image["RepoTags"] or [] if tag != "<none>:<none>"]
    return [tag for tag in tags if tag.startswith(f"{REPOSITORY}/")] if tags else [image["Id"]]


def remove_images(daemon: Daemon, names: list[str]) -> list[str]:
    """Give the names of those that are in use, and so were kept."""
    kept = []
    with daemon_faults("removing images"):
        for name in names:
            try:
                daemon.api.remove_image(name)
            except APIError as error:
                if error.status_code != 404:
                    kept.append(name)
    return kept


def remove_volumes(daemon: Daemon) -> None:
    """ccache's. One that is in use stays."""
    with daemon_faults("removing volumes"):
        for volume in daemon.api.volumes(filters={"label": LABEL})["Volumes"] or []:
            with contextlib.suppress(APIError):
                daemon.api.remove_volume(volume["Name"])


def cache_folders() -> list[Path]:
    return [folder for name in _CACHE_FOLDERS if (folder := paths.cache(name)).is_dir()]


def cache_bytes() -> int:
    """Counts a hard-linked file once."""
    sizes = {}
    for folder in cache_folders():
        for parent, _, names in os.walk(folder):
            for name in names:
                about = os.lstat(os.path.join(parent, name))
                sizes[about.st_ino] = about.st_size
    return sum(sizes.values())


def remove_cache() -> None:
    for folder in cache_folders():
        shutil.rmtree(folder)
