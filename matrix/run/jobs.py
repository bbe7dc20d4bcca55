"""Spells a cell as a job for the runner."""

import re
from dataclasses import asdict, dataclass

from matrix.environments import ENVIRONMENTS
from matrix.errors import UnavailableError
from matrix.model.build import OwnInstall
from matrix.model.cell import Cell
from matrix.model.digest import digest
from matrix.model.host import GIB, Host, Installation, Site
from matrix.model.reproducer import Language
from matrix.mpi import FAMILIES
from matrix.run.programs import Programs
from matrix.runner.job import Job, Probe, Signs

_USES_MODULE = re.compile(rb"^\s*use\s+mpi\b", re.IGNORECASE | re.MULTILINE)
_UNCAUGHT_MPI_EXCEPTION = (
    r"^(?P<what>mpi4py\.MPI\.Exception: .*?)(?:, error stack:)?$(?![\s\S]*^Traceback)"
)
# The rest of the host's memory is for the driver, the daemon and the user.
_MEMORY_SHARE = 0.8


@dataclass(frozen=True)
class Plan:
    cell: Cell
    installation: Installation
    site: Site
    job: Job


def check(cell: Cell, host: Host) -> None:
    """Raise UnavailableError for a cell that we know, before building anything, cannot run."""
    ENVIRONMENTS[cell.environment].check(cell, host)
    FAMILIES[cell.build.family].spell(cell.build, cell.settings)
    source = cell.reproducer.files[cell.variant.source]
    if (
        cell.build.fortran == ("mpif.h",)
        and cell.language is Language.FORTRAN
        and _USES_MODULE.search(source)
    ):
        raise UnavailableError(
            f"no compiler that we can get reads the mpi module of {cell.build.id}"
        )


def usable_memory(host: Host) -> int:
    return int(host.memory * _MEMORY_SHARE)


def plan(cell: Cell, installation: Installation, host: Host) -> Plan:
    family, environment = FAMILIES[cell.build.family], ENVIRONMENTS[cell.environment]
    memory = min(int(cell.memory * GIB), usable_memory(host) // len(environment.nodes))
    own = isinstance(cell.build.origin, OwnInstall)
    site = environment.site(cell, Site(installation.image, memory, user_environment=own))
    hosts = [environment.nodes[node] for node in environment.node_numbers(cell.ranks)]
    programs = Programs(cell, installation, family.spell(cell.build, cell.settings))
    python = cell.language is Language.PYTHON
    launcher = family.launcher(cell.build, hosts)
    # Named in full, since the image has a wrapper of that name for use by hand.
    launcher[0] = f"{installation.prefix}/bin/{launcher[0]}"
    surroundings = [installation.key, host.identity, host.kernel, asdict(site), launcher]
    job = Job(
        program=programs.reproducer(),
        watcher=programs.watcher(),
        probes=[
            Probe(key=digest(surroundings, program, claims), program=program, claims=claims)
            for program, claims in programs.probes(environment)
        ],
        binaries={},
        ranks=cell.ranks,
        nodes=environment.node_numbers(cell.ranks),
        launcher=launcher,
        stack_tool=installation.toolchain.stack_tool,
        environment=installation.variables,
        path=[f"{installation.prefix}/bin"],
        timeout=cell.timeout,
        signs=Signs(
            error=[*family.error_signs, *[_UNCAUGHT_MPI_EXCEPTION] * python],
            abort=list(family.abort_signs),
            lost_peer=family.lost_peer_sign,
            abort_is_exit=python,
        ),
        require=list(cell.reproducer.require),
        forbid=list(cell.reproducer.forbid),
    )
    return Plan(cell, installation, site, job)
