"""Installs builds as images of a Docker daemon."""

from matrix.core.errors import BrokenError
from matrix.core.model.image import ImageRequest, Installation
from matrix.engines.daemon import daemon_faults
from matrix.engines.docker import DockerEngine
from matrix.images.executors.builder import ImageBuilder, Say
from matrix.images.executors.container import PACKAGES_LABEL
from matrix.images.installers.installer import ImageInstaller
from matrix.images.registry import Registry
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION, Distribution, distribution_of


class DockerInstaller(ImageInstaller):
    """The Docker installer builds each image on the daemon that will run it."""

    def __init__(
        self, engine: DockerEngine, base: str, say: Say, registry: Registry | None = None
    ) -> None:
        super().__init__(engine, base)
        self._docker, self._say = engine, say
        self._registry = registry or Registry.named()
        self._builders: dict[Distribution, ImageBuilder] = {}

    def builder(self, distribution: Distribution = DEFAULT_DISTRIBUTION) -> ImageBuilder:
        base = self.base_for(distribution)
        new = ImageBuilder(self._docker, distribution, base, self._say, self._registry)
        return self._builders.setdefault(distribution, new)

    def install(self, request: ImageRequest) -> Installation:
        builder = self.builder(distribution_of(request.build))
        design = self.design(request)
        tag = builder.build(design.layers)
        with daemon_faults("inspecting an image"):
            image = builder.inspect(tag)
        if image is None:
            raise BrokenError(f"the image {tag} was removed")
        return Installation(
            key=image["Id"],
            prefix=design.prefix,
            toolchain=design.toolchain,
            packages=tuple(image["Config"]["Labels"][PACKAGES_LABEL].split()),
            image=tag,
            image_id=image["Id"],
            variables=design.variables,
        )
