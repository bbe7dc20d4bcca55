"""Where a command runs. Knows no MPI."""

from collections.abc import Callable

from matrix.engines.apptainer import ApptainerEngine
from matrix.engines.docker import DockerEngine, NoDaemonError
from matrix.engines.engine import Engine
from matrix.engines.local import LocalEngine

ENGINES: dict[str, Callable[[], Engine]] = {
    "docker": DockerEngine,
    "local": LocalEngine,
    "apptainer": ApptainerEngine,
}


def connect(name: str | None) -> Engine:
    """The named engine; else Docker where a daemon answers, and the local one where none does."""
    if name:
        return ENGINES[name]()
    try:
        return DockerEngine()
    except NoDaemonError:
        return LocalEngine()
