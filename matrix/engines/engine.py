"""What every engine can do: open a session with the runner in it, and install a build."""

import base64
import json
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import ClassVar, Self, TypeVar

from matrix.core.adapters import adapter_for
from matrix.core.children import Children
from matrix.core.errors import BrokenError, HostLacksError, UnavailableError
from matrix.core.model.build import Build, Conda
from matrix.core.model.digest import digest
from matrix.core.model.host import Ability, Host, SessionSpec
from matrix.core.model.image import ImageRequest, Installation
from matrix.core.model.tree import Tree
from matrix.core.paths import CONTAINERS, PACKAGE
from matrix.core.protocol.archive import File, FileAttributes
from matrix.core.protocol.job import Job
from matrix.core.protocol.messages import (
    EditsReply,
    EditsRequest,
    HasProjectRequest,
    InventoryReply,
    InventoryRequest,
    ProjectPieceRequest,
    ProjectReply,
    ReduceReply,
    ReduceRequest,
    Request,
    RunReply,
    RunRequest,
    StageReply,
    StageRequest,
)
from matrix.images.builder import Say
from matrix.images.conda import CondaForge, NotOnCondaForgeError
from matrix.images.planner import ImageDesign, ImagePlanner
from matrix.images.resolver import PackageResolver, pin_to_today
from matrix.images.toolchain import platform_named
from matrix.images.transfer import Registry
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION, Distribution, distribution_of

_log = logging.getLogger(__name__)
_ReplyT = TypeVar("_ReplyT")
_PIECE_BYTES = 2 * 1024 * 1024
# The runner keeps the real time limits. These are for a runner that has itself stopped.
_RUN_OVERHEAD_SECONDS, _STAGE_SECONDS, _INVENTORY_SECONDS, _REDUCE_SECONDS = 1800, 600, 300, 900
# All that the runner imports. An import rule holds these to the standard library.
_MODULES = (
    "__init__.py",
    "core/__init__.py",
    "core/cgroup.py",
    "core/errors.py",
    "core/globs.py",
    "core/files.py",
    "core/text.py",
    "core/comparing/*.py",
    "core/protocol/**/*.py",
    "runner/**/*.py",
)
_EXECUTABLE = FileAttributes(mode=0o755)


class Session(ABC):
    """A runner that waits for requests, with the nodes that it serves."""

    def send_tree(self, tree: Tree) -> None:
        """Make sure that the runner holds the tree. Call this before each job that needs it."""
        question = HasProjectRequest(kind="has-project", digest=tree.digest)
        if self._ask(question, ProjectReply, _STAGE_SECONDS).is_held:
            return
        parts, content, is_first, is_last = tree.tar(), bytearray(), True, False
        while not is_last:
            while len(content) < _PIECE_BYTES and (part := next(parts, None)) is not None:
                content += part
            is_last = len(content) < _PIECE_BYTES
            piece = ProjectPieceRequest(
                kind="project-piece",
                digest=tree.digest,
                content=base64.b64encode(content[:_PIECE_BYTES]).decode(),
                is_first=is_first,
                is_last=is_last,
            )
            if error := self._ask(piece, ProjectReply, _STAGE_SECONDS).error:
                raise BrokenError(f"cannot copy the project into the cell: {error}")
            content, is_first = content[_PIECE_BYTES:], False

    def run(self, job: Job) -> RunReply:
        timeout = job["workload"]["timeout"] + _RUN_OVERHEAD_SECONDS
        if "script" in job:
            timeout += job["script"]["timeout"]
        return self._ask(RunRequest(kind="run", job=job), RunReply, timeout)

    def stage(self, job: Job) -> StageReply:
        return self._ask(StageRequest(kind="stage", job=job), StageReply, _STAGE_SECONDS)

    def edits(self) -> EditsReply:
        return self._ask(EditsRequest(kind="edits"), EditsReply, _STAGE_SECONDS)

    def inventory(self, request: InventoryRequest) -> InventoryReply:
        return self._ask(request, InventoryReply, _INVENTORY_SECONDS)

    def reduce(self, request: ReduceRequest) -> ReduceReply:
        return self._ask(request, ReduceReply, _REDUCE_SECONDS)

    @abstractmethod
    def exchange(self, line: bytes) -> bytes:
        """Send a line and return the line that answers it. Raise BrokenError if none does."""

    @abstractmethod
    def shell(self, folder: str) -> int:
        """Hand the user's terminal to the shell of a staged job, and return its exit status."""

    @abstractmethod
    def close(self) -> None: ...

    def _ask(self, request: Request, reply: type[_ReplyT], timeout: float) -> _ReplyT:
        _log.debug("sending the runner a request to %s", request["kind"])
        watchdog = threading.Timer(timeout, self.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            line = self.exchange(json.dumps(request).encode() + b"\n")
            return adapter_for(reply).validate_python(json.loads(line))
        except ValueError as error:
            raise BrokenError("the runner's answer was garbled", str(error)) from error
        finally:
            watchdog.cancel()


class Engine(ABC):
    name: ClassVar[str]
    abilities: ClassVar[frozenset[Ability]]
    host: Host

    def __init__(self) -> None:
        self.children = Children()

    @abstractmethod
    def open(self, spec: SessionSpec) -> Session: ...

    def close(self) -> None:
        """End all that this engine started, from any thread, and start nothing more."""
        self.children.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def architecture_of(machine: str) -> str:
    """Return the machine's name as a container platform spells it."""
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


@cache
def tools() -> Mapping[str, File]:
    """Return the files by their names in a session's tools folder."""
    scripts = CONTAINERS / "tools"
    paths = {str(path.relative_to(scripts)): path for path in scripts.rglob("*") if path.is_file()}
    for pattern in _MODULES:
        paths |= {f"matrix/{path.relative_to(PACKAGE)}": path for path in PACKAGE.glob(pattern)}
    return {name: File(paths[name].read_bytes(), _EXECUTABLE) for name in sorted(paths)}


@cache
def tools_digest() -> str:
    return digest({name: file.content for name, file in tools().items()})


class Installer(ABC):
    """Puts a build, with what a language needs, where its engine can run it."""

    glibc = DEFAULT_DISTRIBUTION.glibc  # packages must run on this, unless an image has another

    def __init__(self, engine: Engine, say: Say) -> None:
        self.engine, self._say = engine, say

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
        return PackageResolver(CondaForge(platform, self.glibc, self.engine.children))


class ImageInstaller(Installer):
    def __init__(
        self, engine: Engine, say: Say, base: str | None = None, registry: Registry | None = None
    ) -> None:
        super().__init__(engine, say)
        self._base = base or DEFAULT_DISTRIBUTION.image
        self._registry = registry or Registry.named()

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
            distribution, build = pin_to_today(distribution, request.build, architecture)
            request = replace(request, build=build)
        conda = replace(self.resolver.conda, glibc=distribution.glibc)
        return ImagePlanner(PackageResolver(conda), distribution).design(request)
