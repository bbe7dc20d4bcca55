"""Reaches a Docker daemon, and owns the containers and networks that carry our label."""

import contextlib
import os
import struct
import threading
import time
import uuid
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.errors import APIError, DockerException, NotFound

from matrix.core.errors import BrokenError
from matrix.core.model.build import release_of
from matrix.images import archive

LABEL = "io.mpi-matrix"
RUN_LABEL = f"{LABEL}.run"
_ABANDONED_AFTER_SECONDS = 120
_PODMAN_COMMITS_SINCE = (4, 9)
# Docker's states and Podman's. As a filter, each engine would refuse the other's.
_STOPPED_STATES = ("created", "exited", "dead", "initialized", "stopped")
_FAULTS = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError)
STDOUT = 1
_OLDEST_API = "1.24"  # only until the daemon has told us its own
_FRAME_HEADER = struct.Struct(">BxxxL")
_OR_LOCAL = "--engine local runs cells with no daemon and no isolation"
# These name their socket in a context, unless the user has switched to another.
_SOCKETS_AT_HOME = (
    ".docker/run/docker.sock",
    ".docker/desktop/docker.sock",
    ".colima/default/docker.sock",
    ".config/colima/default/docker.sock",
    ".orbstack/run/docker.sock",
)


class UnreachableDaemonError(BrokenError):
    """The message has the cause and the remedy."""


class NoDaemonError(UnreachableDaemonError):
    """Nothing names a Docker daemon, and there is no socket in the usual place."""


