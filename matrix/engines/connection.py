"""Reaches a Docker daemon over a socket, TCP, TLS or ssh, or says why that failed."""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.errors import DockerException

from matrix.core.errors import BrokenError

FAULTS = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError)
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
    """A Docker daemon could not be reached. The message has the cause and the remedy."""


class NoDaemonError(UnreachableDaemonError):
    """Nothing names a Docker daemon, and there is no socket in the usual place."""


def connect_to_daemon() -> tuple[Any, dict[str, Any]]:
    """Return the SDK's low-level client, and what the daemon says of itself."""
    named = os.environ.get("DOCKER_HOST") or _address_in_context()
    try:
        with _client(_OLDEST_API) as first:
            version = first.version(api_version=False)["ApiVersion"]
        api = _client(version)
        return api, api.info()
    except (*FAULTS, OSError) as error:
        raise _explained(error, named) from error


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


def _explained(error: BaseException, named: str) -> UnreachableDaemonError:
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
