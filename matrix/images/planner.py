"""Plans a cell's image: the shared base, then what its environment needs, then the MPI.

The MPI goes on top, so that the large layers below it are shared by all builds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from matrix.core.errors import BrokenError, HostLacksError, UnavailableError
from matrix.core.model.build import Build, Conda, Debian, FromSource, OwnInstall, Wheels, release_of
from matrix.core.model.host import Architecture
from matrix.core.model.image import ImagePart, ImageRequest, Toolchain
from matrix.core.model.reproducer import ANY_FAMILY, Language
from matrix.core.paths import CONTAINERS
from matrix.images.layers import (
    CompileMpi,
    Layer,
    RunScript,
    Step,
    commands_step,
    helper_files,
    part_layer,
    prefix_steps,
    script_step,
    wheel_steps,
)
from matrix.images.network import Download
from matrix.images.resolver import (
    CondaEnvironment,
    PackageResolver,
    compiler_flags,
    conda_environment,
    libraries_for,
    search_variables,
)
from matrix.images.toolchain import (
    DEBIAN_TOOLS,
    FOREIGN_LIBRARIES,
    FOREIGN_MPI4PY,
    FOREIGN_MPI4PY_4,
    FOREIGN_PYTHON,
    SOURCE_TOOLS,
)
from matrix.images.wheels import WheelPackages
from matrix.platforms.distribution import Distribution
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.configure import configure_arguments


@dataclass(frozen=True)
class AptSteps:
    """This class puts packages below the MPI, except those that depend on one."""

    request: ImageRequest
    names: tuple[str, ...]

    @classmethod
    def of(cls, request: ImageRequest) -> Self:
        """Raise UnavailableError if a name shows that its package cannot go with the build."""
        steps = cls(request, tuple(sorted({*request.apt, *libraries_for(request).debian})))
        if steps._by_family and not steps._has_debians_mpi:
            name = steps._by_family[0]
            raise UnavailableError(f"Debian's {name} depends on Debian's MPI, not on {steps._mpi}")
        return steps

    def refuse_modules(self) -> None:
        """Raise BrokenError if a package is for Debian's Python, which the cell does not use."""
        for name in self.names:
            if name.startswith("python3-"):
                raise BrokenError(
                    f"conda brings this cell's Python, which cannot import Debian's {name};"
                    " take that package from conda or pip"
                )

    def shared_layers(self) -> list[Layer]:
        names = [name for name in self.names if name not in self._by_family]
        return [Layer("apt-packages", (script_step("apt-shared.sh", *names),))] if names else []

    def around(self, mpi: Layer) -> Layer:
        """Return the MPI's layer with the step that adds, or refuses, what depends on an MPI."""
        if not self.names:
            return mpi
        if not self._has_debians_mpi:
            return replace(mpi, steps=(script_step("apt-refuse.sh", self._mpi), *mpi.steps))
        family = self.request.build.family
        return mpi.followed_by(script_step("apt-with-mpi.sh", self._mpi, family, *self._by_family))

    @property
    def _by_family(self) -> list[str]:
        return [name for name in self.names if ANY_FAMILY in name]

    @property
    def _has_debians_mpi(self) -> bool:
        return isinstance(self.request.build.origin, Debian) and not self.request.foreign

    @property
    def _mpi(self) -> str:
        build, foreign = self.request.build, self.request.foreign
        return f"{build.id} for {foreign.name}" if foreign else build.id


def debian_python_step(prefix: str) -> RunScript:
    """Return the step that lets Debian's numpy and mpi4py, if they came, replace ours."""
    check = (CONTAINERS / "layers/debian-python.py").read_bytes()
    return script_step("debian-python.sh", prefix, files={"debian-python.py": check})


