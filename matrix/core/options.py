"""The options that select and shape cells, each declared once.

The flags, the keys of both TOML files, a cell's id, a row's name and the command that runs a cell
again all follow from `OPTIONS`. A new option needs an entry, its field in `Grid`, and one of the
same name in `Options` and `Reproducer` if they hold it. A value that names something on this
machine is looked up afterwards, by `inputs.grids.resolved`.
"""

import os
import re
import shlex
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import Any

from matrix.core.comparing.usage import DEFAULT_SLOWDOWN
from matrix.core.model.reproducer import ANY_FAMILY
from matrix.core.protocol.archive import is_inside
from matrix.core.protocol.limits import MAX_RANKS

_LONGEST = 200
# pip takes a requirement that ends so for the name of a file.
_ARCHIVES = (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".lz", ".tlz")
# apt removes a package whose name it is given with a "-" at the end.
_APT_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]")
_CONDA_SPEC = re.compile(r"\w[\w.-]*([ =<>!~][\w.*+,|=<>!~ -]*)?", re.ASCII)
# Each part is a digest of its options, if any is set. A new one goes at the end.
ID_PARTS = ("program", "launch", "command", "packages")


class Shape(Enum):
    ONE = auto()
    MANY = auto()  # the flag repeats, and the key takes one value or a list
    WORDS = auto()  # as a shell splits them
    AXES = auto()  # names with values. The command line overrides a grid name by name


class Join(Enum):
    """What a cell gets when two grids name it with different values."""

    LARGER = auto()
    UNION = auto()


@dataclass(frozen=True)
class Bounds:
    least: float
    most: float
    is_whole: bool = False
    excludes_least: bool = False


@dataclass
class Option:
    field: str
    shape: Shape
    metavar: str = ""
    help: str = ""
    _: KW_ONLY
    flag: str = ""  # by default, the field's name
    short_flag: str = ""
    key: str = ""  # in TOML. By default, the field's name
    bounds: Bounds | None = None  # if it is a number
    # Returns a value, or the name of an axis, in its usual spelling. Raises ValueError.
    check: Callable[[str], str] = str
    takes_commas: bool = False  # between the values of one flag
    takes_numbers: bool = True  # in TOML, where it wants text
    in_repro_toml: bool = True
    selects_cells: bool = True  # otherwise `--resume` and `--failed` apply it to the stored ones
    join: Join | None = None
    id_part: str = ""
    is_unordered: bool = False
    # It joined its part later. It counts only where it is set, so that older ids stay the same.
    is_late: bool = False

    def __post_init__(self) -> None:
        self.flag = self.flag or f"--{self.field.replace('_', '-')}"
        self.key = self.key or self.field

    def canonical(self, value: Any) -> Any:
        """Return the value as it identifies a cell."""
        return sorted(set(value)) if self.is_unordered else value

    def texts(self, value: Any) -> list[str]:
        """Return the argument of each use of the flag that gives a cell this value."""
        if value is None or value in ("", (), []):
            return []
        match self.shape:
            case Shape.ONE:
                return [f"{value:g}" if self.bounds else value]
            case Shape.MANY:
                return [",".join(value)] if self.takes_commas else list(value)
            case Shape.WORDS:
                return [shlex.join(value)]
            case Shape.AXES:
                return [f"{name}={text}" for name, text in value.items()]


def _pip_requirement(text: str) -> str:
    """Return the requirement in its usual spelling."""
    from packaging.requirements import Requirement  # slow to import

    refusal = ValueError(
        f"{text[:_LONGEST]!r} is not a pip requirement such as 'scipy' or 'scipy>=1.14';"
        " options, URLs and paths are not accepted"
    )
    if len(text) > _LONGEST or any(character in text for character in "/\\@"):
        raise refusal
    try:
        requirement = Requirement(text.strip())
        if requirement.marker:
            requirement.marker.evaluate()
    except (ValueError, KeyError):
        raise refusal from None
    if str(requirement).partition(";")[0].lower().endswith(_ARCHIVES):
        raise refusal
    return str(requirement)


def _conda_spec(text: str) -> str:
    """Return the specification with single spaces."""
    spec = " ".join(text.split())
    if len(spec) > _LONGEST or not _CONDA_SPEC.fullmatch(spec.replace(ANY_FAMILY, "mpi")):
        raise ValueError(
            f"{text[:_LONGEST]!r} is not a conda package such as 'cmake>=3.28' or"
            " 'h5py * mpi_{mpi}_*'; channels, brackets, URLs and paths are not accepted"
        )
    return spec


def _apt_name(text: str) -> str:
    name = text.strip()
    if len(name) > _LONGEST or not _APT_NAME.fullmatch(name.replace(ANY_FAMILY, "mpi")):
        raise ValueError(
            f"{text[:_LONGEST]!r} is not the name of one Debian package, such as 'cmake' or"
            " 'libhdf5-{mpi}-dev'; versions, patterns and paths are not accepted"
        )
    return name


def split_words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise ValueError(f"cannot split {text!r} as a shell would: {error}") from None


def variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{name!r} is not the name of an environment variable")
    return name


def _kept_glob(text: str) -> str:
    if not text or text.startswith("~") or not is_inside(text):
        raise ValueError(f"cannot keep {text!r}: a pattern names files inside the working folder")
    return text


def shell_command(text: str) -> str:
    if not text.strip():
        raise ValueError("the command is empty")
    return text.replace("\r\n", "\n").strip()


def _junit_glob(text: str) -> str:
    pattern = os.path.normpath(text.strip())
    if pattern == os.curdir or not is_inside(pattern):
        raise ValueError(f"JUnit files are named from the project's folder, so not as {text!r}")
    return pattern


