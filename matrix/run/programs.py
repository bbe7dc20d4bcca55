"""The programs of a cell: the reproducer, the probes, and the watcher that wraps each rank."""

import base64
import re
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath

from matrix.catalog.text import plain_name
from matrix.environments.environment import Environment
from matrix.model.cell import Cell
from matrix.model.digest import digest
from matrix.model.host import Installation
from matrix.model.reproducer import Language, known_suffix
from matrix.mpi import FAMILIES
from matrix.mpi.family import Family, Spelling
from matrix.paths import CONTAINERS
from matrix.runner.job import BINARY, PROGRAM_FOLDER, Claim, Program

_PROBES = {Language.CXX: "probe.cpp", Language.FORTRAN: "probe.F90", Language.PYTHON: "probe.py"}
# The user's other variables stay out of a probe: one of them may be what breaks the MPI.
_CHANGES_WHAT_IS_PROVED = re.compile(r"LD_\w+|MPI4PY_\w+|OMPI_MCA_io")


@dataclass(frozen=True)
class Programs:
    cell: Cell
    installation: Installation
    spelling: Spelling

    def reproducer(self) -> Program:
        cell, source = self.cell, PurePosixPath(self.cell.variant.source)
        # MPI's wrappers are shell scripts that mangle an odd name.
        plain = source.with_name(plain_name(source.stem) + (known_suffix(source.name) or ""))
        files = dict(cell.reproducer.files)
        files[str(plain)] = files.pop(str(source))
        program = self._program(cell.language, files, str(plain), cell.cflags)
        program["start"] += cell.args
        program["variables"] |= self.spelling.variables | cell.variables
        return program

    def watcher(self) -> Program:
        compiler = self.installation.toolchain.cc or self._wrapper(Language.C)
        command = [compiler, "-O", "watch.c", "-o", BINARY]
        return self._of({"watch.c": _ours("helpers/watch.c")}, command, [], {})

    def probes(self, environment: Environment) -> list[tuple[Program, list[Claim]]]:
        """The C probe proves the environment, and a second one the cell's own language."""
        cell, prefix = self.cell, self.installation.prefix
        pattern = self._family.library_pattern(cell.build)
        size = Claim(
            says=f"the world's size is {cell.ranks}", fact="size", match=[f"^{cell.ranks}$"]
        )
        library = Claim(says=f"the library is {cell.build.id}", fact="library", match=[pattern])
        place = Claim(
            says="the library is loaded from that build's folder",
            fact="library_file",
            match=[f"^{re.escape(prefix)}/"],
        )
        main = self._probe(Language.C, "probe.c", "storage.h")
        main["start"] += sorted({*environment.probe_arguments, *self.spelling.probe_arguments})
        probes = [(main, [size, library, place, *environment.claims(cell), *self.spelling.claims])]
        if cell.language in _PROBES:
            claims = [size, library] if cell.language is Language.PYTHON else [size]
            probes.append((self._probe(cell.language, _PROBES[cell.language]), claims))
        return probes

    def _probe(self, language: Language, name: str, *headers: str) -> Program:
        flags = ("-DUSE_MODULE",) * (
            language is Language.FORTRAN and "mpi" in self.cell.build.fortran
        )
        files = {each: _ours(f"probes/{each}") for each in (name, *headers)}
        program = self._program(language, files, name, flags)
        spelled = self.spelling.variables if language is Language.C else {}
        program["variables"] |= spelled | {
            key: value
            for key, value in self.cell.variables.items()
            if key in spelled or _CHANGES_WHAT_IS_PROVED.fullmatch(key)
        }
        return program

    def _program(
        self, language: Language, files: dict[str, bytes], source: str, flags: tuple[str, ...]
    ) -> Program:
        if language is not Language.PYTHON:
            # After the source, where the linker wants its libraries.
            command = [self._wrapper(language), "-g", source, *flags, "-o", BINARY]
            command += self._family.link_flags(self.cell.build, self.installation.prefix)
            command += ["-lm"] * (language is Language.C)
            return self._of(files, command, [f"{PROGRAM_FOLDER}/{BINARY}"], {})
        toolchain = self.installation.toolchain
        variables = {
            "PYTHONPATH": toolchain.python_packages,
            "LD_LIBRARY_PATH": f"{self.installation.prefix}/lib",
            # numpy would start a thread for each core in every rank.
            "OPENBLAS_NUM_THREADS": "1",
        }
        start = [toolchain.python, "-m", "mpi4py", f"{PROGRAM_FOLDER}/{source}"]
        return self._of(
            files, [toolchain.python, "-I", "-m", "py_compile", source], start, variables
        )

    @property
    def _family(self) -> Family:
        return FAMILIES[self.cell.build.family]

    def _wrapper(self, language: Language) -> str:
        return f"{self.installation.prefix}/bin/{self._family.wrapper(language)}"

    def _of(
        self,
        files: dict[str, bytes],
        command: list[str],
        start: list[str],
        variables: dict[str, str],
    ) -> Program:
        return Program(
            key=digest(self.installation.key, files, command),
            files={name: base64.b64encode(content).decode() for name, content in files.items()},
            compile=command,
            start=start,
            variables=variables,
        )


@cache
def _ours(name: str) -> bytes:
    return (CONTAINERS / name).read_bytes()
