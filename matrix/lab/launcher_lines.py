"""Words the user's launcher flags and variables for the launcher of a cell's family."""

import re

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.contribution import CellContext
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.job import Job
from matrix.core.protocol.launcher_line import (
    ForeignFlagError,
    LauncherForm,
    LauncherLine,
    LineError,
    command_for,
    is_ours_to_say,
    read_line,
)
from matrix.core.protocol.reason import reason_for
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.families import FAMILIES, LAUNCHER_FLAGS
from matrix.platforms.settings.layout import LAYOUT


def launcher_form(context: CellContext, prefix: str) -> LauncherForm:
    cell, layout = context.cell, context.layout
    family = FAMILIES[cell.build.family]
    own, label = family.flags_of_launcher(cell.build)
    return LauncherForm(
        start=ENVIRONMENTS[cell.environment].launcher_start(context, prefix),
        node_names=[] if layout.remote_ranks else list(layout.node_names),
        allocation=list(layout.placement),
        stands_in=LAYOUT in cell.settings,
        spread=1 if layout.keeps_together else len(layout.node_names),
        in_turn=family.takes_hosts_in_turn,
        export=list(family.export_flag),
        export_reaches_all=family.export_reaches_all(cell.build),
        parameter_flags=family.parameter_flags,
        displaced=family.displaced_flags,
        label=[label],
        own=dict(own),
        foreign=LAUNCHER_FLAGS,
    )


def default_variables(context: CellContext) -> list[str]:
    """Return the variables that we set for our own reasons, which a launcher's line may change."""
    ours = FAMILIES[context.cell.build.family].contribute(context).variables
    return [name for name in ours if name not in context.cell.variables]


def own_line(context: CellContext, form: LauncherForm) -> LauncherLine:
    """Return what a plain program's `launcher_args` and variables ask of its launcher."""
    cell = context.cell
    try:
        line = read_line(cell.launcher_args, form, lambda word: False, cell.variables)
        section, *others = line.sections
        if others or section.program:
            raise LineError("it may hold only flags; for a wrapper or two programs, write a script")
        if line.timeout:
            raise LineError("choose the time limit with --timeout")
        if section.count not in (0, cell.ranks) and not form["stands_in"]:
            raise LineError(f"it asks for {section.count} ranks, and -n for {cell.ranks}")
    except ForeignFlagError as error:
        raise UnavailableError(reason_for(Diagnosis(Cause.FOREIGN_FLAG, str(error)))) from error
    except LineError as error:
        raise BrokenError(f"cannot use --launcher-args: {error}") from error
    section.count = cell.ranks
    if form["stands_in"]:
        line.drop_rank_file()
    line.nodes = context.layout.nodes if form["node_names"] else []
    return line


def give_own_launcher(job: Job, context: CellContext, prefix: str) -> None:
    """Give the workload a launcher's command of its own, if the cell has anything to tell it."""
    cell, workload = context.cell, job["workload"]
    seconds = cell.variables.get("MPIEXEC_TIMEOUT", "").strip()
    if seconds.isdecimal() and int(seconds):  # the launcher would end a hang before we had stacks
        workload["timeout"] = min(workload["timeout"], int(seconds))
    reads = FAMILIES[cell.build.family].launcher_reads
    told = [
        f"{name}={value}"
        for name, value in cell.variables.items()
        if re.fullmatch(reads, name) and (context.layout.remote_ranks or not is_ours_to_say(name))
    ]
    if not cell.launcher_args and not told:
        return
    form = launcher_form(context, prefix)
    line = own_line(context, form)
    workload["launcher"] = [*(["env", *told] if told else []), *command_for(line, form, [[]])]
    # The watcher sets these two for each rank, and adds to what it finds here.
    given = line.given_to(line.sections[0])
    theirs = {k: v for k, v in given.items() if k in ("LD_PRELOAD", "ASAN_OPTIONS")}
    changed = {name: given[name] for name in default_variables(context) if name in given}
    for group in workload["groups"]:
        group["variables"] = theirs | group["variables"] | changed