def checked_pattern(text: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{text!r} is not a regular expression ({error})") from None
    return text


RANKS = Bounds(1, MAX_RANKS, is_whole=True)
REPEAT = Bounds(1, 10_000, is_whole=True)
SECONDS = Bounds(0, 7 * 24 * 3600, excludes_least=True)
GIBIBYTES = Bounds(0.125, 4096)

# In the order of `--help`.
OPTIONS = (
    Option("repro", Shape.MANY, in_repro_toml=False),  # the command's own arguments
    Option(
        "mpi",
        Shape.MANY,
        "SEL",
        "Builds: openmpi-4.1.6, 'mpich-4.*', 'openmpi>=4,<5', a family, all, or NAME=PATH.",
        in_repro_toml=False,
    ),
    Option(
        "env",
        Shape.MANY,
        "NAME",
        "Environments; see `list envs`.",
        takes_commas=True,
        takes_numbers=False,
    ),
    Option(
        "ranks",
        Shape.MANY,
        "N[,N]",
        "Rank counts.",
        short_flag="-n",
        bounds=RANKS,
        takes_commas=True,
    ),
    Option(
        "only",
        Shape.MANY,
        "TEXT",
        "Keep the cells whose id holds this text. If it is repeated, all must hold.",
        short_flag="-k",
        in_repro_toml=False,
        selects_cells=False,
    ),
    Option("settings", Shape.AXES, "KEY=V[,V]", "A portable setting.", flag="--set", key="set"),
    Option(
        "variables",
        Shape.AXES,
        "NAME=VALUE",
        "A variable for the ranks. The same name twice makes an axis.",
        flag="--var",
        key="vars",
        check=variable_name,
        id_part="program",
    ),
    Option("cflags", Shape.WORDS, "TEXT", "Compiler flags, after -g.", id_part="program"),
    Option(
        "pip",
        Shape.MANY,
        "SPEC",
        "A package from PyPI.",
        check=_pip_requirement,
        takes_numbers=False,
        id_part="program",
        is_unordered=True,
        is_late=True,
    ),
    Option(
        "conda",
        Shape.MANY,
        "SPEC",
        "A package from conda-forge.",
        check=_conda_spec,
        takes_numbers=False,
        id_part="packages",
        is_unordered=True,
    ),
    Option(
        "apt",
        Shape.MANY,
        "NAME",
        "A package from Debian.",
        check=_apt_name,
        takes_numbers=False,
        id_part="packages",
        is_unordered=True,
    ),
    Option(
        "stdin", Shape.ONE, "FILE", "Input for rank 0; - is what is piped in.", id_part="launch"
    ),
    Option("launcher_args", Shape.WORDS, "TEXT", "Flags for mpiexec.", id_part="launch"),
    Option(
        "keep",
        Shape.MANY,
        "GLOB",
        "Files of a run to store with its results.",
        check=_kept_glob,
        selects_cells=False,
        join=Join.UNION,
    ),
    Option(
        "command",
        Shape.ONE,
        "TEXT",
        "A shell command to run in the named folder.",
        check=shell_command,
        id_part="command",
    ),
    Option(
        "junit",
        Shape.ONE,
        "GLOB",
        "The JUnit files that the command writes.",
        check=_junit_glob,
        id_part="command",
    ),
    Option("exclude", Shape.MANY, "GLOB", "Files of the folder to leave behind."),
    Option("args", Shape.WORDS, id_part="program"),  # the words after `--`
    Option(
        "timeout",
        Shape.ONE,
        "SECONDS",
        "Time limit for the ranks.  [default: 60]",
        bounds=SECONDS,
        selects_cells=False,
        join=Join.LARGER,
    ),
    Option(
        "command_timeout",
        Shape.ONE,
        "SECONDS",
        "Time limit for the whole of a script or a command.  [default: an hour or more]",
        bounds=SECONDS,
        selects_cells=False,
        join=Join.LARGER,
    ),
    Option(
        "memory",
        Shape.ONE,
        "GIB",
        "Memory limit for a node.  [default: 4]",
        bounds=GIBIBYTES,
        selects_cells=False,
        join=Join.LARGER,
    ),
    Option(
        "repeat",
        Shape.ONE,
        "N",
        "Runs of each cell.",
        bounds=REPEAT,
        in_repro_toml=False,
        selects_cells=False,
    ),
    Option(
        "compare",
        Shape.ONE,
        "BUILD[/ENV]",
        "The reference build. A cell that differs from it is wrong.",
        in_repro_toml=False,
    ),
    Option(
        "compare_on",
        Shape.MANY,
        "WHAT[,WHAT]",
        "Any of output, files, time and memory.  [default: output]",
        takes_commas=True,
        takes_numbers=False,
        in_repro_toml=False,
    ),
    Option(
        "tolerance",
        Shape.ONE,
        "REL",
        "The share by which printed numbers may differ. The default allows for rounding.",
        bounds=Bounds(0, 1),
        selects_cells=False,
    ),
    Option(
        "ignore",
        Shape.MANY,
        "PATTERN",
        "Output that is never compared.",
        check=checked_pattern,
        takes_numbers=False,
        selects_cells=False,
    ),
    Option(
        "slowdown",
        Shape.ONE,
        "FACTOR",
        f"How many times as slow counts as slower.  [default: {DEFAULT_SLOWDOWN:g}]",
        bounds=Bounds(1, 1000, excludes_least=True),
        in_repro_toml=False,
        selects_cells=False,
    ),
)
