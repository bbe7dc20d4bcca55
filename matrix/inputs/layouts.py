"""Finds the ranks and nodes that a cell asks for: by `--set layout`, #SBATCH lines or host lists.

It all follows from the cell, so a stored cell gets the same layout again.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from matrix.core.errors import UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.host import Layout
from matrix.core.model.tree import Tree
from matrix.core.protocol.batch import BatchJob, Header, job_variables, read_header
from matrix.core.protocol.job import Batch
from matrix.core.protocol.launcher_hosts import place
from matrix.core.protocol.launcher_line import (
    HOST_FILES,
    LAUNCHER_NAMES,
    STEP_LAUNCHERS,
    ForeignFlagError,
    LauncherForm,
    LauncherLine,
    LineError,
    ReadFile,
    Section,
    read_line,
)
from matrix.core.protocol.limits import MAX_NODES, MAX_RANKS
from matrix.core.protocol.placement import (
    LayoutError,
    check_size,
    hosts_in_file,
    in_blocks,
    other_nodes,
    ranks_on_each,
)
from matrix.core.protocol.srun_line import read_launch_line
from matrix.core.text import plural
from matrix.inputs import limits
from matrix.inputs.files import decode, read_head
from matrix.inputs.launches import DryRun, ForeseenLaunch, Loaded, path_in
from matrix.inputs.shell import UNKNOWN
from matrix.platforms.environments import ENVIRONMENTS, environment_with
from matrix.platforms.families import FAMILIES, LAUNCHER_FLAGS
from matrix.platforms.settings import LAYOUT, ranks_by_node


def _header_of(cell: Cell) -> Header:
    return read_header(_dry_run_of(cell).header if cell.command else ())


def _batch_job_of(cell: Cell) -> BatchJob | None:
    try:
        return _header_of(cell).job()
    except LayoutError:
        if LAYOUT in cell.settings:  # which outranks the lines
            return None
        raise


def _job_variables(cell: Cell, hosts: Sequence[str]) -> dict[str, str]:
    run, header = _dry_run_of(cell), _header_of(cell)
    name = os.path.basename(cell.variant.source) or cell.reproducer.name
    variables: dict[str, str] = {}
    for scheduler in [header.scheduler] if header.scheduler else sorted(run.schedulers):
        variables |= job_variables(scheduler, header, name, hosts)
    # With no header, the script's own default, as in ${SLURM_NTASKS:-4}, is all that it asks for.
    if variables and not header.scheduler:
        text = cell.command + decode(cell.reproducer.files.get(cell.variant.source, b""))
        for defaulted in re.findall(r"\$\{(\w+):?[-=]", text):
            variables.pop(defaulted, None)
    return variables | header.exported


@dataclass(frozen=True)
class _Asked:
    ranks: int = 0  # 0 if nothing says
    nodes: int = 0


def with_asked_layout(cell: Cell, any_ranks: bool, any_environment: bool) -> Cell:
    """Give the cell the ranks and the environment that it asks for, where the user chose none."""
    with contextlib.suppress(LayoutError):  # planning makes that a skip
        if any_ranks:
            cell = replace(cell, ranks=_asked(cell, any_ranks=True).ranks or cell.ranks)
        if any_environment:
            cell = replace(cell, environment=environment_with(_asked(cell).nodes or 1))
    return cell


def layout_of(cell: Cell) -> Layout:
    """Raise LayoutError if the cell's environment cannot give what it asks for."""
    environment, batch = ENVIRONMENTS[cell.environment], _batch_job_of(cell)
    check_size(cell.ranks, min(batch.nodes, 2) if batch else 1)
    layout = environment.layout(cell)
    if layout.remote_ranks:
        if LAYOUT in cell.settings:
            raise UnavailableError(f"{environment.name} leaves the layout to the site's launcher")
        return layout
    asked = _asked(cell).nodes
    check_size(cell.ranks, asked if environment.grows else 1)
    if environment.grows:
        layout = layout.with_nodes(max(asked or min(cell.ranks, MAX_NODES), 2))
    placement, nodes = _placement(cell, len(layout.node_names)), len(layout.node_names)
    if placement and len(set(placement)) != nodes:
        raise other_nodes(ranks_on_each(placement), nodes)
    if placement or not cell.command:
        return replace(layout, placement=placement)
    # Its author's hosts were elsewhere, so a launch that names none stayed on one node.
    return replace(layout, keeps_together=not batch and _by_launches(cell).nodes > 1)


