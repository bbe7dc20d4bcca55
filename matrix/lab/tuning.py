"""Checks the user's variables and launcher flags against a build, and words them for it."""

import re
from collections.abc import Iterable, Sequence

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.job import Job
from matrix.core.protocol.launcher_command import command_for, flag_tests
from matrix.core.protocol.launcher_line import (
    COUNTS,
    STEP_LAUNCHERS,
    ForeignFlagError,
    LauncherForm,
    LauncherLine,
    LineError,
    is_ours_to_say,
    read_line,
    remote_shell_notes,
    take_launcher_timeout,
)
from matrix.core.protocol.reason import reason_for
from matrix.core.protocol.tuning import Review, Tuning, parameters_in_files, review
from matrix.platforms.environments import ENVIRONMENTS, all_settings, settings_in_force
from matrix.platforms.families import FAMILIES, LAUNCHER_FLAGS
from matrix.platforms.settings import LAYOUT, Inventory

_TUNES_AN_MPI = re.compile(
    r"(OMPI|PRTE|PMIX|ORTE|OPAL)_MCA_\w"
    r"|(MPIR_CVAR|MPIR_PARAM|MPICH|MPIEXEC|HYDRA|ROMIO|I_MPI|MV2|MVP|LAM_MPI_SSI)_\w"
    r"|(UCX|UCC|FI|PSM2|PSM3|HCOLL)_\w"
)
# Modules and activation scripts set these to locate an install, and Slurm to start its daemons.
_DESCRIBES_THE_HOST = re.compile(
    r".*_(ROOT|HOME|DIR|PREFIX|PATH|BIN|LIB|INC|INCLUDE|VERSION|CC|CXX|FC|F77|F90)"
    r"|.*(DIR|_ONEAPI_\w+|_PMI_LIBRARY)|.*(?i:slurm|bootstrap).*|HYDRA_LAUNCHER_EXTRA_ARGS"
)


def launcher_form(context: CellContext, prefix: str) -> LauncherForm:
    cell, layout = context.cell, context.layout
    family = FAMILIES[cell.build.family]
    own, label = family.flags_of_launcher(cell.build)
    start = ENVIRONMENTS[cell.environment].launcher_start(context, prefix)
    return LauncherForm(
        start=start,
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
        own={} if start[0] in STEP_LAUNCHERS else dict(own),
        foreign=LAUNCHER_FLAGS,
        joins_values=family.joins_values(cell.build),
        after_a_host=family.after_a_host(cell.build),
    )


def default_variables(context: CellContext) -> list[str]:
    """Return the variables that we set for our own reasons, which a launcher's line may change."""
    ours = FAMILIES[context.cell.build.family].contribute(context).variables
    return [name for name in ours if name not in context.cell.variables]


def own_line(context: CellContext, form: LauncherForm) -> LauncherLine:
    """Return what a plain program's `launcher_args` and variables ask of its launcher."""
    cell = context.cell
    try:
        words, variables = cell.launcher_args, cell.variables
        line = read_line(words, form, lambda word: False, variables, lambda name: b"program")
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
    # The probe proves the layout as we word it.
    section.count, line.keeps_its_layout = cell.ranks, False
    line.drop_flags(lambda flag: flag.name in COUNTS or (form["stands_in"] and flag.rank_file))
    line.nodes = context.layout.nodes if form["node_names"] else []
    return line


def give_own_launcher(job: Job, context: CellContext, prefix: str) -> None:
    """Give the workload a launcher's command of its own, if the cell has anything to tell it."""
    cell, workload = context.cell, job["workload"]
    if seconds := take_launcher_timeout(dict(cell.variables)):
        workload["timeout"] = min(workload["timeout"], seconds)
    reads = FAMILIES[cell.build.family].launcher_reads
    told = {
        name: value
        for name, value in cell.variables.items()
        if re.fullmatch(reads, name) and (context.layout.remote_ranks or not is_ours_to_say(name))
    }
    if not cell.launcher_args and not told:
        return
    form = launcher_form(context, prefix)
    line = own_line(context, form)
    setting = ["env", *(f"{name}={value}" for name, value in told.items())] if told else []
    workload["launcher"] = [*setting, *command_for(line, form, [[]])]
    if tests := flag_tests(line, form, told):
        workload["flag_tests"] = tests
    # The watcher sets these two for each rank, and adds to what it finds here.
    given = line.given_to(line.sections[0])
    theirs = {k: v for k, v in given.items() if k in ("LD_PRELOAD", "ASAN_OPTIONS")}
    changed = {name: given[name] for name in default_variables(context) if name in given}
    for group in workload["groups"]:
        group["variables"] = theirs | group["variables"] | changed


def check_settings(cell: Cell, inventory: Inventory) -> None:
    settings = all_settings()
    for key, value in settings_in_force(cell).items():
        settings[key].check_installed(value, cell, inventory)
    ENVIRONMENTS[cell.environment].check_installed(cell, inventory)


def tuning_of(cell: Cell, prefix: str) -> Tuning:
    family = FAMILIES[cell.build.family]
    return Tuning(
        build=cell.build.id,
        inventory=family.inventory_command(prefix),
        own=list(family.parameter_prefixes),
        foreign=sorted({start for each in FAMILIES.values() for start in each.parameter_prefixes}),
    )


def check_variables(context: CellContext, prefix: str, inventory: Inventory) -> Review:
    """Review what the user has set. Raise UnavailableError for a component that the build lacks.

    A script's launcher flags are reviewed with each launch, since they are a part of its line.
    """
    cell, variables = context.cell, context.cell.variables
    notes = [] if context.layout.remote_ranks else remote_shell_notes(variables)
    tuning, in_files = tuning_of(cell, prefix), {}
    if cell.launcher_args and not cell.command:
        line = own_line(context, launcher_form(context, prefix))
        variables = line.given_to(line.sections[0]) | variables
        in_files = parameters_in_files(line.flags, variables, cell.reproducer.files.get)
        notes += line.notes
    found = review(variables, tuning, inventory)
    if lacking := found.lacking or review(in_files, tuning, inventory).lacking:
        raise UnavailableError(lacking)
    found.warnings += notes
    return found


def unpassed_variables(cells: Sequence[Cell], names: Iterable[str]) -> list[str]:
    """Return those of the names that tune an MPI, and that some cell runs without."""
    tuning = [n for n in names if _TUNES_AN_MPI.match(n) and not _DESCRIBES_THE_HOST.fullmatch(n)]
    apart = [cell for cell in cells if not cell.build.is_own_install]
    return sorted(name for name in tuning if any(name not in cell.variables for cell in apart))
