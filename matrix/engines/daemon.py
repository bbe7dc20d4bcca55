"""A Docker daemon's containers and networks that carry our label."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Any

from docker.errors import APIError, NotFound

from matrix.core.errors import BrokenError
from matrix.core.model.build import release_of
from matrix.engines import archive
from matrix.engines.connection import FAULTS, connect_to_daemon

LABEL = "io.mpi-matrix"
RUN_LABEL = f"{LABEL}.run"
_ABANDONED_AFTER_SECONDS = 120
_PODMAN_COMMITS_SINCE = (4, 9)
# Docker's states and Podman's. As a filter, each engine would refuse the other's.
_AT_REST = ("created", "exited", "dead", "initialized", "stopped")


@contextlib.contextmanager
def daemon_faults(doing: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise BrokenError(f"Docker failed while {doing}: {error.explanation}") from error
    except (*FAULTS, ConnectionError) as error:
        raise BrokenError(f"lost the Docker daemon while {doing}: {error}") from error


class Daemon:
    """A daemon is our connection to Docker. All that it creates carries this run's label."""

    def __init__(self) -> None:
        self.api, self.info = connect_to_daemon()
        # Committing a layer takes long on a slow disk.
        self.api.timeout = 900
        self.emulated_platform = os.environ.get("DOCKER_DEFAULT_PLATFORM") or None
        run = uuid.uuid4().hex[:12]
        self._labels = {LABEL: "1", RUN_LABEL: run}
        self.run_label = f"{RUN_LABEL}={run}"
        self._creating = threading.Lock()
        self.closed = False

    @cached_property
    def is_podman(self) -> bool:
        with daemon_faults("asking for its version"):
            parts = self.api.version().get("Components", [])
        return any(part["Name"] == "Podman Engine" for part in parts)

    @property
    def product(self) -> str:
        return f"{'Podman' if self.is_podman else 'Docker'} {self.info['ServerVersion']}"

    def check_can_commit(self) -> None:
        """An older Podman drops the variables and labels of a commit, and does not say so."""
        if self.is_podman and release_of(self.info["ServerVersion"]) < _PODMAN_COMMITS_SINCE:
            raise BrokenError(
                f"{self.product} cannot build our images; use Podman 4.9 or newer,"
                " or pull them with --image-cache"
            )

    @property
    def is_snap(self) -> bool:
        return str(self.info.get("DockerRootDir")).startswith("/var/snap/")

    def start(
        self,
        image: str,
        command: list[str],
        needs: dict[str, Any],
        files: dict[str, dict[str, bytes]] | None = None,
        **options: Any,
    ) -> tuple[str, Any]:
        """Return a running container and its input and output.

        `command` must end when its input closes. The daemon closes that when the driver goes,
        however it goes, and then removes the container.
        """
        with self._while_open():
            container: str = self.api.create_container(
                image,
                command,
                entrypoint=[""],
                name=f"mpi-matrix-{uuid.uuid4().hex[:12]}",
                labels=self._labels,
                stdin_open=True,
                use_config_proxy=False,
                platform=self.emulated_platform,
                host_config=self.api.create_host_config(
                    auto_remove=True, log_config={"type": "none"}, **needs
                ),
                **options,
            )["Id"]
        try:
            for folder, content in (files or {}).items():
                self.api.put_archive(container, folder, archive.of_files(content))
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            link = self.api.attach_socket(container, streams)
            self.api.start(container)
        except BaseException:
            self.remove(container)
            raise
        return container, link

    def create_as_it_is(
        self, image: str, arguments: list[str], needs: dict[str, Any], **options: Any
    ) -> str:
        """Create a container with the image's own entry point, as `docker run` would make it."""
        with self._while_open():
            container: str = self.api.create_container(
                image,
                arguments,
                labels=self._labels,
                use_config_proxy=False,
                platform=self.emulated_platform,
                host_config=self.api.create_host_config(**needs),
                **options,
            )["Id"]
        return container

    def create_network(self) -> str:
        name = f"mpi-matrix-{uuid.uuid4().hex[:12]}"
        with self._while_open():
            # With no address on the bridge, the host's own services are out of reach too.
            options = {"com.docker.network.bridge.inhibit_ipv4": "true"}
            self.api.create_network(name, internal=True, labels=self._labels, options=options)
        return name

    def remove(self, container: str) -> None:
        with contextlib.suppress(*FAULTS):
            try:
                self.api.remove_container(container, force=True, v=True)
            except NotFound:
                pass
            except APIError:  # the daemon is removing it already
                self.api.wait(container, condition="removed", timeout=20)

    def remove_network(self, network: str) -> None:
        with contextlib.suppress(*FAULTS):
            self.api.remove_network(network)

    def close(self) -> None:
        with self._creating:
            self.closed = True
        with contextlib.suppress(*FAULTS):
            ours = {"label": self.run_label}
            for container in self.api.containers(all=True, filters=ours):
                self.remove(container["Id"])
            for network in self.api.networks(filters=ours):
                self.remove_network(network["Id"])

    def remove_abandoned(self) -> None:
        """Remove what killed drivers left: stopped containers, and networks that have none."""
        long_ago = time.time() - _ABANDONED_AFTER_SECONDS
        with contextlib.suppress(*FAULTS):
            # A container that the user runs from one of our images has no run of ours.
            for container in self.api.containers(all=True, filters={"label": RUN_LABEL}):
                is_ours = bool(container["Labels"][RUN_LABEL])
                if is_ours and container["State"] in _AT_REST and container["Created"] < long_ago:
                    self.remove(container["Id"])
            for network in self.api.networks(filters={"label": RUN_LABEL}):
                # The daemon refuses to remove a network that is in use.
                if datetime.fromisoformat(network["Created"]).timestamp() < long_ago:
                    self.remove_network(network["Id"])

    @contextlib.contextmanager
    def _while_open(self) -> Iterator[None]:
        with self._creating:
            if self.closed:
                raise BrokenError("interrupted")
            yield
