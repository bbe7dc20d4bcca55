"""Builds as images of a Docker daemon."""

from matrix.engines.daemon import daemon_faults
from matrix.engines.docker import DockerEngine
from matrix.errors import BrokenError
from matrix.images.design import Designer
from matrix.images.layers import Say, Stacker
from matrix.images.registry import Registry
from matrix.images.workshop import PACKAGES_LABEL
from matrix.model.cell import Cell
from matrix.model.host import Installation


class ImageInstaller(Designer):
    def __init__(
        self, engine: DockerEngine, base: str, say: Say, registry: Registry | None = None
    ) -> None:
        super().__init__(engine)
        registry = registry or Registry.named()
        self.stacker = Stacker(engine.daemon, self.platform, base, say, registry)

    def compiler(self) -> Stacker:
        return self.stacker

    def install(self, cell: Cell) -> Installation:
        design = self.design(cell)
        tag = self.stacker.stack(design.layers)
        with daemon_faults("inspecting an image"):
            if (image := self.stacker.inspect(tag)) is None:
                raise BrokenError(f"the image {tag} was removed")
        packages = tuple(image["Config"]["Labels"][PACKAGES_LABEL].split())
        prefix, toolchain, variables = design.prefix, design.toolchain, design.variables
        return Installation(image["Id"], prefix, toolchain, packages, tag, image["Id"], variables)