def check_foreign_packages(request: ImageRequest, architecture: Architecture) -> None:
    """Raise UnavailableError unless the packages are tools of a script, which runs natively."""
    lacking = f"not installed for {architecture.name} ranks"
    if request.libraries.conda or request.libraries.debian:
        raise UnavailableError(f"a reproducer's libraries are {lacking}")
    if request.pip and request.has_ranks_in(Language.PYTHON):
        raise UnavailableError(f"packages from pip are {lacking}")
    if request.conda:
        raise UnavailableError(f"packages from conda-forge are {lacking}")
    for name in request.apt:
        is_for_ranks = name.startswith("python3-") or name.endswith("-dev")
        if is_for_ranks or request.language is not Language.SHELL:
            raise UnavailableError(f"Debian's {name} is {lacking}")


@dataclass(frozen=True)
class ForeignSteps:
    """This class makes the steps that install a distribution's files for one architecture."""

    architecture: Architecture
    distribution: Distribution

    def tools_layers(self) -> list[Layer]:
        """Return the layers of the cross-compilers, and of what starts and debugs their code."""
        architecture = self.architecture
        compilers = tuple(f"{name}-{architecture.triple}" for name in ("gcc", "g++", "gfortran"))
        tools = part_layer(ImagePart(f"{architecture.name}-tools", compilers))
        if architecture.emulated:
            return [part_layer(ImagePart("emulators", ("qemu-user", "gdb-multiarch"))), tools]
        starter = script_step(
            "foreign-starter.sh",
            architecture.triple,
            architecture.starter,
            files=helper_files("start-32-bit.c"),
        )
        return [tools.followed_by(starter)]

    def packages(self, names: Sequence[str]) -> RunScript:
        return script_step(
            "foreign-packages.sh",
            self.architecture.root,
            self.architecture.debian,
            self.architecture.triple,
            self.distribution.gcc,
            *FOREIGN_LIBRARIES,
            *names,
        )

    def wrappers(self, build: Build, native_prefix: str, foreign_prefix: str) -> RunScript:
        return script_step(
            "foreign-wrappers.sh",
            self.architecture.root,
            self.architecture.triple,
            self.architecture.qemu if self.architecture.emulated else "",
            native_prefix,
            foreign_prefix,
            FAMILIES[build.family].show_flag,
            files=helper_files("pmix-handshake.c"),
        )

    def python(self) -> tuple[RunScript, ...]:
        """Return the steps that install Python and numpy, and compile mpi4py."""
        mpi4py, script, tools = FOREIGN_MPI4PY, "foreign-mpi4py.sh", []
        if release_of(self.distribution.python) >= (3, 13):
            mpi4py, script = FOREIGN_MPI4PY_4, "foreign-mpi4py-4.sh"
            tools.append(script_step("apt.sh", "cython3"))
        source = Download(mpi4py["url"], mpi4py["sha256"])
        return (
            *tools,
            self.packages(FOREIGN_PYTHON),
            script_step("foreign-python.sh", self.architecture.root, self.architecture.triple),
            script_step(
                script,
                self.architecture.root,
                self.architecture.debian,
                self.distribution.python,
                mpi4py["version"],
                files={"mpi4py.tar.gz": source},
            ),
        )


_MPI, _FORTRAN, _PYTHON = "/opt/mpi", "/opt/fortran", "/opt/python"
_CONDA = "/opt/conda"  # for conda packages that need no MPI
_BESIDE_CONDA = "/opt/wheels"  # takes the place of _PYTHON when the Python is conda's


@dataclass(frozen=True)
class ImageDesign:
    """An image design lists an image's layers, and says where its MPI and compilers are."""

    layers: list[Layer]
    prefix: str
    toolchain: Toolchain
    variables: dict[str, str]


