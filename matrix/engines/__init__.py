"""Where cells run: one file an engine, with its sessions and its installer."""

from collections.abc import Callable

from matrix.engines.apptainer import ApptainerEngine, ApptainerInstaller
from matrix.engines.docker import DockerEngine, DockerInstaller
from matrix.engines.engine import Engine, Installer
from matrix.engines.local import LocalEngine, LocalInstaller
from matrix.images.builder import Say
from matrix.images.daemon import NoDaemonError
from matrix.images.toolchain import DEFAULT_BASE
from matrix.images.transfer import Registry

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (DockerEngine, LocalEngine, ApptainerEngine)
}
# Each is called with the engine of its name, the base image, a `Say` and the registry.
_INSTALLERS: dict[str, Callable[..., Installer]] = {
    "apptainer": ApptainerInstaller,
    "docker": DockerInstaller,
    "local": lambda engine, _base, say, _registry: LocalInstaller(engine, say),
}


def connect(name: str | None) -> Engine:
    """Return the named engine, or else Docker. The local one is for a machine with no daemon."""
    if name:
        return ENGINES[name]()
    try:
        return DockerEngine()
    except NoDaemonError:
        return LocalEngine()


def installer_for(
    engine: Engine, base: str | None, say: Say, registry: Registry | None = None
) -> Installer:
    return _INSTALLERS[engine.host.engine](engine, base or DEFAULT_BASE, say, registry)
