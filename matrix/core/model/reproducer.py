"""A user's program or script as we loaded it: its files, and how to run it."""

import re
import shlex
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import PurePath

from matrix.core.model.digest import digest
from matrix.core.model.tree import Tree
from matrix.core.protocol.diagnosis import Verdict

VARIANT = "variant"
DESCRIPTION = "repro.toml"
RUN_TESTS = "run-tests"  # our command for a suite of pytest or unittest
ANY_FAMILY = "{mpi}"  # in a package's name


@dataclass(frozen=True)
class ProjectOptions:
    """What the command line or a grid says about how to load a folder."""

    command: str = ""
    exclude: tuple[str, ...] = ()


def with_arguments(command: str, args: tuple[str, ...]) -> str:
    """Give a command its arguments: as $1 or $@ if it uses these, and otherwise at its end."""
    if not args:
        return command
    if re.search(r"\$\{?[@*1-9]", re.sub(r"""("[^"]*")|'[^']*'""", r"\1", command)):
        return f"set -- {shlex.join(args)}; {command}"
    return f"{command} {shlex.join(args)}"


class Language(StrEnum):
    """Decides which compiler wrapper or interpreter a source needs."""

    C = "c"
    CXX = "c++"
    FORTRAN = "fortran"
    PYTHON = "python"
    SHELL = "shell"  # a script or a command, which compiles and launches by itself


SUFFIXES = {
    **dict.fromkeys([".c"], Language.C),
    **dict.fromkeys([".C", ".cc", ".cpp", ".cxx", ".c++"], Language.CXX),
    **dict.fromkeys([".f", ".for", ".f90", ".f95", ".f03", ".f08"], Language.FORTRAN),
    **dict.fromkeys([".F", ".FOR", ".F90", ".F95", ".F03", ".F08"], Language.FORTRAN),
    **dict.fromkeys([".py"], Language.PYTHON),
}


def known_suffix(name: str) -> str | None:
    """Return the suffix as compilers spell it. Case counts only where it does for them."""
    suffix = PurePath(name).suffix
    return next((each for each in (suffix, suffix.lower()) if each in SUFFIXES), None)


def language_of(name: str) -> Language | None:
    return SUFFIXES.get(known_suffix(name) or "")


@dataclass(frozen=True)
class Variant:
    """One way to build and start a reproducer: a row of the grid."""

    source: str
    args: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    cflags: tuple[str, ...] = ()
    command: str = ""  # in place of the reproducer's

    @property
    def language(self) -> Language:
        return language_of(self.source) or Language.SHELL


@dataclass(frozen=True)
class Expectation:
    """The verdicts of the cells that it selects. Empty selects all."""

    verdicts: tuple[Verdict, ...] = (Verdict.PASS,)
    reason: str = ""
    mpi: tuple[str, ...] = ()
    environments: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    settings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    repros: tuple[str, ...] = ()  # names or origins
    cells: tuple[str, ...] = ()  # ids
    tests: tuple[str, ...] = ()  # if it names any, the verdicts are theirs alone


@dataclass(frozen=True)
class Libraries:
    """Packages beside the MPI. In a name, {mpi} is the build's family."""

    conda: tuple[str, ...] = ()
    debian: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reproducer:
    name: str
    origin: str  # an absolute path, or the name of a shipped reproducer
    entry: str  # the file to load it from: its repro.toml or its bare source, if it has one
    files: Tree
    variants: dict[str, Variant]  # one, named "", unless repro.toml names some
    title: str = ""
    upstream: str = ""
    ranks: tuple[int, ...] = (2,)
    environments: tuple[str, ...] = ("single",)
    settings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    timeout: float = 60.0
    memory: float = 4.0  # GiB a node
    require: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    expectations: tuple[Expectation, ...] = ()
    sources: tuple[str, ...] = ()  # compiled with each variant's own
    build: str = ""  # a shell command, in place of our compile line
    data: tuple[str, ...] = ()  # copied into the working folder
    libraries: Libraries = Libraries()
    pip: tuple[str, ...] = ()  # requirements, for Python ranks and for scripts
    conda: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    stdin: str = ""  # one of the files, which rank 0 or the command reads
    launcher_args: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()  # globs for the files that a run leaves, to store with its results
    skip_if: tuple[str, ...] = ()  # patterns of the output
    skip: str = ""  # why it is never run
    least_memory: float = 0.0  # GiB
    # A path as a compiler flag spells it -> the places among the files that it means.
    flag_paths: dict[str, tuple[str, ...]] = field(default_factory=dict)
    command: str = ""  # for a shell, in place of our compile line and our launch
    command_timeout: float | None = None
    junit: str = ""  # a glob for the JUnit files that the command writes
    ignore: tuple[str, ...] = ()  # patterns for output that is never compared
    tolerance: float | None = None
    loaded_with: ProjectOptions = field(default_factory=ProjectOptions)
    place: str = field(default="", compare=False)  # as in StoredSource, if this is a stored copy

    @cached_property
    def digest(self) -> str:
        """Return a name for the contents, links and execute bits. Times do not count.

        Stored results turn stale when this changes, so it is computed as it always was.
        """
        tree = self.files.without(self.files.extras) if self.files.extras else self.files
        if self.command:
            names = {self.entry, self.stdin, *(each.source for each in self.variants.values())}
            names = {n for n in names if n in tree} if self.entry.lower() == DESCRIPTION else set()
            return digest(tree.digest, self.entry, {n: tree.entries[n].sha256 for n in names})
        entries = {name: tree.entries[name] for name in tree}
        contents = {name: entry.sha256 for name, entry in entries.items()}
        special = {
            name: entry.attributes.link or 0o755
            for name, entry in entries.items()
            if entry.attributes.link or entry.is_executable
        }
        return digest(contents, special) if special else digest(contents)
