"""Chooses the packages of a build and of a reproducer's libraries, for images and folders alike."""

import importlib.metadata
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

from packaging.requirements import Requirement

from matrix.core import paths
from matrix.core.errors import BrokenError, HostLacksError, UnavailableError
from matrix.core.files import write_atomically
from matrix.core.model.build import MPI_WHEELS, Build, Conda, Debian, Wheels, upstream_version
from matrix.core.model.digest import digest
from matrix.core.model.image import ImageRequest, Toolchain
from matrix.core.model.reproducer import ANY_FAMILY, Language, Libraries
from matrix.images.conda import CondaForge, CondaPackages, NotOnCondaForgeError
from matrix.images.layers import Packages
from matrix.images.toolchain import Platform, python_pins
from matrix.images.wheels import AddedWheels, PackageIndex, WheelPackages
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION, Distribution

_NAMES_PYTHON = re.compile(r"python(?![\w.-])")


@dataclass(frozen=True)
class PackageResolver:
    conda: CondaForge

    @property
    def platform(self) -> Platform:
        return self.conda.platform

    def mpi(self, build: Build, origin: Conda | Wheels) -> Packages:
        if isinstance(origin, Conda):
            return self.conda.resolve_build(build, origin)
        if self.platform.machine != "x86_64":
            raise HostLacksError(f"{build.id} exists for x86-64 only")
        return WheelPackages(origin.requirements, self.platform.machine, origin.links)

    def python_packages(self, python: str) -> WheelPackages:
        return WheelPackages(python_pins(python), self.platform.machine)

    def added_wheels(self, request: ImageRequest, python: str) -> WheelPackages | None:
        """Return the wheels that the user's requirements add to our Python packages, if any."""
        if not request.pip:
            return None
        machine, glibc = self.platform.machine, self.conda.glibc
        pins = _pins_for(request.pip, PackageIndex(machine, glibc, python, self.conda.children))
        return AddedWheels(pins, machine, glibc=glibc) if pins else None

    def foreign_wheels(
        self, request: ImageRequest, python: str, installed: Mapping[str, str]
    ) -> WheelPackages | None:
        """Return the added wheels for ranks of another architecture, which have these versions.

        Raise UnavailableError unless all are pure Python, and go with those versions.
        """
        assert request.foreign
        ranks = f"{request.foreign.name} ranks"
        wheels, needed = self.added_wheels(request, python), list(request.pip)
        files = sorted(wheels.download(python, self.conda.children).glob("*.whl")) if wheels else []
        for file in files:
            if not file.name.endswith("-any.whl"):
                name = file.name.partition("-")[0]
                raise UnavailableError(f"pip's {name} is compiled, and not for {ranks}")
            for package in importlib.metadata.distributions(path=[str(file)]):
                needed += package.requires or []
        markers = {"extra": "", "python_version": python}
        for each in map(Requirement, needed):
            version = installed.get(each.name.lower())
            applies = not each.marker or each.marker.evaluate(markers)
            if version and applies and version not in each.specifier:
                wanted = f"{each.name}{each.specifier}"
                raise UnavailableError(f"pip's packages need {wanted}, and {ranks} have {version}")
        return wheels

    def wheels_beside_conda(self, request: ImageRequest, conda: CondaPackages) -> WheelPackages:
        """Return the user's wheels for conda's Python, with those of ours that conda lacks."""
        python, from_conda = conda.python_version, conda.python_pins
        present = {pin.partition("==")[0] for pin in from_conda}
        lacking = [pin for pin in python_pins(python) if pin.partition("==")[0] not in present]
        # That Python may be too old for our pins.
        specs = (*request.pip, *(pin.replace("==", "<=") for pin in lacking))
        machine, glibc = self.platform.machine, self.conda.glibc
        index = PackageIndex(machine, glibc, python, self.conda.children, from_conda)
        return AddedWheels(_pins_for(specs, index), machine, glibc=glibc, python=python)

    def special_fortran(self, request: ImageRequest) -> CondaPackages | None:
        """Return the compiler that can read the build's modules, if the usual one cannot."""
        build = request.build
        if not request.has_ranks_in(Language.FORTRAN) or not build.gfortran:
            return None
        return self.conda.resolve(fortran_specs(build, self.platform), fortran_lock(build))

    def conda_environment(self, request: ImageRequest) -> CondaPackages | None:
        """Solve the cell's conda packages together, and with the build if one needs an MPI.

        Raise UnavailableError if such a package does not exist for this build.
        """
        libraries = libraries_for(request).conda
        if not libraries and not request.conda:
            return None
        plain = tuple(spec for spec in request.conda if ANY_FAMILY not in spec)
        if plain:
            try:
                alone = self.conda.resolve(plain)
            except NotOnCondaForgeError as error:
                message = f"conda-forge has no {', '.join(plain)}; {error}"
                raise BrokenError(message, error.log) from error
            if plain == request.conda and not libraries and not alone.mpis:
                return _prefer_default_python(alone, plain, self.conda.resolve)
        return self._solve_with_mpi(request, libraries)

    def _solve_with_mpi(self, request: ImageRequest, libraries: tuple[str, ...]) -> CondaPackages:
        build, origin = request.build, request.build.origin
        specs = (*libraries, *(spec.replace(ANY_FAMILY, build.family) for spec in request.conda))
        wanted = ", ".join(specs)
        if not isinstance(origin, Conda):
            raise UnavailableError(
                f"conda-forge's MPI comes with {wanted}, and {build.id} is another"
            )
        solve = partial(self.conda.resolve_build, build, origin)
        try:
            environment = _prefer_default_python(solve(specs), specs, solve)
        except NotOnCondaForgeError as error:
            raise UnavailableError(f"conda-forge has no {wanted} for {build.id}") from error
        # Old packages lack the marker that keeps two MPIs out of one environment.
        if others := environment.mpis - {build.family}:
            raise UnavailableError(
                f"{min(others)} comes with {wanted}, and {build.id} is another MPI"
            )
        return environment


