"""Chooses conda-forge packages, from a lock or by solving, and downloads them."""

import contextlib
import json
import logging
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.version import InvalidVersion, Version

from matrix.core import paths
from matrix.core.children import Children
from matrix.core.errors import BrokenError, HostLacksError
from matrix.core.model.build import Build, Conda, release_of
from matrix.core.model.digest import digest
from matrix.core.model.image import X86_LEVEL
from matrix.images.toolchain import RATTLER, Platform, cached_solution, read_lock, solution_file

_PINNED_SUBDIR = "linux-64"
# Every machine solves alike. AVX-512 is left out, since qemu, Valgrind and many hosts lack it.
_ARCHSPECS = {"x86_64": ("x86_64", "x86_64_v2", "x86_64_v3")}
_NO_SOLUTION = 4  # conda_solver's; importing it would load rattler into the driver
_LOGIN = re.compile(r"(?<=://)[^/@\s]+@|/t/[^/\s]+")  # a mirror's password or token
_MPIS = {"mpich", "mpich2", "openmpi", "mvapich", "mvapich2", "impi_rt"}
_PUBLIC = "conda-forge"
_SOLVER = Path(__file__).with_name("conda_solver.py")
_UNPACKER = Path(__file__).with_name("conda_unpacker.py")
_log = logging.getLogger(__name__)


class NotOnCondaForgeError(BrokenError):
    """No set of conda-forge's packages meets the request."""


@dataclass(frozen=True)
class CondaPackages:
    """Exact packages that share a prefix, and the symlinks that they lack."""

    files: dict[str, str]  # each package's checksum, by its path in the channel
    subdir: str
    links: dict[str, str] = field(default_factory=dict)
    unpacker: bytes = field(default_factory=_UNPACKER.read_bytes, repr=False)
    rattler: str = RATTLER  # the library with which the unpacker runs in a container

    @property
    def names(self) -> list[str]:
        """Return `name=version=build` for each package."""
        return sorted("=".join(_parts(path)) for path in self.files)

    @property
    def mpis(self) -> set[str]:
        return _MPIS & {_parts(path)[0] for path in self.files}

    @property
    def python(self) -> str:
        """Return the release of its Python, such as 3.11, or nothing if it has none."""
        return ".".join(self.python_version.split(".")[:2])

    @property
    def python_version(self) -> str:
        """Return it with the patch level, without which pip and uv would take that for 0."""
        versions = {name: version for name, version, _ in map(_parts, self.files)}
        return re.sub(r"[^\d.].*", "", versions.get("python", ""))

    @property
    def python_pins(self) -> tuple[str, ...]:
        """Return its Python packages as pip would name them."""
        pins = []
        for name, version, build in (exact.split("=") for exact in self.names):
            # The build tells a module from a library of the same name, such as tzdata.
            if "py" in build and name[0].isalnum() and "python" not in (name, build[-6:]):
                with contextlib.suppress(InvalidVersion):
                    pins.append(f"{name}=={Version(version)}")
        return tuple(pins)

    def download(self, children: Children) -> dict[str, Path]:
        """Return the archives in our cache, by the paths at which the unpacker looks for them."""
        _log.info("fetching %d conda packages", len(self.files))
        _run(children, _UNPACKER, "download", self._request_here())
        names = [f"{sha256}/{PurePosixPath(path).name}" for path, sha256 in self.files.items()]
        return {f"archives/{name}": _archives() / name for name in names}

    def unpack_here(self, prefix: Path, children: Children) -> None:
        _log.info("unpacking %d conda packages into %s", len(self.files), prefix)
        places = {"prefix": str(prefix), "unpacked": str(paths.cache("conda", "packages"))}
        _run(children, _UNPACKER, "unpack", self._request_here() | places)

    def request_in_container(self, prefix: str) -> bytes:
        """Return the input with which the unpacker fills `prefix`. It names no user's mirror."""
        places = {"prefix": prefix, "archives": "archives", "unpacked": "unpacked"}
        return json.dumps(self._request_here() | places | {"channel": _PUBLIC}).encode()

    def _request_here(self) -> dict[str, Any]:
        return {
            "channel": _channel(),
            "subdir": self.subdir,
            "packages": dict(sorted(self.files.items())),
            "archives": str(_archives()),
        }


