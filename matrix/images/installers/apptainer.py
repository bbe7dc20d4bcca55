"""Installs builds as Apptainer's image files."""

import json
import logging
import os
import shutil
import threading
from functools import cached_property
from pathlib import Path

from matrix.core.errors import BrokenError, HostLacksError
from matrix.core.files import cache_lock, scratch_folder
from matrix.core.model.build import FromSource, OwnInstall
from matrix.core.model.digest import digest
from matrix.core.model.image import ImageRequest, Installation
from matrix.core.text import with_last_line
from matrix.engines.apptainer import (
    NO_NETWORK,
    ApptainerEngine,
    confinement,
    explained,
    file_of,
    search_path,
)
from matrix.engines.connection import UnreachableDaemonError
from matrix.engines.docker import DockerEngine
from matrix.images import transfer
from matrix.images.disk import require_case_sensitive_cache
from matrix.images.executors.builder import Say
from matrix.images.executors.container import PACKAGES_LABEL
from matrix.images.housekeeping import note_use
from matrix.images.installers.docker import DockerInstaller
from matrix.images.installers.installer import ImageInstaller
from matrix.images.installers.local import LocalInstaller
from matrix.images.layers import official_base_identity, tag_for
from matrix.images.planning.planner import ImageDesign
from matrix.images.registry import Registry
from matrix.platforms.distribution import Distribution, distribution_of
from matrix.platforms.families import FAMILIES

# As a variable, which a release before 1.4 ignores, where it would refuse the flag.
_PACK_QUICKLY = "APPTAINER_MKSQUASHFS_ARGS=-comp gzip -Xcompression-level 1"
_log = logging.getLogger(__name__)


class ApptainerInstaller(ImageInstaller):
    """The Apptainer installer converts our images, which a Docker daemon or a registry supplies."""

    def __init__(
        self, engine: ApptainerEngine, base: str, say: Say, registry: Registry | None
    ) -> None:
        super().__init__(engine, base)
        self._apptainer = engine
        self._say = say
        self._registry = registry or Registry.named()
        self._folders = LocalInstaller(engine, say)
        self._lock = threading.Lock()
        self._has_tried_the_network = False

    def install(self, request: ImageRequest) -> Installation:
        if isinstance(request.build.origin, OwnInstall):
            return self._folders.install(request)
        self._apptainer.program = shutil.which("apptainer") or self._folders.program("apptainer")
        design = self.design(request)
        tag = self._tag_of(request, design)
        file = file_of(tag)
        with cache_lock(digest("apptainer", tag)):
            if file.exists():
                _log.debug("found the image %s as %s", tag, file)
            else:
                _log.info("converting the image %s to %s", tag, file)
                self._convert(design, distribution_of(request.build), tag, file)
        note_use(file)
        about = json.loads(self._run("inspect", "--json", "--labels", file))
        packages = tuple(about["data"]["attributes"]["labels"][PACKAGES_LABEL].split())
        key = digest(tag, file.stat().st_mtime_ns)
        variables = design.variables
        if self._can_go_without_a_network(file):
            variables = variables | FAMILIES[request.build.family].on_loopback(request.build)
        return Installation(key, design.prefix, design.toolchain, packages, tag, "", variables)

    def _can_go_without_a_network(self, image: Path) -> bool:
        """Find out once whether the site allows a network namespace, and tell the engine."""
        with self._lock:
            if not self._has_tried_the_network:
                self._has_tried_the_network = True
                # If it starts in neither way, each cell will say why.
                if not self._starts(image, *NO_NETWORK) and self._starts(image):
                    _log.warning("this site denies a network namespace, so cells have its network")
                    self._apptainer.network_flags = ()
        return bool(self._apptainer.network_flags)

    def _starts(self, image: Path, *flags: str) -> bool:
        try:
            self._run("exec", *confinement(), *flags, "--pwd=/", image, "true")
        except BrokenError:
            return False
        return True

    @cached_property
    def _docker(self) -> DockerInstaller | None:
        try:
            engine = DockerEngine()
        except UnreachableDaemonError:
            return None
        self._apptainer.helpers.append(engine)
        return DockerInstaller(engine, self._base, self._say, self._registry)

    def _tag_of(self, request: ImageRequest, design: ImageDesign) -> str:
        from_source = isinstance(request.build.origin, FromSource)
        distribution = distribution_of(request.build)
        if self.base_for(distribution) == distribution.image and not from_source:
            base = official_base_identity(distribution)
            return tag_for(design.layers, base, self.resolver.platform)
        if not self._docker:
            raise HostLacksError("a source build, or a base of your own, needs a Docker daemon")
        return self._docker.builder(distribution).tag_of(design.layers)

    def _convert(
        self, design: ImageDesign, distribution: Distribution, tag: str, file: Path
    ) -> None:
        require_case_sensitive_cache()  # Apptainer unpacks the image there
        with scratch_folder() as scratch:
            if self._docker:
                builder = self._docker.builder(distribution)
                builder.build(design.layers)
                transfer.save(builder.daemon, tag, scratch / "image.tar")
                origin = f"docker-archive:{scratch}/image.tar"
            elif self._registry:
                origin = f"docker://{self._registry.name_of(tag)}"
            else:
                raise BrokenError(
                    "Apptainer runs images but does not build ours: fill a registry from a machine"
                    " with Docker (--image-cache REPOSITORY --push-images), and name it here"
                )
            self._say(f"{design.layers[-1].name} for Apptainer", "")
            self._run("build", "--disable-cache", "--tmpdir", scratch, scratch / "image", origin)
            file.parent.mkdir(parents=True, exist_ok=True)
            os.replace(scratch / "image", file)

    def _run(self, *words: str | Path) -> str:
        program = self._apptainer.program
        command = ["env", f"PATH={search_path(program)}", _PACK_QUICKLY, program, "--nocolor"]
        status, out, errors = self.engine.children.run([*command, *words])
        if status:
            message = with_last_line(f"apptainer {words[0]} failed", errors)
            raise explained(BrokenError(message, errors))
        return out
