"""Translates a cell into the image, the session and the job that the runner executes."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from matrix.core.model.build import OwnInstall
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution, fold
from matrix.core.model.digest import digest
from matrix.core.model.host import GIB, Host, SessionSpec
from matrix.core.model.image import ImageRequest, Installation
from matrix.core.model.reproducer import Language
from matrix.core.protocol.cluster import ClusterSpec
from matrix.core.protocol.comparison import Baseline
from matrix.core.protocol.container import ContainerSpec
from matrix.core.protocol.job import ErrorPatterns, Job, OutputChecks, StackTools
from matrix.engines.tools import tools_digest
from matrix.inputs.layouts import layout_of
from matrix.inputs.settings import all_settings, settings_in_force
from matrix.lab.availability import check_available
from matrix.lab.build_claims import contribution_of_build, contribution_of_installation
from matrix.lab.launcher_lines import give_own_launcher
from matrix.lab.probes import library_of, probes_for
from matrix.lab.products import (
    ask_for_the_product,
    check_timings_mean_something,
    contribution_of_comparing,
)
from matrix.lab.scripts import script_of, workload_around_launches
from matrix.lab.workloads import WorkloadBuilder
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.family import ROMIO_LOCK_FAILED, UCX_NOTICE

# No process holds this capability, as none is root. It makes Docker's system-call filter let one
# rank read another's memory, which shared-memory transports do on any real node.
_EVERY_CELL = Contribution(container=ContainerSpec(capabilities=("SYS_PTRACE",)))


@dataclass(frozen=True)
class Plan:
    """A plan holds all that is needed to run one cell. Every cache key is derived from it."""

    context: CellContext
    contribution: Contribution  # the sum of all
    image_request: ImageRequest
    installation: Installation
    session: SessionSpec
    job: Job

    @property
    def cell(self) -> Cell:
        return self.context.cell

    def judged_by(self, baseline: Baseline | None) -> "Plan":
        """Return the plan for a runner with no driver, which must compare its runs by itself."""
        if baseline is None:
            return self
        return replace(self, job={**self.job, "baseline": asdict(baseline)})


def plan_cell(cell: Cell, host: Host, install: Callable[[ImageRequest], Installation]) -> Plan:
    """Raise UnavailableError, before `install` is called, for a cell that cannot run here."""
    check_available(cell, host)
    layout = layout_of(cell)
    # Many nodes seldom all need their share, and the first must have room for the compiler.
    memory = min(int(cell.memory * GIB), host.usable_memory // min(len(layout.node_names), 2))
    context = CellContext(cell, layout.on(host), host, memory)
    total = _sum_of_contributions(context)
    check_timings_mean_something(context, total)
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
        contribution_of_comparing(context),
    ]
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
        user_environment=isinstance(cell.build.origin, OwnInstall),
        remote_ranks=context.layout.remote_ranks,
    )


def _job(
    context: CellContext, total: Contribution, installation: Installation, session: SessionSpec
) -> Job:
    cell, toolchain, reproducer = context.cell, installation.toolchain, context.cell.reproducer
    builder = WorkloadBuilder(context, total, installation)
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
    ask_for_the_product(job, context)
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
    job["probes"] = probes_for(builder, surroundings)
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
