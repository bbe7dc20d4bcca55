"""Plans a stored cell for a person at a shell, or for a bundle: both have no driver."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import asdict, replace

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import FOREIGN_PROGRAMS
from matrix.core.model.result import Result
from matrix.core.protocol.job import DEBUG_RANK, Debugging, Shell
from matrix.engines.engine import Installer
from matrix.inputs.python_tests import pytest_line
from matrix.lab.command_lines import compile_line, launch_line
from matrix.lab.plan import Plan, plan_cell
from matrix.lab.tuning import launcher_form
from matrix.lab.workloads import WorkloadBuilder, commands_of, variables_of, wrappers_of
from matrix.platforms.environments import ENVIRONMENTS
from matrix.results.folder import ResultsFolder
from matrix.results.run_files import read_baseline


def plan_as_it_ran(cell: Cell, result: Result, folder: ResultsFolder, installer: Installer) -> Plan:
    """Return the plan for a runner with no driver, which must compare its runs by itself."""
    host = installer.engine.host
    # A cell's id may not name its back end for guests.
    host = replace(host, guests=result.provenance.guests or host.guests)
    plan = plan_cell(cell, host, installer.install)
    job = plan.job.copy()
    job["shell"] = _shell(plan, result)
    name = result.representative_run.baseline
    if baseline := read_baseline(name, folder.text) if name else None:
        job["baseline"] = asdict(baseline)
    return replace(plan, job=job)


def with_debuggers(plan: Plan, installer: Installer, note: Callable[[str], None]) -> Plan:
    """Return the plan with the image that has gdbserver and strace, if that can be had."""
    request = replace(plan.image_request, debuggers=True)
    try:
        installation = installer.install(request)
    except BrokenError as error:
        note(f"There will be no `debug-cell` and no strace: {error}")
        return plan
    session = replace(plan.session, image=installation.image)
    return replace(plan, image_request=request, installation=installation, session=session)


def _shell(plan: Plan, result: Result) -> Shell:
    cell, layout, prefix = plan.cell, plan.context.layout, plan.installation.prefix
    builder = WorkloadBuilder(plan.context, plan.contribution, plan.installation)
    foreign = None if layout.is_mixed else layout.foreign
    plain = pytest_line(cell.command, cell.ranks, result.diagnosis.test, cell.pip)
    lines = [plain] if plain else [compile_line(plan.job), launch_line(plan.job)]
    script = plan.job.get("script")
    shell = Shell(
        where=f"{cell.environment}: {ENVIRONMENTS[cell.environment].summary}",
        hosts=list(layout.node_names),
        lines=list(filter(None, lines)),
        commands=commands_of(builder, foreign),
        wrappers=wrappers_of(builder, foreign),
        variables=script["variables"] if script else variables_of(builder, foreign),
        preloads=[builder.preload(FOREIGN_PROGRAMS, None)] if foreign else [],
        starter=layout.foreign.starter if layout.foreign else "",
        is_emulated=bool(layout.foreign and layout.foreign.emulated),
        launcher=f"{prefix}/bin/mpiexec",
        launcher_args=list(cell.launcher_args),
        debugging=_debugging(plan, result, plain),
    )
    if not layout.is_mixed:  # one `mpicc` cannot serve two architectures
        with contextlib.suppress(UnavailableError):
            shell["form"] = launcher_form(plan.context, prefix)
    return shell


def _debugging(plan: Plan, result: Result, plain: str) -> Debugging:
    """Aim at the launch, the rank and the call that failed, as far as those are known."""
    job, diagnosis = copy.deepcopy(plan.job), result.diagnosis
    for group in job["workload"]["groups"]:
        group["start"][: len(plan.contribution.rank_prefix)] = [DEBUG_RANK]
    rank, place = 0 if diagnosis.spawn else diagnosis.rank or 0, diagnosis.place
    for each in reversed(diagnosis.places):
        if each.place and not each.spawn:
            rank, place = each.ranks[0], each.place
    return Debugging(
        command=plain or " && ".join(filter(None, [compile_line(job), launch_line(job)])),
        launch=1 if plain else diagnosis.launch or 1,
        rank=rank,
        call=place.mpi_call if place else "",
    )
