"""Describes the steps that install a user's packages from Debian.

Only apt knows whether a package depends on an MPI, so the scripts decide that as they run.
"""

from dataclasses import dataclass, replace
from typing import Self

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.build import Debian
from matrix.core.model.image import ImageRequest
from matrix.core.model.reproducer import ANY_FAMILY
from matrix.core.paths import CONTAINERS
from matrix.images.layers import Layer, RunScript, script_step
from matrix.images.planning.resolver import libraries_for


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
