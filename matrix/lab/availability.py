"""Finds out, before anything is built, why a cell cannot run."""

import re

from matrix.core.errors import HostLacksError, UnavailableError
from matrix.core.model.build import OwnInstall
from matrix.core.model.cell import Cell
from matrix.core.model.host import GIB, Ability, Host
from matrix.core.model.reproducer import Language
from matrix.engines import ENGINES
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.environments.environment import Environment
from matrix.platforms.families import FAMILIES
from matrix.platforms.settings.transport import TRANSPORT

_USES_MODULE = re.compile(rb"^\s*use\s+mpi\b", re.IGNORECASE | re.MULTILINE)


def obstacle(environment: Environment, host: Host) -> str:
    """Say why this host cannot give the environment, if it cannot."""
    ability = environment.needs
    if ability is None or ability in host.abilities:
        return environment.host_obstacle(host)
    needed = "containers"
    if host.isolates:
        able = [name for name, engine in ENGINES.items() if ability in engine.abilities]
        needed = f"--engine {' or '.join(able)}"
    return f"{environment.name} needs {needed}, and the engine is {host.engine}"


def check_available(cell: Cell, host: Host) -> None:
    """Raise UnavailableError if the reproducer, the build and the host do not go together."""
    reproducer, build = cell.reproducer, cell.build
    environment = ENVIRONMENTS[cell.environment]
    if reproducer.skip:
        raise UnavailableError(reproducer.skip)
    if reproducer.least_memory > min(cell.memory, host.usable_memory / GIB):
        raise HostLacksError(
            f"it needs {reproducer.least_memory:g} GiB, more than --memory or the host gives"
        )
    if reason := obstacle(environment, host):
        raise HostLacksError(reason)
    # Apptainer's cells have only loopback, unless the MPI is the user's own and has no image.
    has_only_loopback = host.isolates and Ability.CONTAINER_SPEC not in host.abilities
    transport = cell.settings.get(TRANSPORT)
    lacks_an_interface = has_only_loopback and not isinstance(build.origin, OwnInstall)
    if lacks_an_interface and transport in FAMILIES[build.family].transports_beyond_loopback:
        raise HostLacksError(
            f"{build.id} takes {transport} only on a network, and under {host.engine} there is none"
        )
    if environment.is_privileged and not cell.environment_is_named:
        raise UnavailableError(
            f"{environment.name} gives the job a privileged container, which a reproducer or a"
            f" results folder cannot ask for; if you trust {reproducer.name}, run it by name with"
            f" --env {environment.name}"
        )
    if cell.ranks < len(environment.nodes):
        raise UnavailableError(f"{environment.name} needs at least {len(environment.nodes)} ranks")
    if cell.command and environment.no_scripts_because:
        because = environment.no_scripts_because
        raise UnavailableError(f"{environment.name} runs no script, since {because}")
    if not cell.command and cell.language not in build.languages:
        raise UnavailableError(f"{build.id} has no support for {cell.language}")
    lacks_the_module = cell.language is Language.FORTRAN and build.fortran == ("mpif.h",)
    if lacks_the_module and _USES_MODULE.search(reproducer.files[cell.variant.source]):
        raise UnavailableError(f"{build.id} has no mpi module that our compilers can read")