def layout_warnings(cell: Cell, layout: Layout) -> list[str]:
    if LAYOUT in cell.settings and not cell.command:
        line = _own_line(cell, cell.ranks)
        is_outranked = line.asks_for_nodes or line.mapping or line.rank_file
        return ["the layout outranks the placement in --launcher-args"] if is_outranked else []
    batch, nodes = _batch_job_of(cell), len(layout.node_names)
    if not batch or (layout.remote_ranks and batch.ranks == cell.ranks):
        return []
    if layout.placement and batch.ranks == cell.ranks and batch.allocation() == layout.placement:
        return []
    theirs = f"{plural(batch.ranks, 'rank')} on {plural(batch.nodes, 'node')}"
    ours = f"{plural(cell.ranks, 'rank')} on {plural(nodes, 'node')}"
    lines = f"the {_header_of(cell).scheduler} lines"
    return [f"{lines} ask for {theirs}; -n, --env and layout outrank them, with {ours}"]


def batch_of(cell: Cell, layout: Layout) -> Batch | None:
    """Return what a script that is written for a scheduler would have from it."""
    if not (_header_of(cell).scheduler or _dry_run_of(cell).schedulers):
        return None
    job = _batch_job_of(cell)
    size = None if LAYOUT in cell.settings else [job.ranks, job.nodes] if job else []
    hosts = layout.hosts[: cell.ranks]
    if layout.remote_ranks:
        if "SLURM_JOB_ID" in os.environ or "PBS_JOBID" in os.environ:  # it has the real ones
            return Batch(variables={}, hosts=[], size=size)
        hosts = ["localhost"] * cell.ranks
    return Batch(variables=_job_variables(cell, hosts), hosts=hosts, size=size)


def modules_loaded_by(cell: Cell) -> list[Loaded]:
    return _dry_run_of(cell).loaded if cell.command else []


def launchers_of(cell: Cell) -> list[str]:
    """Tools that find `aprun` take the machine for a Cray, so only its callers have it."""
    called = {launch.words[0] for launch in _dry_run_of(cell).launches}
    return [name for name in LAUNCHER_NAMES if name in called or name not in STEP_LAUNCHERS[1:]]


def on_one_node(cell: Cell) -> tuple[int, ...]:
    """Return a layout for a host that cannot give several nodes, if the layout alone chose them."""
    is_plain = cell.environment in (environment_with(2), environment_with(MAX_NODES))
    return (min(cell.ranks, MAX_RANKS),) if is_plain and not cell.environment_is_named else ()


def with_host_files_read(words: Sequence[str], folder: Path) -> tuple[str, ...]:
    """Put lists in place of the host files that launcher flags name, since those stay behind."""
    result, waiting = [], list(words)
    while waiting:
        word = waiting.pop(0)
        flag, joined, value = word.partition("=")
        path = folder / (value if joined else "".join(waiting[:1]))
        listed = None
        if flag.startswith("-") and flag.lstrip("-") in HOST_FILES and os.path.isfile(path):
            with contextlib.suppress(OSError):
                listed = hosts_in_file(read_head(path, limits.TOML_BYTES))
        if not listed or not listed.hosts:
            result.append(word)
            continue
        in_turn = HOST_FILES[flag.lstrip("-")] if listed.in_turn is None else listed.in_turn
        result.append({None: "--host", False: "-H", True: "-hosts"}[in_turn])
        result.append(",".join(f"{name}:{slots}" for name, slots in listed.hosts))
        waiting = waiting if joined else waiting[1:]
    return tuple(result)


def _asked(cell: Cell, any_ranks: bool = False) -> _Asked:
    if LAYOUT in cell.settings:
        counts = ranks_by_node(cell.settings[LAYOUT])
        return _Asked(sum(counts), len(counts))
    if not cell.command:
        line = _own_line(cell, count=0 if any_ranks else cell.ranks)
        with contextlib.suppress(LayoutError) if any_ranks else contextlib.nullcontext():
            nodes = len(ENVIRONMENTS[cell.environment].nodes)
            _place(line, cell, nodes, cell.reproducer.files.get)
        return _Asked(line.ranks, len(set(line.nodes[: line.ranks])) if line.asks_for_nodes else 0)
    if batch := _batch_job_of(cell):
        return _Asked(batch.ranks, min(batch.nodes, cell.ranks))
    return _by_launches(cell)


