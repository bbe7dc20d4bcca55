"""Recipe to image, named by its content; and the same builds as folders for the local engine."""

from matrix.engines.apptainer import ApptainerEngine
from matrix.engines.docker import DockerEngine
from matrix.engines.engine import Engine
from matrix.images.in_files import FileInstaller
from matrix.images.in_folders import FolderInstaller
from matrix.images.in_images import ImageInstaller
from matrix.images.installer import Installer
from matrix.images.layers import Say
from matrix.images.registry import Registry
from matrix.images.toolchain import DEFAULT_BASE


def installer_for(
    engine: Engine, base: str | None, say: Say, registry: Registry | None = None
) -> Installer:
    if isinstance(engine, DockerEngine):
        return ImageInstaller(engine, base or DEFAULT_BASE, say, registry)
    if isinstance(engine, ApptainerEngine):
        return FileInstaller(engine, base or DEFAULT_BASE, say, registry or Registry.named())
    return FolderInstaller(engine, say)
