"""A registry as a cache of our images: pulled on a miss, and pushed only when asked."""

import contextlib
import os
from dataclasses import dataclass, field

from docker.errors import APIError

from matrix.engines.daemon import Daemon
from matrix.errors import UsageError
from matrix.images import transfer

VARIABLE = "MPI_MATRIX_IMAGE_CACHE"


@dataclass
class Registry:
    repository: str
    pushes: bool = False
    _has: set[str] = field(default_factory=set)

    @classmethod
    def named(cls, repository: str | None = None, pushes: bool = False) -> "Registry | None":
        if not (repository := repository or os.environ.get(VARIABLE)):
            if pushes:
                raise UsageError("--push-images needs --image-cache, to say where")
            return None
        if transfer.checked_reference(repository)[1]:
            raise UsageError(f"the image cache {repository} must be a repository, with no tag")
        return cls(repository, pushes)

    def name_of(self, tag: str) -> str:
        """All go into one repository, since some registries make each one a chore."""
        return f"{self.repository}:{tag.partition('/')[2].replace(':', '-')}"

    def fetch(self, daemon: Daemon, tag: str) -> bool:
        if transfer.pull(daemon, remote := self.name_of(tag)):
            return False
        daemon.api.tag(remote, *tag.rsplit(":", 1))
        daemon.api.remove_image(remote)
        self._has.add(tag)
        return True

    def lacks(self, tag: str) -> bool:
        """As far as we know, and only if we are to fill it."""
        return self.pushes and tag not in self._has

    def store(self, daemon: Daemon, tag: str) -> None:
        self._has.add(tag)
        daemon.api.tag(tag, *(remote := self.name_of(tag)).rsplit(":", 1))
        try:
            transfer.push(daemon, remote)
        finally:
            with contextlib.suppress(APIError):
                daemon.api.remove_image(remote)
