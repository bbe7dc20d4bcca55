"""Checks the cache's disk, for the engines that must unpack Linux files on the host."""

from matrix.core import paths
from matrix.core.errors import HostLacksError
from matrix.core.files import scratch_folder


def require_case_sensitive_cache() -> None:
    with scratch_folder() as folder:
        (folder / "a").touch()
        ignores_case = (folder / "A").exists()
    if ignores_case:
        raise HostLacksError(
            f"the disk of {paths.cache()} ignores case, and Linux packages have files such as"
            " mpicc and mpiCC; set MPI_MATRIX_CACHE to a folder on another disk, or use Docker"
        )
