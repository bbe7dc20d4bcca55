"""Solves a user's conda packages as one environment, and finds out what that holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from matrix.core import paths
from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.files import write_atomically
from matrix.core.model.build import Conda
from matrix.core.model.digest import digest
from matrix.core.model.image import ImageRequest
from matrix.core.model.reproducer import ANY_FAMILY
from matrix.images.packages.conda import CondaPackages, NotOnCondaForgeError
from matrix.images.planning.resolver import PackageResolver, libraries_for
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION

_MPIS = {"mpich", "mpich2", "openmpi", "mvapich", "mvapich2", "impi_rt"}
_NAMES_PYTHON = re.compile(r"python(?![\w.-])")


@dataclass(frozen=True)
class CondaEnvironment:
    """A conda environment has all of a cell's conda packages, with the build if one needs it."""

    packages: CondaPackages

    @property
    def mpis(self) -> set[str]:
        return _MPIS & set(self._versions)

    @property
    def python(self) -> str:
        """Return the release of its Python, such as 3.11, or nothing if it has none."""
        return ".".join(self._versions.get("python", "").split(".")[:2])

    @property
    def python_pins(self) -> tuple[str, ...]:
        """Return its Python packages as pip would name them."""
        pins = []
        for exact in self.packages.names:
            name, version, build = exact.split("=")
            # The build tells a module from a library of the same name, such as tzdata.
            if "py" in build and name[0].isalnum() and "python" not in (name, build[-6:]):
                try:
                    pins.append(f"{name}=={Version(version)}")
                except InvalidVersion:
                    continue
        return tuple(pins)

    @property
    def _versions(self) -> dict[str, str]:
        parts = [exact.split("=") for exact in self.packages.names]
        return {name: version for name, version, _ in parts}


def conda_environment(request: ImageRequest, resolver: PackageResolver) -> CondaEnvironment | None:
    """Raise UnavailableError if a package depends on an MPI and does not exist for this build."""
    libraries = libraries_for(request).conda
    if not libraries and not request.conda:
        return None
    plain = tuple(spec for spec in request.conda if ANY_FAMILY not in spec)
    if plain:
        alone = _alone(plain, resolver)
        if plain == request.conda and not libraries and not alone.mpis:
            return _with_usual_python(alone, plain, resolver.conda.resolve)
    return _with_the_build(request, libraries, resolver)


def _alone(specs: tuple[str, ...], resolver: PackageResolver) -> CondaEnvironment:
    try:
        return CondaEnvironment(resolver.conda.resolve(specs))
    except NotOnCondaForgeError as error:
        raise BrokenError(f"conda-forge has no {', '.join(specs)}; {error}", error.log) from error


def _with_the_build(
    request: ImageRequest, libraries: tuple[str, ...], resolver: PackageResolver
) -> CondaEnvironment:
    build, origin = request.build, request.build.origin
    specs = (*libraries, *(spec.replace(ANY_FAMILY, build.family) for spec in request.conda))
    wanted = ", ".join(specs)
    if not isinstance(origin, Conda):
        raise UnavailableError(f"conda-forge's MPI comes with {wanted}, and {build.id} is another")

    def solve(specs: tuple[str, ...]) -> CondaPackages:
        return resolver.conda.resolve_build(build, origin, specs)

    try:
        environment = _with_usual_python(CondaEnvironment(solve(specs)), specs, solve)
    except NotOnCondaForgeError as error:
        raise UnavailableError(f"conda-forge has no {wanted} for {build.id}") from error
    # Old packages lack the marker that keeps two MPIs out of one environment.
    if others := environment.mpis - {build.family}:
        raise UnavailableError(f"{min(others)} comes with {wanted}, and {build.id} is another MPI")
    return environment


def _with_usual_python(
    first: CondaEnvironment,
    specs: tuple[str, ...],
    solve: Callable[[tuple[str, ...]], CondaPackages],
) -> CondaEnvironment:
    """Prefer the release of Python that other cells have. py-spy may not know the newest."""
    usual = DEFAULT_DISTRIBUTION.python
    if first.python in ("", usual) or any(map(_NAMES_PYTHON.match, specs)):
        return first
    # A refusal is kept like a solution, so that a warm run does not ask the channel.
    refused = paths.cache("solved", f"conda-refused-{digest(first.packages.files, specs, usual)}")
    if refused.exists():
        return first
    try:
        return CondaEnvironment(solve((*specs, f"python {usual}.*")))
    except NotOnCondaForgeError:
        write_atomically(refused, b"")
        return first


def compiler_flags(folder: str, mpi_prefix: str) -> tuple[str, ...]:
    """Return the flags with which a program uses an environment that lies apart from the MPI."""
    # Any run path turns LD_RUN_PATH off, so the MPI's is named too.
    run_paths = (f"-Wl,-rpath,{mpi_prefix}/lib", f"-Wl,-rpath,{folder}/lib")
    return (f"-I{folder}/include", f"-L{folder}/lib", *run_paths)


def search_variables(folder: str) -> dict[str, str]:
    """Return the variables with which build systems find an environment's libraries."""
    # With CMAKE_PREFIX_PATH, CMake would take the environment's mpiexec, which nothing watches.
    return {
        "CMAKE_INCLUDE_PATH": f"{folder}/include",
        "CMAKE_LIBRARY_PATH": f"{folder}/lib",
        "PKG_CONFIG_PATH": f"{folder}/lib/pkgconfig:{folder}/share/pkgconfig",
    }
