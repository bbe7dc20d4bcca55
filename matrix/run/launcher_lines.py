"""Words the user's launcher flags for the launcher of a cell's family."""

from matrix.environments import ENVIRONMENTS
from matrix.errors import BrokenError, UnavailableError
from matrix.model.contribution import CellContext
from matrix.mpi import FAMILIES
from matrix.protocol.diagnosis import Cause, Diagnosis
from matrix.protocol.job import Workload
from matrix.protocol.launcher_line import (
    ForeignFlagError,
    LauncherForm,
    LineError,
    command_for,
    read_line,
)
from matrix.protocol.reason import reason_for


def launcher_form(context: CellContext, start: list[str]) -> LauncherForm:
    family = FAMILIES[context.cell.build.family]
    foreign: dict[str, int] = {}
    for other in FAMILIES.values():
        foreign |= other.launcher_flags
    own, label = family.flags_of_launcher(context.cell.build)
    return LauncherForm(
        start=start,
        node_names=list(context.layout.node_names),
        export=list(family.export_flag),
        label=[label],
        own=dict(own),
        foreign=foreign,
    )


def apply_launcher_args(workload: Workload, context: CellContext, prefix: str) -> None:
    """Give the workload a launcher's command of its own, with the cell's `launcher_args`."""
    cell = context.cell
    form = launcher_form(context, ENVIRONMENTS[cell.environment].launcher_start(context, prefix))
    try:
        line = read_line(cell.launcher_args, form, lambda word: False)
        section, *others = line.sections
        if others or section.program:
            raise LineError("it may hold only flags; for a wrapper or two programs, write a script")
        if section.count not in (0, cell.ranks) or line.timeout or line.placement:
            raise LineError("choose ranks with -n, nodes with --env, and time with --timeout")
    except ForeignFlagError as error:
        raise UnavailableError(reason_for(Diagnosis(Cause.FOREIGN_FLAG, str(error)))) from error
    except LineError as error:
        raise BrokenError(f"cannot use --launcher-args: {error}") from error
    section.count = cell.ranks
    workload["launcher"] = command_for(line, form, [[]])
    # The watcher sets these two for each rank, and adds to what it finds here.
    theirs = {k: v for k, v in section.variables.items() if k in ("LD_PRELOAD", "ASAN_OPTIONS")}
    for group in workload["groups"]:
        group["variables"] = theirs | group["variables"]