@dataclass(frozen=True)
class CondaForge:
    """conda-forge, or the user's mirror of it."""

    platform: Platform
    glibc: str
    children: Children

    def solve(self, specs: tuple[str, ...]) -> dict[str, str]:
        """Return the checksums, by path, of the packages that meet the specifications today."""
        _log.info("solving %s for %s", ", ".join(specs), self.platform.conda)
        files: dict[str, str] = self._ask("solve", specs=specs, **self._system)
        return files

    def releases(self, name: str) -> list[str]:
        """Return the versions that the channel has of a package today."""
        _log.info("listing the releases of %s for %s", name, self.platform.conda)
        versions: list[str] = self._ask("list", name=name)
        return versions

    def resolve(self, specs: tuple[str, ...], lock: str = "") -> CondaPackages:
        """Return the packages that meet the specifications, from the named lock if it fits."""
        return CondaPackages(self._locked(lock, specs) or self._solved(specs), self.platform.conda)

    def resolve_build(
        self, build: Build, origin: Conda, libraries: tuple[str, ...] = ()
    ) -> CondaPackages:
        subdir = self.platform.conda
        if subdir != _PINNED_SUBDIR:
            try:
                files = self._solved((*build_specs(build, Conda()), *libraries))
            except NotOnCondaForgeError:
                raise HostLacksError(
                    f"conda-forge has no {build.id} for {subdir}; set"
                    " DOCKER_DEFAULT_PLATFORM=linux/amd64 to run it under emulation"
                ) from None
            return CondaPackages(files, subdir, origin.links)
        files = self._with_libraries(build.id, build_specs(build, origin), libraries)
        if origin.sha256 and origin.sha256 not in files.values():
            raise BrokenError(f"the channel's {build.id} does not have the catalogue's checksum")
        return CondaPackages(files, subdir, origin.links)

    @property
    def _system(self) -> dict[str, object]:
        archspecs = _ARCHSPECS.get(self.platform.machine, (self.platform.machine,))
        return {"glibc": self.glibc, "archspecs": archspecs, "level_package": X86_LEVEL}

    def _ask(self, action: str, **question: object) -> Any:
        request = {"do": action, "channel": _channel(), "subdir": self.platform.conda, **question}
        request["cache"] = str(paths.cache("conda", "repodata"))
        return json.loads(_run(self.children, _SOLVER, action, request))

    def _with_libraries(
        self, lock: str, specs: tuple[str, ...], libraries: tuple[str, ...]
    ) -> dict[str, str]:
        """Add the libraries to the lock. If they conflict with it, solve all but the pins anew."""
        locked = self._locked(lock, specs)
        if locked and not libraries:
            return locked
        # A cached answer without the lock means a conflict, which a warm run need not find again.
        if locked and not solution_file(self._solution_name((*specs, *libraries))).exists():
            exact = sorted(map(_exact_spec, locked))
            with contextlib.suppress(NotOnCondaForgeError):
                return self._solved((*exact, *libraries))
        return self._solved((*specs, *libraries))

    def _locked(self, name: str, specs: tuple[str, ...]) -> dict[str, str] | None:
        lock = read_lock(self.platform.conda, name)
        # An old results folder may have other pins, and the local engine an older C library.
        if lock and lock.specs == specs and release_of(lock.glibc) <= release_of(self.glibc):
            _log.debug("using the lock of %s", name)
            return lock.files
        return None

    def _solved(self, specs: tuple[str, ...]) -> dict[str, str]:
        return dict(cached_solution(self._solution_name(specs), lambda: self.solve(specs)))

    def _solution_name(self, specs: tuple[str, ...]) -> str:
        return f"conda-{digest(specs, self._system, _channel(), self.platform.conda)}"


def build_specs(build: Build, origin: Conda) -> tuple[str, ...]:
    return (f"{build.family} =={build.version} {origin.build}".strip(), *origin.also)


def _channel() -> str:
    return os.environ.get("MPI_MATRIX_CONDA_CHANNEL") or _PUBLIC


def _archives() -> Path:
    return paths.cache("conda", "archives")


def _parts(path: str) -> list[str]:
    """Return the name, the version and the build of the package at a path."""
    stem = PurePosixPath(path).name.removesuffix(".conda").removesuffix(".tar.bz2")
    return stem.rsplit("-", 2)


def _exact_spec(path: str) -> str:
    """Return a specification with spaces, since rattler misreads `_openmp_mutex=4.5=20_gnu`."""
    name, version, build = _parts(path)
    return f"{name} =={version} {build}"


def _run(children: Children, program: Path, action: str, request: dict[str, Any]) -> str:
    status, answer, errors = children.run([sys.executable, "-P", program], json.dumps(request))
    if status == 0:
        return answer
    kind = NotOnCondaForgeError if status == _NO_SOLUTION else BrokenError
    errors = _LOGIN.sub("", errors)
    cause = " ".join(errors.removeprefix("error: ").split())[:300] or f"status {status}"
    raise kind(f"cannot {action} conda packages: {cause}", errors)
