"""Describes the steps that add another architecture to an image."""

from collections.abc import Sequence
from dataclasses import dataclass

from matrix.core.errors import UnavailableError
from matrix.core.model.architecture import Architecture
from matrix.core.model.build import Build, release_of
from matrix.core.model.image import ImagePart, ImageRequest
from matrix.core.model.reproducer import Language
from matrix.images.layers import Layer, RunScript, helper_files, part_layer, script_step
from matrix.images.network import Download
from matrix.images.toolchain import (
    FOREIGN_LIBRARIES,
    FOREIGN_MPI4PY,
    FOREIGN_MPI4PY_4,
    FOREIGN_PYTHON,
)
from matrix.platforms.distribution import Distribution
from matrix.platforms.families import FAMILIES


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
