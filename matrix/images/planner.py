"""Plans a cell's image: the shared base, then what its environment needs, then the MPI.

The MPI goes on top, so that the large layers below it are shared by all builds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from matrix.core.errors import BrokenError, HostLacksError, UnavailableError
from matrix.core.model.build import Build, Conda, Debian, FromSource, OwnInstall, Wheels, release_of
from matrix.core.model.host import Architecture
from matrix.core.model.image import ImagePart, ImageRequest, Toolchain
from matrix.core.model.reproducer import ANY_FAMILY, Language
from matrix.core.paths import CONTAINERS
from matrix.images.conda import CondaPackages
from matrix.images.layers import (
    CompileMpi,
    Layer,
    RunScript,
    commands_step,
    helper_files,
    part_layer,
    prefix_steps,
    script_step,
    wheel_steps,
)
from matrix.images.network import Download
from matrix.images.resolver import (
    PackageResolver,
    libraries_for,
    search_variables,
    with_conda_folder,
)
from matrix.images.toolchain import DEBIAN_TOOLS, DEBUGGERS, FOREIGN, SOURCE_TOOLS
from matrix.images.wheels import WheelPackages
from matrix.platforms.distribution import Distribution
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.source import RECIPES, configure_arguments

_MPI, _FORTRAN, _PYTHON = "/opt/mpi", "/opt/fortran", "/opt/python"
_CONDA = "/opt/conda"  # for conda packages that need no MPI
_BESIDE_CONDA = "/opt/wheels"  # takes the place of _PYTHON when the Python is conda's
_PYTHON_HEADERS = ImagePart("python-headers", ("libpython3-dev", "pkg-config"))


@dataclass(frozen=True)
class ImageDesign:
    layers: list[Layer]
    prefix: str
    toolchain: Toolchain
    variables: dict[str, str]


@dataclass(frozen=True)
class ImagePlanner:
    resolver: PackageResolver
    distribution: Distribution

    def design(self, request: ImageRequest) -> ImageDesign:
        build, debian = request.build, self.distribution
        for name in (part.name for part in request.parts):
            if name in debian.lacks:
                raise UnavailableError(
                    f"{build.id} runs on {debian.title}, for which we have no {name}"
                )
        if request.foreign:
            _check_foreign_packages(request, request.foreign)
        apt = sorted({*request.apt, *libraries_for(request).debian})
        below_mpi, before_mpi, after_mpi = _apt_steps(apt, request)
        conda = self.resolver.conda_environment(request)
        prefix, mpi_layers = self._mpi_layers(build, conda)
        parts = [*request.parts, _PYTHON_HEADERS] if _builds_extensions(request) else request.parts
        layers = [self._base_layer(), *map(part_layer, parts), *below_mpi]
        if conda and conda.python and request.needs_python:
            _refuse_debian_modules(apt)
        shared, toolchain = self._conda_and_pip_layers(request, conda, prefix)
        layers += shared
        if fortran := self.resolver.special_fortran(request):
            layers.append(Layer(f"gfortran-{build.gfortran}", prefix_steps(fortran, _FORTRAN)))
            toolchain = replace(toolchain, fc=self.resolver.platform.compiler(_FORTRAN, "gfortran"))
        layers += mpi_layers
        layers[-1] = replace(layers[-1], steps=(*before_mpi, *layers[-1].steps, *after_mpi))
        if apt and request.needs_python and toolchain.python_packages == _PYTHON:
            layers[-1] = layers[-1].followed_by(_debian_python_step(_PYTHON))
        if conda and conda.mpis and toolchain.python_packages == _BESIDE_CONDA:
            layers[-1] = layers[-1].followed_by(_conda_bytecode_step(conda, _MPI))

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
        if request.debuggers:
            layers.append(part_layer(ImagePart("debuggers", DEBUGGERS)))
        return ImageDesign(layers, prefix, toolchain, variables)

    def _conda_and_pip_layers(
        self, request: ImageRequest, conda: CondaPackages | None, prefix: str
    ) -> tuple[list[Layer], Toolchain]:
        """Return the layers that lie below the MPI, and a toolchain with the cell's one Python."""
        layers = []
        toolchain = Toolchain(python_packages=_PYTHON)
        if conda and not conda.mpis:
            layers.append(Layer("conda-packages", prefix_steps(conda, _CONDA)))
            toolchain = with_conda_folder(toolchain, _CONDA, prefix)
        wheels: WheelPackages | None
        is_script = request.language is Language.SHELL
        if conda and conda.python and request.needs_python:
            python = f"{prefix if conda.mpis else _CONDA}/bin/python"
            toolchain = replace(toolchain, python=python, python_packages=_BESIDE_CONDA)
            wheels = self.resolver.wheels_beside_conda(request, conda)
        elif request.foreign and request.pip and _has_python_ranks(request) and is_script:
            # A script's one Python is the foreign one, whose layers bring the wheels.
            return layers, replace(toolchain, path=(f"{request.foreign.root}/python/bin",))
        else:
            wheels = self.resolver.added_wheels(request, self.distribution.python)
        if wheels:
            folder = toolchain.python_packages
            layer = Layer("pip-packages", wheel_steps(wheels, folder))
            if folder == _PYTHON:
                layer = layer.followed_by(_bytecode_step(folder))
            elif conda and not conda.mpis:
                layer = layer.followed_by(_conda_bytecode_step(conda, _CONDA))
            layers.append(layer)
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
            _bytecode_step(_PYTHON),
            commands_step({"mpiexec": by_hand, "mpirun": by_hand}),
        )
        return Layer("base", steps, {"PYTHONPATH": _PYTHON, "LANG": "C.UTF-8"})

    def _mpi_layers(self, build: Build, conda: CondaPackages | None) -> tuple[str, list[Layer]]:
        """Return the prefix of the native MPI, and the layers that install it."""
        if conda and conda.mpis:
            return _MPI, [Layer(build.id, prefix_steps(conda, _MPI))]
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
        self, native: list[Layer], request: ImageRequest, foreign: Architecture, prefix: str
    ) -> list[Layer]:
        build, origin = request.build, request.build.origin
        if not isinstance(origin, Debian | FromSource):
            raise UnavailableError(f"{build.id} cannot be installed for {foreign.name}")
        base, *middle, top = native
        below = [base, *_cross_tools_layers(foreign), *middle]
        packages = self._foreign_packages(foreign, origin.packages)
        top, foreign_prefix = top.followed_by(packages), f"{foreign.root}/usr"
        if isinstance(origin, FromSource):
            foreign_prefix = f"{foreign.root}/mpi"
            needs = [*below, Layer("libraries", (packages,))]
            top = top.followed_by(self._compile_step(build, origin, foreign_prefix, needs, foreign))
        target = (foreign.root, foreign.triple, foreign.qemu if foreign.emulated else "")
        arguments = (*target, prefix, foreign_prefix, FAMILIES[build.family].show_flag)
        files = helper_files("pmix-handshake.c")
        top = top.followed_by(script_step("foreign-wrappers.sh", *arguments, files=files))
        if _has_python_ranks(request):
            return [*below, top, *self._foreign_python(request, foreign)]
        return [*below, top]

    def _foreign_packages(self, foreign: Architecture, names: Sequence[str]) -> RunScript:
        target = (foreign.root, foreign.debian, foreign.triple, self.distribution.gcc)
        return script_step("foreign-packages.sh", *target, *FOREIGN["libraries"], *names)

    def _foreign_python(self, request: ImageRequest, foreign: Architecture) -> list[Layer]:
        """Return the layers with Python, numpy and a compiled mpi4py, and with pip's packages."""
        python = self.distribution.python
        mpi4py, script, tools = FOREIGN["mpi4py"], "foreign-mpi4py.sh", []
        if release_of(python) >= (3, 13):
            mpi4py, script = FOREIGN["mpi4py_4"], "foreign-mpi4py-4.sh"
            tools.append(script_step("apt.sh", "cython3"))
        files = {"mpi4py.tar.gz": Download(mpi4py["url"], mpi4py["sha256"])}
        steps = (
            *tools,
            self._foreign_packages(foreign, FOREIGN["python"]),
            script_step("foreign-python.sh", foreign.root, foreign.triple),
            script_step(
                script, foreign.root, foreign.debian, python, mpi4py["version"], files=files
            ),
        )
        layers = [Layer(request.build.id, steps)]
        installed = {"numpy": self.distribution.numpy, "mpi4py": mpi4py["version"]}
        if wheels := self.resolver.foreign_wheels(request, python, installed):
            folder = f"{foreign.root}/python"
            added = (*wheel_steps(wheels, folder), _bytecode_step(folder))
            layers.append(Layer(request.build.id, added))
        return layers

    def _compile_step(
        self,
        build: Build,
        source: FromSource,
        prefix: str,
        needs: Sequence[Layer],
        foreign: Architecture | None = None,
    ) -> CompileMpi:
        recipe = RECIPES[build.family]
        triple = foreign.triple if foreign else f"{self.resolver.platform.machine}-linux-gnu"
        cross_flags = [f"--host={triple}", *recipe.cross_configure] if foreign else []
        flags = [flag.replace("{triple}", triple) for flag in configure_arguments(build, source)]
        options = ["--keep-source"] if source.debug else []
        if build.release < recipe.parallel_make_since:
            options.append("--serial")
        return CompileMpi(
            name=f"{build.id}-{foreign.name}" if foreign else build.id,
            source=source,
            source_digest=source.content,
            family=build.family,
            version=build.version,
            prefix=prefix,
            script=script_step("build-mpi.sh", *options, prefix, *flags, *cross_flags),
            needs=tuple(needs),
            tools=part_layer(ImagePart("source-tools", SOURCE_TOOLS)),
        )


