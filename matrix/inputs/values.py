"""Checks the packages that a user asks for."""

import os
import re
import shlex
import warnings
from collections.abc import Iterable, Mapping, Sequence

from packaging.requirements import Requirement

from matrix.core.errors import UsageError, known_name
from matrix.core.model.cell import Cell
from matrix.core.model.reproducer import ANY_FAMILY
from matrix.core.protocol.archive import is_inside
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.settings import SETTINGS, Setting

_LONGEST = 200
# pip takes a requirement that ends so for the name of a file.
_ARCHIVES = (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".lz", ".tlz")
# apt removes a package whose name it is given with a "-" at the end.
_APT_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]")
_CONDA_SPEC = re.compile(r"\w[\w.-]*([ =<>!~][\w.*+,|=<>!~ -]*)?", re.ASCII)


def pip_requirement(text: str) -> str:
    """Return the requirement in its usual spelling. Raise ValueError for anything else."""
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


def conda_spec(text: str) -> str:
    """Return the specification with single spaces. Raise ValueError for anything else."""
    spec = " ".join(text.split())
    if len(spec) > _LONGEST or not _CONDA_SPEC.fullmatch(spec.replace(ANY_FAMILY, "mpi")):
        raise ValueError(
            f"{text[:_LONGEST]!r} is not a conda package such as 'cmake>=3.28' or"
            " 'h5py * mpi_{mpi}_*'; channels, brackets, URLs and paths are not accepted"
        )
    return spec


def apt_name(text: str) -> str:
    """Return the name of one of Debian's packages. Raise ValueError for anything else."""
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


def split_option(text: str) -> tuple[str, ...]:
    """Split an option's value as a shell would. Raise UsageError if that cannot be done."""
    try:
        return split_words(text)
    except ValueError as error:
        raise UsageError(str(error)) from None


def variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{name!r} is not the name of an environment variable")
    return name


def kept_glob(text: str) -> str:
    if not text or text.startswith("~") or not is_inside(text):
        raise ValueError(f"cannot keep {text!r}: a pattern names files inside the working folder")
    return text


def shell_command(text: str) -> str:
    if not text.strip():
        raise ValueError("the command is empty")
    return text.replace("\r\n", "\n").strip()


def junit_glob(text: str) -> str:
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


# MERGED: Checks the keys and values of `--set`, and the names of environments.
def environment_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(known_name("environment", name, ENVIRONMENTS) for name in names)


def all_settings() -> dict[str, Setting]:
    """Return the general settings, and those that belong to an environment."""
    owned = {each.key: each for owner in ENVIRONMENTS.values() for each in owner.settings}
    return SETTINGS | owned


def checked_settings(
    given: Mapping[str, Sequence[str]], split: bool = False
) -> dict[str, tuple[str, ...]]:
    """`split` is for the command line, where commas separate the values."""
    known = all_settings()
    checked: dict[str, tuple[str, ...]] = {}
    for written, values in given.items():
        setting = known[known_name("setting", written, known)]
        if split and setting.splits_at_commas:
            values = [value for text in values for value in text.split(",")]
        checked[setting.key] = (*checked.get(setting.key, ()), *map(setting.parse, values))
    return checked


def settings_in_force(cell: Cell) -> dict[str, str]:
    return ENVIRONMENTS[cell.environment].implied_settings(cell) | cell.settings


def applies(key: str, environment: str) -> bool:
    """A key that belongs to some environments is left out of the others' cells."""
    return key in SETTINGS or any(each.key == key for each in ENVIRONMENTS[environment].settings)
