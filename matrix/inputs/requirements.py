"""Checks the packages that a user asks for."""

import re

from packaging.requirements import Requirement

from matrix.core.model.reproducer import ANY_FAMILY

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
