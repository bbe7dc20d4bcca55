"""Builds as images: the shared base, what the environment and the language need, then the MPI.

The MPI goes on top, so that the large layers below it are shared by all builds.
"""

from dataclasses import replace

from matrix.engines.daemon import daemon_faults
from matrix.engines.docker import DockerEngine
from matrix.environments import ENVIRONMENTS
from matrix.errors import BrokenError, UnavailableError
from matrix.images.installer import Installer
from matrix.images.layers import Layer, Say, Stacker, apt_layer
from matrix.images.toolchain import DEBIAN_TOOLS, PYTHON_PACKAGES
from matrix.images.wheels import WheelPrefix
from matrix.images.workshop import PACKAGES_LABEL, Prefix, Workshop, layer_script
from matrix.model.build import Debian, OwnInstall
from matrix.model.cell import Cell
from matrix.model.host import DebianPart, Installation, Toolchain
from matrix.mpi import FAMILIES
from matrix.paths import CONTAINERS

_MPI, _FORTRAN, _PYTHON = "/opt/mpi", "/opt/fortran", "/opt/python"
_GLIBC_OF_BASE = "2.36"


class ImageInstaller(Installer):
    def __init__(self, engine: DockerEngine, base: str, say: Say) -> None:
        super().__init__(engine, _GLIBC_OF_BASE)
        self.stacker = Stacker(engine.daemon, self.platform, base, say)

    def install(self, cell: Cell) -> Installation:
        build, language = cell.build, cell.language
        if isinstance(build.origin, OwnInstall):
            raise UnavailableError(f"{build.id} is installed on this machine: use --engine local")
        layers, toolchain = [self._base_layer()], Toolchain(python_packages=_PYTHON)
        layers += map(apt_layer, ENVIRONMENTS[cell.environment].parts(cell))
        if fortran := self.special_fortran(build, language):
            layers.append(_prefix_layer(f"gfortran-{build.gfortran}", fortran, _FORTRAN))
            toolchain = replace(toolchain, fc=self.platform.compiler(_FORTRAN, "gfortran"))
        if isinstance(build.origin, Debian):
            prefix, mpi = (
                "/usr",
                apt_layer(DebianPart(build.id, build.origin.packages, "debian-mpi.sh")),
            )
        else:
            prefix, mpi = _MPI, _prefix_layer(build.id, self.mpi_files(build, build.origin), _MPI)
        family = FAMILIES[build.family]
        variables = family.variables(build, prefix, toolchain)
        by_hand = family.variables_by_hand(build) | {
            "MPI_PREFIX": prefix,
            "MPI4PY_LIBMPI": f"{_MPI}/lib:",
            "PATH": f"/usr/local/bin:{_MPI}/bin:/usr/sbin:/usr/bin",
        }
        tag = self.stacker.stack([*layers, replace(mpi, variables=variables | by_hand)])
        with daemon_faults("inspecting an image"):
            if (image := self.stacker.inspect(tag)) is None:
                raise BrokenError(f"the image {tag} was removed")
        packages = tuple(image["Config"]["Labels"][PACKAGES_LABEL].split())
        return Installation(image["Id"], prefix, toolchain, packages, tag, image["Id"], variables)

    def _base_layer(self) -> Layer:
        by_hand = (CONTAINERS / "helpers/mpiexec-by-hand").read_bytes()

        def fill(workshop: Workshop) -> None:
            workshop.install(DEBIAN_TOOLS)
            python = workshop.run("base.sh").split()[-1]
            wheels = WheelPrefix(PYTHON_PACKAGES, self.platform, self.engine.children, python)
            workshop.add_prefix(wheels, _PYTHON)
            workshop.add_files({f"usr/local/bin/{name}": by_hand for name in ("mpiexec", "mpirun")})

        scripts = [layer_script(name) for name in ("bootstrap.sh", "apt.sh", "base.sh")]
        recipe = [scripts, DEBIAN_TOOLS, PYTHON_PACKAGES, by_hand]
        return Layer("base", recipe, fill, {"PYTHONPATH": _PYTHON, "LANG": "C.UTF-8"})


def _prefix_layer(name: str, content: Prefix, prefix: str) -> Layer:
    return Layer(name, [content.identity, prefix], lambda shop: shop.add_prefix(content, prefix))
