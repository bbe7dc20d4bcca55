"""What a cell asks of the machinery that installs builds, and what it gets back."""

from dataclasses import asdict, dataclass, field

from matrix.core.model.build import Build
from matrix.core.model.digest import digest
from matrix.core.model.host import Architecture
from matrix.core.model.reproducer import Language, Libraries

X86_LEVEL = "_x86_64-microarch-level"  # this conda package's version is the level that others need


@dataclass(frozen=True)
class ImagePart:
    """A layer below the MPI: the distribution's packages, then a script."""

    name: str
    packages: tuple[str, ...] = ()
    script: str = ""  # a file of `containers/layers`
    # Files of `containers/helpers` that the script reads. With no script, they become commands.
    helpers: tuple[str, ...] = ()


@dataclass(frozen=True)
class ImageRequest:
    """All that must be installed for a cell. Installers see no more."""

    build: Build
    language: Language = Language.C
    libraries: Libraries = field(default_factory=Libraries)  # as the reproducer wrote them
    parts: tuple[ImagePart, ...] = ()
    foreign: Architecture | None = None  # that of the ranks, if it is not the host's own
    pip: tuple[str, ...] = ()  # requirements, for Python ranks and for scripts
    conda: tuple[str, ...] = ()  # specifications, in which {mpi} is the build's family
    apt: tuple[str, ...] = ()  # names, likewise
    project_languages: tuple[Language, ...] = ()  # those that a script's ranks may be written in
    debuggers: bool = False  # for a shell or a bundle, in a layer of their own on top

    def has_ranks_in(self, language: Language) -> bool:
        return language is self.language or language in self.project_languages

    @property
    def needs_python(self) -> bool:
        return self.language in (Language.PYTHON, Language.SHELL)

    @property
    def key(self) -> str:
        return digest(asdict(self))


@dataclass(frozen=True)
class Toolchain:
    """The programs around an MPI. An empty compiler is the wrappers' own."""

    cc: str = "gcc"
    cxx: str = "g++"
    fc: str = "gfortran"
    stack_tool: str = "/usr/bin/eu-stack"
    python: str = "python3"
    python_packages: str = ""
    path: tuple[str, ...] = ()  # the folders of the commands that the user's packages bring
    flags: tuple[str, ...] = ()  # with which the wrappers find the libraries of those packages


@dataclass(frozen=True)
class Installation:
    key: str  # changes whenever anything in it does
    prefix: str
    toolchain: Toolchain
    packages: tuple[str, ...] = ()
    image: str = ""
    image_id: str = ""
    variables: dict[str, str] = field(default_factory=dict)