def _apt_steps(
    names: list[str], request: ImageRequest
) -> tuple[list[Layer], list[RunScript], list[RunScript]]:
    """Return the layers below the MPI for Debian's packages, and the steps before and after it.

    Packages that depend on an MPI are added after Debian's own, and refused before any other.
    Only apt knows which those are, so the scripts decide that as they run.
    """
    if not names:
        return [], [], []
    build, foreign = request.build, request.foreign
    mpi = f"{build.id} for {foreign.name}" if foreign else build.id
    by_family = [name for name in names if ANY_FAMILY in name]
    shared = [name for name in names if name not in by_family]
    below = [Layer("apt-packages", (script_step("apt-shared.sh", *shared),))] if shared else []
    if isinstance(build.origin, Debian) and not foreign:
        return below, [], [script_step("apt-with-mpi.sh", mpi, build.family, *by_family)]
    if by_family:
        raise UnavailableError(f"Debian's {by_family[0]} depends on Debian's MPI, not on {mpi}")
    return below, [script_step("apt-refuse.sh", mpi)], []


def _bytecode_step(folder: str) -> RunScript:
    """Bytecode depends on Python's release and not on the processor, so the native one makes it."""
    return script_step("bytecode.sh", "python3", folder)


def _conda_bytecode_step(conda: CondaPackages, prefix: str) -> RunScript:
    folders = _BESIDE_CONDA, f"{prefix}/lib/python{conda.python}"
    return script_step("bytecode.sh", f"{prefix}/bin/python", *folders)


