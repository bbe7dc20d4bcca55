"""The names by which scripts call an MPI's compilers, and whether `cc` is one of them."""

import re
from collections.abc import Iterable

from matrix.core.model.reproducer import Language


def _with_debians(*names: str) -> tuple[str, ...]:
    return tuple(name + family for name in names for family in ("", ".mpich", ".openmpi"))


# The usual names, then Intel's, then Cray's.
WRAPPER_NAMES = {
    Language.C: (*_with_debians("mpicc"), "mpiicc", "mpiicx", "mpigcc"),
    Language.CXX: (
        *_with_debians("mpicxx", "mpic++", "mpiCC"),
        "mpiicpc",
        "mpiicpx",
        "mpigxx",
        "CC",
    ),
    Language.FORTRAN: (
        *_with_debians("mpif90", "mpifort", "mpif77"),
        *("mpiifort", "mpiifx", "mpifc", "ftn"),
    ),
}
MAKEFILE = re.compile(r"(?:.*/)?(?:(?:gnu)?makefile[^/]*|make\.[^/]+|[^/]+\.mk)", re.IGNORECASE)
_COMMENT = re.compile(r"(?:^|\s)#.*")
_OF_A_CRAY = re.compile(r"\b(?:PrgEnv-|craype|cray-mpich|aprun\b|ftn\b)")
_CC = re.compile(r"(?<![\w.*/-])cc(?![\w.=-])")
_CC_AS_A_VALUE = re.compile(r"""CC=["']?cc\b""")
_FINDS_AN_MPI = re.compile(r"\bmpi(?:i?cc|icx|gcc)\b|-lmpi|pkg-?conf|\b(?:cmake|meson|cargo)\b")


def is_for_a_cray(script: str, other_files: Iterable[str]) -> bool:
    """Say whether a script counts on `cc` to bring the MPI.

    A Makefile that names Cray's commands may serve many machines, so only the script's names count.
    """
    script, others = _COMMENT.sub("", script), _COMMENT.sub("", "\n".join(other_files))
    if _OF_A_CRAY.search(script):
        return True
    if _FINDS_AN_MPI.search(script):
        return False
    if _CC_AS_A_VALUE.search(script):
        return True
    return bool(_CC.search(f"{script}\n{others}")) and not _FINDS_AN_MPI.search(others)
