"""Defines what the installers of all engines have in common."""

from abc import ABC, abstractmethod
from dataclasses import replace

from matrix.core.errors import HostLacksError, UnavailableError
from matrix.core.model.build import Build, Conda
from matrix.core.model.image import ImageRequest, Installation
from matrix.engines.engine import Engine
from matrix.images.packages.conda import CondaForge, NotOnCondaForgeError
from matrix.images.packages.rolling import as_of_today
from matrix.images.planning.planner import ImageDesign, ImagePlanner
from matrix.images.planning.resolver import PackageResolver
from matrix.images.toolchain import platform_named
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION, Distribution, distribution_of


class Installer(ABC):
    """An installer puts a build, with what a language needs, where its engine can run it."""

    def __init__(self, engine: Engine, glibc: str) -> None:
        self.engine = engine
        self._glibc = glibc

    @abstractmethod
    def install(self, request: ImageRequest) -> Installation:
        """Raise UnavailableError if this engine cannot have it, and BrokenError on a fault."""

    def exists(self, build: Build) -> bool:
        """Return False for a release that neither the catalogue nor conda-forge has."""
        try:
            if isinstance(build.origin, Conda) and not build.origin.build:
                self.resolver.conda.resolve_build(build, build.origin)
        except NotOnCondaForgeError:
            return False
        except HostLacksError:
            pass  # each of its cells says so, as a `skip`
        return True

    @property
    def resolver(self) -> PackageResolver:
        platform = platform_named(self.engine.host.platform)
        return PackageResolver(CondaForge(platform, self._glibc, self.engine.children))


class ImageInstaller(Installer):
    """An image installer serves an engine that runs cells in images of a distribution."""

    def __init__(self, engine: Engine, base: str) -> None:
        # conda packages that suit the oldest distribution suit the others too.
        super().__init__(engine, DEFAULT_DISTRIBUTION.glibc)
        self._base = base

    def base_for(self, distribution: Distribution) -> str:
        """Raise HostLacksError if the user's own base would have to be passed over."""
        if distribution == DEFAULT_DISTRIBUTION:
            return self._base
        if self._base != DEFAULT_DISTRIBUTION.image:
            raise HostLacksError(
                f"this build needs {distribution.title}, and --base-image stands for"
                f" {DEFAULT_DISTRIBUTION.title}"
            )
        return distribution.image

    def design(self, request: ImageRequest) -> ImageDesign:
        distribution = distribution_of(request.build)
        if distribution.rolls:
            if request.foreign:
                raise UnavailableError(f"{request.build.id} runs on the host's architecture only")
            architecture = self.resolver.platform.debian
            distribution, build = as_of_today(distribution, request.build, architecture)
            request = replace(request, build=build)
        return ImagePlanner(self.resolver, distribution).design(request)
