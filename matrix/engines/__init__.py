"""Where cells run: one file an engine, with its sessions and its installer."""

from matrix.engines.apptainer import ApptainerEngine, ApptainerInstaller
from matrix.engines.docker import DockerEngine, DockerInstaller
from matrix.engines.engine import Engine, Installer
from matrix.engines.local import LocalEngine, LocalInstaller
from matrix.images.builder import Say
from matrix.images.daemon import NoDaemonError
from matrix.images.folder import ImageFolder
from matrix.images.transfer import Registry

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (DockerEngine, LocalEngine, ApptainerEngine)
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
    engine: Engine,
    base: str | None,
    say: Say,
    registry: Registry | None = None,
    folder: ImageFolder | None = None,
) -> Installer:
    if isinstance(engine, DockerEngine):
        return DockerInstaller(engine, say, base, registry, folder)
    if isinstance(engine, ApptainerEngine):
        return ApptainerInstaller(engine, say, base, registry)
    assert isinstance(engine, LocalEngine)
    return LocalInstaller(engine, say)
