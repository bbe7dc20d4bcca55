"""Keeps images in a folder, for a CI service to cache between machines.

Each file is named by its checksum, so images share their layers and damage shows. No fault of the
folder fails a cell: an image that it cannot give is built.
"""

import hashlib
import json
import logging
import os
import posixpath
import re
import tarfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

from matrix.core.errors import BrokenError
from matrix.core.files import pieces_of, write_atomically
from matrix.images import transfer
from matrix.images.daemon import Daemon, daemon_faults

_INDEX, _BLOB = "mpi-matrix-index-", "mpi-matrix-blob-"
_OURS = re.compile(rf"({_INDEX}|{_BLOB})[0-9a-f]+")
_log = logging.getLogger(__name__)


class ImageFolder:
    """Gives the images that a command asks for, and in the end holds those and no others."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._daemon: Daemon | None = None
        self._wanted: set[str] = set()
        self._soundness: dict[str, bool] = {}

    def provide(self, daemon: Daemon, tags: Sequence[str]) -> None:
        """Load an image, whose tag is the last, or else as many of its lower layers as we hold."""
        self._daemon = daemon
        self._wanted.update(tags)
        if daemon.inspect(tags[-1]):
            return
        with self._lock:
            missing = [tag for tag in tags if not daemon.inspect(tag) and self._holds(tag)]
            if not missing:
                return
            _log.info("loading %s from %s", ", ".join(missing), self._path)
            try:
                with daemon_faults("loading images"):
                    transfer.load(daemon, self._archive_of(missing))
            except (BrokenError, OSError) as error:
                _log.warning("the images in %s are passed over: %s", self._path, error)
                for tag in missing:
                    del self._index[tag]

    def save(self) -> None:
        """Add the images that were asked for, and drop the rest. Unchanged files are left alone."""
        if (daemon := self._daemon) is None:
            return
        try:
            index = {tag: self._index[tag] for tag in self._wanted if self._holds(tag)}
            if new := [tag for tag in sorted(self._wanted - set(index)) if daemon.inspect(tag)]:
                _log.info("saving %s in %s", ", ".join(new), self._path)
                with transfer.saved(daemon, new) as stream:
                    index |= self._unpack(stream, new)
            content = json.dumps(index, sort_keys=True).encode()
            name = _INDEX + hashlib.sha256(content).hexdigest()
            if not self._is_sound(name):
                write_atomically(self._path / name, content)
            needed = {name}.union(*index.values())
            for file in self._path.iterdir():
                if _OURS.fullmatch(file.name) and file.name not in needed:
                    file.unlink()
        except (BrokenError, OSError, tarfile.TarError) as error:
            _log.warning("the images were not saved in %s: %s", self._path, error)

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        """Return each image's files by its tag: its configuration, and then its layers."""
        sound = (file for file in self._path.glob(f"{_INDEX}*") if self._is_sound(file.name))
        return {tag: names for file in sound for tag, names in json.loads(file.read_text()).items()}

    def _holds(self, tag: str) -> bool:
        return tag in self._index and all(map(self._is_sound, self._index[tag]))

    def _is_sound(self, name: str) -> bool:
        if name not in self._soundness:
            try:
                with (self._path / name).open("rb") as file:
                    checksum = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError:
                return False
            self._soundness[name] = name in (_INDEX + checksum, _BLOB + checksum)
            if not self._soundness[name]:
                _log.warning("%s is damaged, and is passed over", self._path / name)
        return self._soundness[name]

    def _archive_of(self, tags: Sequence[str]) -> Iterator[bytes]:
        images = {tag: self._index[tag] for tag in tags}
        manifest = transfer.manifest_of(images)
        yield from _member("manifest.json", len(manifest), [manifest])
        for name in set[str]().union(*images.values()):
            file = self._path / name
            yield from _member(name, file.stat().st_size, pieces_of(file))
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _unpack(self, stream: IO[bytes], tags: Sequence[str]) -> dict[str, list[str]]:
        """Store what `docker save` wrote. Its layout varies, but always has `manifest.json`."""
        names, links = dict[str, str](), dict[str, str]()
        with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
            for member in archive:
                if member.issym():  # a layer that is there twice
                    target = posixpath.join(posixpath.dirname(member.name), member.linkname)
                    links[member.name] = posixpath.normpath(target)
                elif member.isfile() and (content := archive.extractfile(member)):
                    names[member.name] = self._store(content)
        try:
            return {
                tag: [names[links.get(name, name)] for name in [image["Config"], *image["Layers"]]]
                for image in json.loads((self._path / names["manifest.json"]).read_bytes())
                for tag in tags
                if any(each.endswith(tag) for each in image["RepoTags"] or ())
            }
        except KeyError as error:
            raise BrokenError(f"the daemon's archive lacks {error}") from None

    def _store(self, content: IO[bytes]) -> str:
        checksum, draft = hashlib.sha256(), self._path / (_BLOB + os.urandom(8).hex())
        self._path.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as out:
            while piece := content.read(1 << 20):
                checksum.update(piece)
                out.write(piece)
        return draft.replace(self._path / (_BLOB + checksum.hexdigest())).name


def _member(name: str, size: int, pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yield a file as a part of an archive, which is too large to be written out first."""
    header = tarfile.TarInfo(name)
    header.size = size
    yield header.tobuf()
    yield from pieces
    if padding := -size % tarfile.BLOCKSIZE:
        yield bytes(padding)