@dataclass(frozen=True)
class ImagePlanner:
    """An image planner translates an image request into layers."""

    resolver: PackageResolver
    distribution: Distribution

    def design(self, request: ImageRequest) -> ImageDesign:
        self._check_parts(request)
        if request.foreign:
            check_foreign_packages(request, request.foreign)
        build = request.build
        apt = AptSteps.of(request)
        conda = conda_environment(request, self.resolver)
        prefix, mpi_layers = self._mpi_layers(build, conda)
        layers = [self._base_layer(), *map(part_layer, request.parts)]
        layers += apt.shared_layers()
        if conda and conda.python and request.needs_python:
            apt.refuse_modules()
        shared, toolchain = self._conda_and_pip_layers(request, conda, prefix)
        layers += shared
        if fortran := self.resolver.special_fortran(request):
            layers.append(Layer(f"gfortran-{build.gfortran}", prefix_steps(fortran, _FORTRAN)))
            toolchain = replace(toolchain, fc=self.resolver.platform.compiler(_FORTRAN, "gfortran"))
        layers += mpi_layers
        layers[-1] = apt.around(layers[-1])
        if apt.names and request.needs_python and toolchain.python_packages == _PYTHON:
            layers[-1] = layers[-1].followed_by(debian_python_step(_PYTHON))

        family = FAMILIES[build.family]
        variables = family.variables(build, prefix, toolchain)
        if conda:
            variables |= search_variables(prefix if conda.mpis else _CONDA)
        by_hand = family.variables_by_hand(build) | {
            "MPI_PREFIX": prefix,
            "MPI4PY_LIBMPI": f"{_MPI}/lib:",
            "PATH": ":".join(
                ["/usr/local/bin", f"{_MPI}/bin", *toolchain.path, "/usr/sbin:/usr/bin"]
            ),
        }
        if conda and conda.python:
            by_hand["PYTHONPATH"] = toolchain.python_packages
            by_hand["MPI_MATRIX_PYTHON"] = "/usr/bin/python3"  # the runner's
        layers[-1] = replace(layers[-1], variables=variables | by_hand)
        if request.foreign:
            layers = self._with_foreign(layers, request, request.foreign, prefix)
        return ImageDesign(layers, prefix, toolchain, variables)

    def _check_parts(self, request: ImageRequest) -> None:
        for part in request.parts:
            if part.name in self.distribution.lacks:
                raise UnavailableError(
                    f"{request.build.id} runs on {self.distribution.title},"
                    f" for which we have no {part.name}"
                )

    def _conda_and_pip_layers(
        self, request: ImageRequest, conda: CondaEnvironment | None, prefix: str
    ) -> tuple[list[Layer], Toolchain]:
        """Return the layers that lie below the MPI, and a toolchain with the cell's one Python."""
        layers = []
        toolchain = Toolchain(python_packages=_PYTHON)
        if conda and not conda.mpis:
            layers.append(Layer("conda-packages", prefix_steps(conda.packages, _CONDA)))
            flags = compiler_flags(_CONDA, prefix)
            toolchain = replace(toolchain, path=(f"{_CONDA}/bin",), flags=flags)
        wheels: WheelPackages | None
        if conda and conda.python and request.needs_python:
            python = f"{prefix if conda.mpis else _CONDA}/bin/python"
            toolchain = replace(toolchain, python=python, python_packages=_BESIDE_CONDA)
            wheels = self.resolver.wheels_beside_conda(request, conda.python, conda.python_pins)
        else:
            wheels = self.resolver.added_wheels(request, self.distribution.python)
        if wheels:
            folder = toolchain.python_packages
            layers.append(Layer("pip-packages", wheel_steps(wheels, folder)))
            toolchain = replace(toolchain, path=(f"{folder}/bin", *toolchain.path))
        return layers, toolchain

    def _base_layer(self) -> Layer:
        (by_hand,) = helper_files("mpiexec-by-hand").values()
        debian = self.distribution
        rolling = script_step(
            "rolling.sh", debian.codename, debian.glibc, debian.gcc, debian.python
        )
        steps = (
            *([rolling] if debian.rolls else []),
            script_step("apt.sh", *DEBIAN_TOOLS),
            script_step("base.sh"),
            *prefix_steps(self.resolver.python_packages(self.distribution.python), _PYTHON),
            commands_step({"mpiexec": by_hand, "mpirun": by_hand}),
        )
        return Layer("base", steps, {"PYTHONPATH": _PYTHON, "LANG": "C.UTF-8"})

    def _mpi_layers(self, build: Build, conda: CondaEnvironment | None) -> tuple[str, list[Layer]]:
        """Return the prefix of the native MPI, and the layers that install it."""
        if conda and conda.mpis:
            return _MPI, [Layer(build.id, prefix_steps(conda.packages, _MPI))]
        origin = build.origin
        match origin:
            case OwnInstall():
                raise HostLacksError(f"{build.id} is installed on this machine: use --engine local")
            case Conda() | Wheels():
                packages = self.resolver.mpi(build, origin)
                return _MPI, [Layer(build.id, prefix_steps(packages, _MPI))]
            case Debian():
                apt = "apt-exact.sh" if build.rolls else "apt.sh"
                steps = [script_step(apt, *origin.packages), script_step("debian-mpi.sh")]
                if origin.before:
                    steps.insert(0, script_step(origin.before))
                return "/usr", [Layer(build.id, tuple(steps))]
            case FromSource():
                needs = []
                if origin.packages:
                    needs.append(part_layer(ImagePart("libraries", origin.packages)))
                step = self._compile_step(build, origin, _MPI, [self._base_layer(), *needs])
                return _MPI, [*needs, Layer(build.id, (step,))]

    def _with_foreign(
        self, native: list[Layer], request: ImageRequest, architecture: Architecture, prefix: str
    ) -> list[Layer]:
        """Return the layers, with the same build added for another architecture."""
        build = request.build
        origin = build.origin
        foreign = ForeignSteps(architecture, self.distribution)
        base, *middle, top = native
        below = [base, *foreign.tools_layers(), *middle]
        steps: list[Step]
        match origin:
            case Debian():
                foreign_prefix = f"{architecture.root}/usr"
                steps = [foreign.packages(origin.packages)]
            case FromSource():
                foreign_prefix = f"{architecture.root}/mpi"
                libraries = foreign.packages(origin.packages)
                needs = [*below, Layer("libraries", (libraries,))]
                compiled = self._compile_step(build, origin, foreign_prefix, needs, architecture)
                steps = [libraries, compiled]
            case _:
                raise UnavailableError(f"{build.id} cannot be installed for {architecture.name}")
        layers = [*below, top.followed_by(*steps, foreign.wrappers(build, prefix, foreign_prefix))]
        if request.has_ranks_in(Language.PYTHON) and Language.PYTHON in build.languages:
            layers.append(Layer(build.id, foreign.python()))
        return layers

    def _compile_step(
        self,
        build: Build,
        source: FromSource,
        prefix: str,
        needs: Sequence[Layer],
        architecture: Architecture | None = None,
    ) -> CompileMpi:
        if architecture:
            name = f"{build.id}-{architecture.name}"
            triple = architecture.triple
            cross_flags = [f"--host={triple}", *FAMILIES[build.family].cross_configure]
        else:
            name = build.id
            triple = f"{self.resolver.platform.machine}-linux-gnu"
            cross_flags = []
        flags = [flag.replace("{triple}", triple) for flag in configure_arguments(build, source)]
        options = ["--keep-source"] if source.debug else []
        if build.release < FAMILIES[build.family].parallel_make_since:
            options.append("--serial")
        return CompileMpi(
            name=name,
            source=source,
            source_digest=source.content,
            family=build.family,
            version=build.version,
            prefix=prefix,
            script=script_step("build-mpi.sh", *options, prefix, *flags, *cross_flags),
            needs=tuple(needs),
            tools=part_layer(ImagePart("source-tools", SOURCE_TOOLS)),
        )