def _placement(cell: Cell, nodes: int) -> tuple[int, ...]:
    """Return each rank's node, or nothing if the environment may deal them as it likes."""
    if LAYOUT in cell.settings:
        counts = ranks_by_node(cell.settings[LAYOUT])
        if sum(counts) != cell.ranks:
            theirs = plural(sum(counts), "rank")
            raise LayoutError(f"the layout has {theirs}, and -n says {cell.ranks}", counts)
        return tuple(node for node, count in enumerate(counts) for _ in range(count))
    if not cell.command:
        line = _own_line(cell, cell.ranks)
        _place(line, cell, nodes, cell.reproducer.files.get)
        return tuple(line.nodes[: cell.ranks]) if line.asks_for_nodes or line.mapping else ()
    batch = _batch_job_of(cell)
    if batch and (batch.ranks, batch.nodes) == (cell.ranks, nodes):
        return batch.allocation()
    return ()


def _own_line(cell: Cell, count: int) -> LauncherLine:
    """Return a plain program's launcher flags. Planning tells of those that cannot be read."""
    try:
        line = read_line(cell.launcher_args, _form(cell, 1), lambda word: False, cell.variables)
    except LineError:
        line = LauncherLine([Section()])
    del line.sections[1:]
    line.sections[0].count = count or line.sections[0].count
    return line


def _by_launches(cell: Cell) -> _Asked:
    """Return the ranks and nodes of the launch with the most nodes, of those that we can give."""
    asked = [_Asked()]
    usual = in_blocks(min(cell.ranks, MAX_RANKS), len(ENVIRONMENTS[cell.environment].nodes))
    given = _job_variables(cell, [f"node{node}" for node in usual])
    for launch in _dry_run_of(cell, **given).launches:
        typed, form = list(_without_unknown_counts(launch.words)), _form(cell, 1)
        read, variables = partial(_file_at, launch, cell.reproducer.files), launch.variables
        with contextlib.suppress(LineError, LayoutError, ForeignFlagError):
            line = read_launch_line(typed, cell.launcher_args, form, _is_a_path, variables, read)
            has_count = all(section.count for section in line.sections)
            if not line.asks_for_nodes:
                continue
            _place(line, cell, 1, read)
            # A lone rank with further hosts is there to spawn others.
            nodes = len(set(line.nodes[: line.ranks if line.ranks > 1 else None]))
            if nodes > 1 or (line.ranks > 1 and not has_count):
                asked.append(_Asked(max(line.ranks, nodes), nodes))
    return max(asked, key=lambda each: (each.nodes, each.ranks))


def _is_a_path(word: str) -> bool:
    return "/" in word


def _place(line: LauncherLine, cell: Cell, nodes: int, read: ReadFile) -> None:
    """Only a line that names no hosts and no count is bound by the environment's nodes."""
    is_free = line.names_hosts or (line.each_node and line.ranks)
    place(line, _form(cell, MAX_NODES if is_free else nodes), cell.ranks, read)


def _form(cell: Cell, nodes: int) -> LauncherForm:
    """Return a form that takes every family's flags, and none of the user's hosts for ours."""
    return LauncherForm(
        start=[],
        node_names=["localhost", *(f"{UNKNOWN}node{node}" for node in range(1, nodes))],
        allocation=[],
        stands_in=False,
        spread=nodes,
        in_turn=FAMILIES[cell.build.family].takes_hosts_in_turn,
        export=[],
        export_reaches_all=False,
        parameter_flags={},
        displaced={},
        label=[""],
        own=LAUNCHER_FLAGS | FAMILIES[cell.build.family].launcher_flags,
        foreign={},
        joins_values=True,
        after_a_host=["", ""],
    )


def _without_unknown_counts(words: Sequence[str]) -> Iterator[str]:
    dropped = set()
    for at, (flag, count) in enumerate(itertools.pairwise(words)):
        if flag in ("-n", "-np", "--np") and UNKNOWN in count:
            dropped |= {at, at + 1}
    return (word for at, word in enumerate(words) if at not in dropped)


def _dry_run_of(cell: Cell, **given: str) -> DryRun:
    variables = given | cell.variables | {"MPI_MATRIX_RANKS": str(cell.ranks)}
    return _dry_run(cell.reproducer.files, cell.command, tuple(variables.items()))


@lru_cache(maxsize=1024)
def _dry_run(tree: Tree, command: str, variables: tuple[tuple[str, str], ...]) -> DryRun:
    def read(name: str) -> str:
        return decode(tree.head(name, limits.TOML_BYTES) or b"")

    run = DryRun(read, dict(variables))
    run.follow(command)
    return run


def _file_at(launch: ForeseenLaunch, tree: Tree, name: str) -> bytes | None:
    path = path_in(launch.folder, name)
    if path in launch.written:
        return launch.written[path].encode(errors="replace")
    return tree.head(path, limits.TOML_BYTES)