def _builds_extensions(request: ImageRequest) -> bool:
    """Return whether a script has pip, and sources of which that may make a Python module."""
    is_compiled = any(map(request.has_ranks_in, (Language.C, Language.CXX, Language.FORTRAN)))
    generates = any(each.lower().startswith(("cython", "cffi", "pythran")) for each in request.pip)
    return "pip" in request.pip and (is_compiled or generates)


def _has_python_ranks(request: ImageRequest) -> bool:
    return request.has_ranks_in(Language.PYTHON) and Language.PYTHON in request.build.languages


def _refuse_debian_modules(names: list[str]) -> None:
    for name in names:
        if name.startswith("python3-"):
            raise BrokenError(
                f"conda brings this cell's Python, which cannot import Debian's {name};"
                " take that package from conda or pip"
            )


def _debian_python_step(prefix: str) -> RunScript:
    """Return the step that lets Debian's numpy and mpi4py, if they came, replace ours."""
    check = (CONTAINERS / "layers/debian-python.py").read_bytes()
    return script_step("debian-python.sh", prefix, files={"debian-python.py": check})


def _check_foreign_packages(request: ImageRequest, architecture: Architecture) -> None:
    """Raise UnavailableError unless the packages are pip's, or a script's native tools."""
    lacking = f"not installed for {architecture.name} ranks"
    if request.libraries.conda or request.libraries.debian:
        raise UnavailableError(f"a reproducer's libraries are {lacking}")
    if request.conda:
        raise UnavailableError(f"packages from conda-forge are {lacking}")
    for name in request.apt:
        is_for_ranks = name.startswith("python3-") or name.endswith("-dev")
        if is_for_ranks or request.language is not Language.SHELL:
            raise UnavailableError(f"Debian's {name} is {lacking}")


def _cross_tools_layers(foreign: Architecture) -> list[Layer]:
    """Return the layers of the cross-compilers, and of what starts and debugs their code."""
    compilers = tuple(f"{name}-{foreign.triple}" for name in ("gcc", "g++", "gfortran"))
    tools = part_layer(ImagePart(f"{foreign.name}-tools", compilers))
    if foreign.emulated:
        return [part_layer(ImagePart("emulators", ("qemu-user", "gdb-multiarch"))), tools]
    files = helper_files("start-32-bit.c")
    starter = script_step("foreign-starter.sh", foreign.triple, foreign.starter, files=files)
    return [tools.followed_by(starter)]