def _pins_for(specs: tuple[str, ...], index: PackageIndex) -> tuple[str, ...]:
    pins = index.resolve(specs)
    for pin in pins:
        if pin.partition("==")[0] in MPI_WHEELS:
            raise BrokenError(f"pip would install {pin}, a second MPI; choose the MPI with --mpi")
    return pins


def fortran_specs(build: Build, platform: Platform) -> tuple[str, ...]:
    return platform.compiler_specs(build.gfortran, "gcc", "gfortran")


def fortran_lock(build: Build) -> str:
    return f"gfortran-{build.gfortran}"


def libraries_for(request: ImageRequest) -> Libraries:
    """Return the libraries that go with the build.

    A library that is built on an MPI must come from where that MPI came from.
    """
    wanted, build = request.libraries, request.build
    if not wanted.conda and not wanted.debian:
        return wanted
    conda = tuple(name.replace(ANY_FAMILY, build.family) for name in wanted.conda)
    match build.origin:
        case Conda() if conda:
            return Libraries(conda=conda)
        case Debian() if wanted.debian:
            return Libraries(debian=wanted.debian)
        case _ if wanted.debian and not any(ANY_FAMILY in name for name in wanted.debian):
            return Libraries(debian=wanted.debian)
    raise UnavailableError(f"the reproducer names no libraries that go with {build.id}")


def _prefer_default_python(
    first: CondaPackages,
    specs: tuple[str, ...],
    solve: Callable[[tuple[str, ...]], CondaPackages],
) -> CondaPackages:
    """Prefer the release of Python that other cells have. py-spy may not know the newest."""
    usual = DEFAULT_DISTRIBUTION.python
    if first.python in ("", usual) or any(map(_NAMES_PYTHON.match, specs)):
        return first
    # A refusal is cached like a solution, so that a warm run does not ask the channel.
    refused = paths.cache("solved", f"conda-refused-{digest(first.files, specs, usual)}")
    if refused.exists():
        return first
    try:
        return solve((*specs, f"python {usual}.*"))
    except NotOnCondaForgeError:
        write_atomically(refused, b"")
        return first


def with_conda_folder(toolchain: Toolchain, folder: str, mpi_prefix: str) -> Toolchain:
    """Return the toolchain with the commands and libraries of packages apart from the MPI."""
    # Any run path turns LD_RUN_PATH off, so the MPI's is named too.
    run_paths = (f"-Wl,-rpath,{mpi_prefix}/lib", f"-Wl,-rpath,{folder}/lib")
    flags = (f"-I{folder}/include", f"-L{folder}/lib", *run_paths)
    return replace(toolchain, path=(f"{folder}/bin",), flags=flags)


def search_variables(folder: str) -> dict[str, str]:
    """Return the variables with which build systems find an environment's libraries."""
    # With CMAKE_PREFIX_PATH, CMake would take the environment's mpiexec, which nothing watches.
    return {
        "CMAKE_INCLUDE_PATH": f"{folder}/include",
        "CMAKE_LIBRARY_PATH": f"{folder}/lib",
        "PKG_CONFIG_PATH": f"{folder}/lib/pkgconfig:{folder}/share/pkgconfig",
    }


def pin_to_today(
    distribution: Distribution, build: Build, architecture: str
) -> tuple[Distribution, Build]:
    """Return both with today's versions, so that an image of an earlier day has another tag."""
    assert isinstance(build.origin, Debian)
    versions = _versions(distribution.codename, architecture)
    for name in ("libc6", "python3", "gcc", *build.origin.packages):
        if name not in versions:
            raise BrokenError(f"{distribution.title} has no {name} for {architecture} today")

    def numbers(name: str, count: int) -> str:
        return ".".join(upstream_version(versions[name]).split(".")[:count])

    today = replace(
        distribution, glibc=numbers("libc6", 2), python=numbers("python3", 2), gcc=numbers("gcc", 1)
    )
    pinned = tuple(f"{name}={versions[name]}" for name in build.origin.packages)
    return today, replace(build, origin=replace(build.origin, packages=pinned))


@cache
def _versions(codename: str, architecture: str) -> dict[str, str]:
    """Return each package's version. An index that lists several has the newest last."""
    from matrix.images.debian import current_index  # slow to import

    index = current_index(codename, architecture)
    return dict(re.findall(r"^Package: (\S+)\n(?:.+\n)*?Version: (\S+)$", index, re.MULTILINE))
