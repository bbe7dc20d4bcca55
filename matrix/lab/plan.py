"""Translates a cell into the image, the session and the job that the runner executes."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from matrix.core.errors import HostLacksError, UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import ALTERATIONS, CellContext, Contribution, fold
from matrix.core.model.digest import digest
from matrix.core.model.host import GIB, Ability, Host, SessionSpec
from matrix.core.model.image import ImageRequest, Installation
from matrix.core.model.reproducer import Language
from matrix.core.protocol.cluster import ClusterSpec, ContainerSpec
from matrix.core.protocol.comparison import (
    ALTERED,
    EXPERIMENT,
    FILES,
    MEMORY,
    SAMPLE_MEMORY,
    TIME,
)
from matrix.core.protocol.job import ErrorPatterns, Job, OutputChecks, StackTools
from matrix.engines import ENGINES
from matrix.engines.engine import tools_digest
from matrix.inputs.layouts import layout_of
from matrix.lab.probes import (
    contribution_of_build,
    contribution_of_installation,
    library_of,
    probes_for,
)
from matrix.lab.tuning import give_own_launcher
from matrix.lab.workloads import WorkloadBuilder, script_of, workload_around_launches
from matrix.platforms.environments import ENVIRONMENTS, all_settings, settings_in_force
from matrix.platforms.environments.environment import Environment
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.family import FABRIC_NOTICE, ROMIO_LOCK_FAILED, UCX_NOTICE
from matrix.platforms.settings import TRANSPORT

# No process holds these capabilities, as none is root. They make Docker's system-call filter allow
# what any real node does: a rank reads another's memory, and a launcher binds a rank's.
_EVERY_CELL = Contribution(container=ContainerSpec(capabilities=("SYS_PTRACE", "SYS_NICE")))
_USES_MODULE = re.compile(rb"^\s*use\s+mpi\b", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Plan:
    """All that is needed to run one cell. Every cache key is derived from it."""

    context: CellContext
    contribution: Contribution  # the sum of all
    image_request: ImageRequest
    installation: Installation
    session: SessionSpec
    job: Job

    @property
    def cell(self) -> Cell:
        return self.context.cell


def plan_cell(cell: Cell, host: Host, install: Callable[[ImageRequest], Installation]) -> Plan:
    """Raise UnavailableError, before `install` is called, for a cell that cannot run here."""
    check_available(cell, host)
    layout = layout_of(cell)
    # Many nodes seldom all need their share, and the first must have room for the compiler.
    memory = min(int(cell.memory * GIB), host.usable_memory // min(len(layout.node_names), 2))
    context = CellContext(cell, layout.on(host), host, memory)
    total = _sum_of_contributions(context)
    if TIME in cell.options.comparing.aspects and (host.emulated or total.node_slowdown > 1):
        raise HostLacksError("time cannot be compared here, since the processor is emulated")
    request = ImageRequest(
        cell.build,
        cell.language,
        cell.reproducer.libraries,
        total.image_parts,
        context.layout.foreign,
        cell.pip,
        cell.conda,
        cell.apt,
        tuple(sorted(cell.languages - {cell.language})),
    )
    installation = install(request)
    total = fold([total, contribution_of_installation(cell.build, installation)])
    session = _session(context, total, installation)
    return Plan(
        context, total, request, installation, session, _job(context, total, installation, session)
    )


def _sum_of_contributions(context: CellContext) -> Contribution:
    cell, values = context.cell, settings_in_force(context.cell)
    contributions = [
        _EVERY_CELL,
        FAMILIES[cell.build.family].contribute(context),
        contribution_of_build(cell.build),
        ENVIRONMENTS[cell.environment].contribute(context),
    ]
    if MEMORY in cell.options.comparing.aspects:
        contributions.append(Contribution(variables={SAMPLE_MEMORY: "1"}))
    for key, setting in all_settings().items():
        if key in values:
            contributions.append(setting.contribute(values[key], context))
    return fold(contributions)


def _session(context: CellContext, total: Contribution, installation: Installation) -> SessionSpec:
    cell = context.cell
    cluster = ClusterSpec(
        setup=ENVIRONMENTS[cell.environment].setup(context),
        peers=list(total.container.peers),
        memory=context.node_memory,
        segment_prefixes=list(FAMILIES[cell.build.family].segment_prefixes),
    )
    return SessionSpec(
        installation.image,
        total.container,
        cluster,
        user_environment=cell.build.is_own_install,
        remote_ranks=context.layout.remote_ranks,
    )


def _job(
    context: CellContext, total: Contribution, installation: Installation, session: SessionSpec
) -> Job:
    cell, toolchain, reproducer = context.cell, installation.toolchain, context.cell.reproducer
    builder = WorkloadBuilder(context, fold([total, _alterations(context)]), installation)
    py_spy = f"{toolchain.python_packages}/bin/py-spy"
    job = Job(
        tree=reproducer.files.digest,
        workload=workload_around_launches(builder) if cell.command else builder.reproducer(),
        probes=[],
        watcher=builder.watcher(),
        binaries={},
        launcher=ENVIRONMENTS[cell.environment].launcher(context, installation.prefix),
        environment=installation.variables,
        path=[f"{installation.prefix}/bin", *toolchain.path],
        stack_tools=StackTools(
            native=toolchain.stack_tool,
            python=py_spy if _may_be_python(cell) else None,
        ),
        library=library_of(builder),
        patterns=_error_patterns(cell),
        checks=OutputChecks(
            require=list(reproducer.require),
            forbid=list(reproducer.forbid),
            skip_if=list(reproducer.skip_if),
        ),
    )
    # Every family's notices go from every output. A program's line may look like one of them.
    notices = [each for family in FAMILIES.values() for each in family.certain_notices()]
    job["ignore"] = list(dict.fromkeys([UCX_NOTICE, FABRIC_NOTICE, *notices, *cell.ignore]))
    if FILES in cell.options.comparing.aspects:
        job["reads_files"] = True
    if cell.keep:
        job["keep"] = list(cell.keep)
    if absent := sorted({each.read_as for each in reproducer.files.left_behind} - {""}):
        job["absent"] = absent
    if total.checker:
        job["checker"] = total.checker
    # A proof holds for as long as all that surrounds the probe stays the same.
    surroundings = digest(
        [installation.key, context.host.identity, context.host.kernel, asdict(session)],
        [job["watcher"]["key"], job["launcher"], job["environment"], job["path"]],
        tools_digest(),
    )
    job["probes"] = probes_for(replace(builder, total=total), surroundings)
    if cell.command:
        job["script"] = script_of(builder)
    else:
        give_own_launcher(job, context, installation.prefix)
    return job


def _may_be_python(cell: Cell) -> bool:
    return cell.language in (Language.PYTHON, Language.SHELL)


def _error_patterns(cell: Cell) -> ErrorPatterns:
    family = FAMILIES[cell.build.family]
    return ErrorPatterns(
        error=[*family.error_patterns, ROMIO_LOCK_FAILED],
        abort=list(family.abort_patterns),
        lost_peer=family.lost_peer_pattern,
        lost_message=list(family.lost_message_patterns),
        too_few_cores=list(family.too_few_cores_patterns),
        tolerates_deaths=family.fault_tolerance_pattern,
        notices=[UCX_NOTICE, *family.notice_patterns],
        python=_may_be_python(cell),
    )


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
    lacks_an_interface = has_only_loopback and not build.is_own_install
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
        kind = "script, and so no pytest file" if cell.is_pytest else "script"
        raise UnavailableError(f"{environment.name} runs no {kind}, since {because}")
    language = Language.PYTHON if cell.is_pytest else cell.language
    if language is not Language.SHELL and language not in build.languages:
        raise UnavailableError(f"{build.id} has no support for {language}")
    lacks_the_module = cell.language is Language.FORTRAN and build.fortran == ("mpif.h",)
    if lacks_the_module and _USES_MODULE.search(reproducer.files[cell.variant.source]):
        raise UnavailableError(f"{build.id} has no mpi module that our compilers can read")


def _alterations(context: CellContext) -> Contribution:
    """The probes do not get these, so an experiment needs no new proof."""
    experiment, foreign = context.cell.experiment, context.layout.foreign
    if experiment not in ALTERED:
        return Contribution()
    # qemu always loads a program at one address, and only the linker can move that.
    cflags = ("-Wl,-Ttext-segment=0x20000000",) if foreign and foreign.emulated else ()
    return Contribution(variables={EXPERIMENT: experiment}, cflags=cflags, preloads=(ALTERATIONS,))