@contextlib.contextmanager
def daemon_faults(doing: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise BrokenError(f"Docker failed while {doing}: {error.explanation}") from error
    except (*_FAULTS, ConnectionError) as error:
        raise BrokenError(f"lost the Docker daemon while {doing}: {error}") from error


class Daemon:
    """Our connection to Docker. All that it creates carries this run's label."""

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
        self.failed_builds: dict[str, BrokenError] = {}  # by tag, so that none is tried twice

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

    def inspect(self, image: str) -> dict[str, Any] | None:
        with daemon_faults("inspecting an image"), contextlib.suppress(NotFound):
            return dict(self.api.inspect_image(image))
        return None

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
        needs = needs | {"auto_remove": True, "log_config": {"type": "none"}}
        options |= {"entrypoint": [""], "name": _unique_name(), "stdin_open": True}
        container = self.create_as_it_is(image, command, needs, **options)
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
        name = _unique_name()
        with self._while_open():
            # With no address on the bridge, the host's own services are out of reach too.
            options = {"com.docker.network.bridge.inhibit_ipv4": "true"}
            self.api.create_network(name, internal=True, labels=self._labels, options=options)
        return name

    def networking(self, network: str, hostname: str) -> Any:
        """Return the `networking_config` under which peers on the network find this name."""
        endpoint = self.api.create_endpoint_config(aliases=[hostname])
        return self.api.create_networking_config({network: endpoint})

    def remove(self, container: str) -> None:
        with contextlib.suppress(*_FAULTS):
            try:
                self.api.remove_container(container, force=True, v=True)
            except NotFound:
                pass
            except APIError:  # the daemon is removing it already
                self.api.wait(container, condition="removed", timeout=20)

    def remove_network(self, network: str) -> None:
        with contextlib.suppress(*_FAULTS):
            self.api.remove_network(network)

    def close(self) -> None:
        with self._creating:
            self.closed = True
        with contextlib.suppress(*_FAULTS):
            ours = {"label": self.run_label}
            for container in self.api.containers(all=True, filters=ours):
                self.remove(container["Id"])
            for network in self.api.networks(filters=ours):
                self.remove_network(network["Id"])

    def remove_abandoned(self) -> None:
        """Remove what killed drivers left: stopped containers, and networks that have none."""
        long_ago = time.time() - _ABANDONED_AFTER_SECONDS
        with contextlib.suppress(*_FAULTS):
            # A container that the user runs from one of our images has no run of ours.
            for container in self.api.containers(all=True, filters={"label": RUN_LABEL}):
                is_over = container["State"] in _STOPPED_STATES and container["Created"] < long_ago
                if is_over and container["Labels"][RUN_LABEL]:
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


def _unique_name() -> str:
    return f"mpi-matrix-{uuid.uuid4().hex[:12]}"


def connect_to_daemon() -> tuple[Any, dict[str, Any]]:
    """Return the SDK's low-level client, and what the daemon says of itself."""
    named = os.environ.get("DOCKER_HOST") or _address_in_context()
    try:
        with _client(_OLDEST_API) as first:
            version = first.version(api_version=False)["ApiVersion"]
        api = _client(version)
        return api, api.info()
    except (*_FAULTS, OSError) as error:
        raise _explain_failure(error, named) from error


def send(link: Any, data: bytes) -> None:
    _socket_of(link).sendall(data)


def frames(link: Any) -> Iterator[tuple[int, bytes]]:
    """Yield each piece of an attached container's output, with the number of its stream.

    The SDK's own reader polls the descriptor first, and so misses what TLS or ssh has buffered.
    """
    socket = _socket_of(link)
    socket.settimeout(None)
    while header := _receive(socket, _FRAME_HEADER.size):
        stream, length = _FRAME_HEADER.unpack(header)
        yield stream, _receive(socket, length)


def hang_up(link: Any) -> None:
    # Over ssh the SDK says goodbye, to a process that may have ended with the container.
    with contextlib.suppress(OSError):
        # Python 3.13 complains of a response that outlives its socket.
        if hasattr(link, "_response"):
            link._response.close()
        link.close()


def _client(version: str) -> Any:
    # With the user's own ssh, their keys, agent and jump hosts all work.
    api = docker.from_env(version=version, timeout=20, max_pool_size=64, use_ssh_client=True).api
    # REQUESTS_CA_BUNDLE is for downloads, and would replace the authority of a TLS daemon.
    api.trust_env = False
    return api


def _socket_of(link: Any) -> Any:
    # Over a Unix socket or plain TCP, the SDK hands out a read-only file around the socket.
    return getattr(link, "_sock", link)


def _receive(socket: Any, length: int) -> bytes:
    """Return so many bytes, or none if the stream ends first."""
    data = bytearray()
    while len(data) < length:
        piece = socket.recv(length - len(data))
        if not piece:
            return b""
        data += piece
    return bytes(data)


def _explain_failure(error: BaseException, named: str) -> UnreachableDaemonError:
    cause = error
    while deeper := cause.__cause__ or cause.__context__:
        cause = deeper
    if isinstance(cause, FileNotFoundError) and not named:
        if socket := _unnamed_socket():
            # We do not pick it ourselves, since the `docker` command would not follow us there.
            return UnreachableDaemonError(
                f"no Docker context names the daemon at {socket}. To go on, set"
                f" DOCKER_HOST=unix://{socket}; {_OR_LOCAL}"
            )
        return NoDaemonError("no Docker daemon is installed or running")
    if isinstance(cause, PermissionError):
        remedy = "join the `docker` group and log in again, or use rootless Docker"
    elif named:
        remedy = "start it, or correct DOCKER_HOST or the Docker context"
    else:
        remedy = "start it"
    why = cause.strerror if isinstance(cause, OSError) and cause.strerror else str(cause)
    where = named or "its usual socket"
    return UnreachableDaemonError(
        f"cannot reach the Docker daemon at {where}: {why}. To go on, {remedy}; {_OR_LOCAL}"
    )


def _address_in_context() -> str:
    """The SDK takes the usual socket in place of a context that is missing, so we look first."""
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    if name in ("default", "", None):
        return ""
    remedy = f"To go on, choose another with `docker context use` or DOCKER_CONTEXT; {_OR_LOCAL}"
    try:
        context = ContextAPI.get_context(name)
    except Exception as error:  # the SDK raises this very class for a damaged file
        raise UnreachableDaemonError(
            f"cannot read the Docker context {name!r}: {error}. {remedy}"
        ) from error
    if context is None:
        raise UnreachableDaemonError(f"there is no Docker context {name!r}. {remedy}")
    return str(context.Host)


def _unnamed_socket() -> str:
    """Return the socket of Docker Desktop, Colima, OrbStack or rootless Docker, if there is one."""
    places = [Path(os.path.expanduser("~"), name) for name in _SOCKETS_AT_HOME]
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        places.append(Path(runtime, "docker.sock"))
    return next((str(place) for place in places if os.path.exists(place)), "")
