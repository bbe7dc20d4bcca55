import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from matrix.model.build import Build
from matrix.model.host import Toolchain
from matrix.model.reproducer import Language
from matrix.runner.job import TOOLS_FOLDER

NODE_SHELL = f"{TOOLS_FOLDER}/node-shell"


class Family(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    # What comes before the version in MPI_Get_library_version.
    library_name: ClassVar[str]
    # Finds the version in an install's mpi.h.
    header_version: ClassVar[str]
    # The variables that choose the wrappers' C, C++ and Fortran compilers.
    compiler_variables: ClassVar[tuple[str, str, str]]
    # See runner.job.Signs.
    error_signs: ClassVar[tuple[str, ...]]
    abort_signs: ClassVar[tuple[str, ...]]
    lost_peer_sign: ClassVar[str]

    def wrapper(self, language: Language) -> str:
        return {Language.C: "mpicc", Language.CXX: "mpicxx", Language.FORTRAN: "mpif90"}[language]

    def variables(self, build: Build, prefix: str, toolchain: Toolchain) -> dict[str, str]:
        """What the wrappers and the launcher need, in a cell or by hand."""
        compilers = (toolchain.cc, toolchain.cxx, toolchain.fc)
        chosen = zip(self.compiler_variables, compilers, strict=True)
        return {name: compiler for name, compiler in chosen if compiler}

    def variables_by_hand(self, build: Build) -> dict[str, str]:
        """What else makes a plain `mpiexec -n 4` work in the image."""
        return {}

    @abstractmethod
    def launcher(self, build: Build, hosts: Sequence[str]) -> list[str]:
        """The command before the program's. `hosts` has an entry for each rank."""

    def library_pattern(self, build: Build) -> str:
        version = re.escape(build.version.removesuffix(".0"))
        return rf"{self.library_name}{version}(\.0)?(?![.\d])"

    def version_in(self, header: str) -> str | None:
        found = re.search(self.header_version, header, re.DOTALL)
        return ".".join(found.groups()) if found else None
