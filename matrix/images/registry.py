"""Uses a container registry as a cache of our images."""

import contextlib
import logging
import os
from dataclasses import dataclass, field

from docker.errors import APIError

from matrix.core.errors import UsageError
from matrix.engines.daemon import Daemon
from matrix.images import transfer

VARIABLE = "MPI_MATRIX_IMAGE_CACHE"
_log = logging.getLogger(__name__)


@dataclass
class Registry:
    """A registry is asked for each image that is missing, and is pushed to only on request."""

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
        if transfer.checked_reference(repository)[1]:
            raise UsageError(f"the image cache {repository} must be a repository, with no tag")
        return cls(repository, pushes)

    def name_of(self, tag: str) -> str:
        """Return an image's name there. All share a repository, as making one can be a chore."""
        return f"{self.repository}:{tag.partition('/')[2].replace(':', '-')}"

    def fetch(self, daemon: Daemon, tag: str) -> bool:
        """Pull an image, and return whether the registry gave it."""
        remote = self.name_of(tag)
        refusal = transfer.pull(daemon, remote)
        if refusal:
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
            transfer.push(daemon, remote)
        finally:
            with contextlib.suppress(APIError):
                daemon.api.remove_image(remote)
