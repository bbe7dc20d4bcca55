"""Turns the line that a script gave to `mpiexec` into commands for the watchers."""

import itertools
import os
import resource
import shlex
import shutil
import socket
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from matrix.core.protocol.diagnosis import Cause
from matrix.core.protocol.launcher_command import command_for, flag_tests
from matrix.core.protocol.launcher_hosts import place
from matrix.core.protocol.launcher_line import (
    Flag,
    ForeignFlagError,
    LauncherLine,
    LineError,
    Section,
    for_our_nodes,
    is_a_batch_jobs,
    remote_shell_notes,
)
from matrix.core.protocol.placement import LayoutError
from matrix.core.protocol.srun_line import read_launch_line
from matrix.core.protocol.tuning import Review, parameters_in_files, review
from matrix.runner.instruments import instrument_named
from matrix.runner.launch import records
from matrix.runner.launch.preloading import with_preloads, without_preloads
from matrix.runner.launch.records import LAUNCHER, OUTPUT_BYTES, SPAWNED
from matrix.runner.scripts import mailbox
from matrix.runner.scripts.mailbox import Announcement, Refusal, ScriptContext
from matrix.runner.tools import inventory_from, with_tools

_FILE_BYTES = 2**20
_USUAL_STACK_BYTES = 8 * 2**20
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # which the watcher reads


class RefusalError(Exception):
    def __init__(
        self, cause: Cause, message: str, layout: Sequence[int] = (), missing: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.refusal = Refusal(
            cause=cause, message=message, layout=list(layout), missing=list(missing)
        )


def launcher_variables(context: ScriptContext) -> dict[str, str]:
    variables = without_preloads(os.environ, [*context["native_preloads"], "paths.so"])
    # The caller may itself be a rank, whose number the watcher must not take for a new rank's.
    for name in (*context["rank_variables"], *_SIZE_VARIABLES):
        variables.pop(name, None)
    return for_our_nodes(variables) if context["script"]["form"]["node_names"] else variables


def read_launch(typed: list[str], context: ScriptContext) -> LauncherLine:
    try:
        line = _read(typed, context)
    except ForeignFlagError as error:
        raise RefusalError(Cause.FOREIGN_FLAG, str(error)) from error
    except LineError as error:
        raise RefusalError(
            Cause.SETUP, f"cannot read `{shlex.join(typed)[:120]}`: {error}"
        ) from error
    except LayoutError as error:
        raise RefusalError(Cause.LAYOUT, str(error), error.instead) from error
    _review_variables(line, context)
    for section in line.sections:
        if not _find_program(section):
            failure = f"the launcher was given {section.program[0]}, and there is no such program"
            raise RefusalError(Cause.COMPILE_ERROR, failure, missing=section.program[:1])
    return line


def _hosts_of(line: LauncherLine, context: ScriptContext) -> list[str]:
    """Return the host on which each rank should turn up, if the nodes are ours."""
    names = context["script"]["form"]["node_names"]
    return [names[node] for node in line.nodes[: line.ranks]] if len(names) > 1 else []


def _read(typed: list[str], context: ScriptContext) -> LauncherLine:
    script, form = context["script"], context["script"]["form"]
    line = read_launch_line(
        typed, script["launcher_args"], form, is_a_program, os.environ, read_file
    )
    if not all(section.program for section in line.sections):
        raise LineError("it names no program")
    place(line, form, context["ranks"], read_file, socket.gethostname().lower())
    hosts = _hosts_of(line, context)
    if len(hosts) > 1 and len(set(hosts)) == 1 and not line.has_own_mapping:
        line.notes.append("a launch had all its ranks on one node, as its layout asks")
    return line


def read_file(name: str) -> bytes | None:
    try:
        with open(name, "rb") as file:
            return file.read(_FILE_BYTES)
    except OSError:
        return None


def review_of_own(
    variables: Mapping[str, str], context: ScriptContext, flags: Sequence[Flag] = ()
) -> Review:
    """Check the tuning variables that the script has set. The driver has checked the cell's."""
    ours = context["given"] | context["variables"]
    own = {name: value for name, value in variables.items() if value != ours.get(name)}
    check = partial(
        review, tuning=context["script"]["tuning"], inventory=partial(_inventory, context)
    )
    found = check(own)
    found.lacking = found.lacking or check(parameters_in_files(flags, variables, read_file)).lacking
    if context["script"]["form"]["node_names"]:
        found.warnings += remote_shell_notes(own)
    return found


def _review_variables(line: LauncherLine, context: ScriptContext) -> None:
    starts = tuple(context["script"]["tuning"]["foreign"])
    for section in line.sections:
        given, of_the_ranks = line.given_to(section), _rank_variables(line, section, context)
        for name, value in of_the_ranks.items():
            if name.startswith(starts) and given.get(name, value) != value:
                line.notes.append(f"the cell's {name}={value} outranks the script's {given[name]}")
        variables = given | of_the_ranks | _set_by_env(section.program)
        found = review_of_own(variables, context, line.flags)
        if found.lacking:
            raise RefusalError(Cause.UNAVAILABLE, found.lacking)
        line.notes += found.warnings


def _set_by_env(program: list[str]) -> dict[str, str]:
    words = program[1:] if os.path.basename(program[0]) == "env" else []
    return dict(word.split("=", 1) for word in itertools.takewhile(lambda w: "=" in w, words))


def _inventory(context: ScriptContext) -> str:
    """Ask the build once for all the launches of a run."""
    cached = Path(f"{context['launches']}.inventory")
    if not cached.exists():
        variables = {**os.environ, **context["given"], "LD_PRELOAD": ""}
        text = inventory_from(context["script"]["tuning"]["inventory"], variables)
        mailbox.write_whole(cached, text)
    return cached.read_text()


def _rank_variables(line: LauncherLine, section: Section, context: ScriptContext) -> dict[str, str]:
    given = line.given_to(section)
    changed = {name: given[name] for name in context["script"]["defaults"] if name in given}
    return context["variables"] | changed


def is_a_program(word: str) -> bool:
    return bool(shutil.which(word) or shutil.which(f"./{word}"))


def _find_program(section: Section) -> bool:
    """Launchers look for a bare name on PATH, and then in the ranks' working folder."""
    name = section.program[0]
    if "/" not in name and section.path and (found := shutil.which(name, path=section.path)):
        section.program[0] = os.path.abspath(found)
        return True
    if "/" not in name and shutil.which(name, path=section.variables.get("PATH")):
        return True
    for folder in (section.folder, ""):
        path = os.path.join(os.getcwd(), folder, name)
        if shutil.which(path):
            if section.folder or "/" not in name:
                section.program[0] = os.path.normpath(path)
            return True
    return False


def write_launch(
    line: LauncherLine,
    record_folder: Path,
    context: ScriptContext,
    inherited: dict[str, str],
    announcement: Announcement,
) -> None:
    """Write the watcher's commands, and add to the announcement what the runner must know."""
    form, keep = context["script"]["form"], records.bytes_to_keep(line.ranks)
    prefix = [*_with_our_stack_limit(form["node_names"]), *context["rank_prefix"]]
    instrument = instrument_named(context["checker"])
    of_the_job = {k: v for k, v in os.environ.items() if is_a_batch_jobs(k) and form["node_names"]}
    stdin, copies = _input_of_a_step(line), itertools.count()

    def describe(name: str, section: Section, command: list[str], own: dict[str, str]) -> None:
        libraries = context["native_preloads"], context["foreign_preloads"]
        own = of_the_job | own | _rank_variables(line, section, context)
        variables = with_preloads(own, inherited | section.variables, *libraries)
        if instrument:
            variables = instrument.prepare(variables, record_folder, name)
        how, source = context["on_crash"], "-" if name == SPAWNED else stdin
        records.write_command(record_folder, name, command, variables, keep, how, source, True)

    def save(name: str, text: str) -> str:
        copy = record_folder / f"copy-{next(copies)}"
        copy.write_text(text)
        return str(copy)

    # An MPI's own launcher reads the program's arguments too, and some have got that wrong.
    programs = [[] if line.is_a_step else section.program for section in line.sections]
    ranks = (section for section in line.sections for _ in range(section.count))
    for rank, section in enumerate(ranks):
        command = [*prefix, *section.program] if line.is_a_step else prefix
        describe(str(rank), section, command, _variables_of_a_task(line, rank))
    describe(SPAWNED, line.sections[0], prefix, {})
    watch = [context["watcher"], str(record_folder), "rank", ",".join(context["rank_variables"])]
    form["start"] = [with_tools(word) for word in form["start"]]
    command = command_for(line, form, [[*watch, *program] for program in programs], save)
    source = "-" if stdin == "-" else os.devnull
    records.write_command(
        record_folder, LAUNCHER, command, {}, OUTPUT_BYTES, "nothing", source, True
    )
    shown = command_for(line, form, [_shown(line, section, context) for section in line.sections])
    announcement["command"], announcement["ranks"] = shlex.join(shown), line.ranks
    announcement["notes"], announcement["hosts"] = line.notes, _hosts_of(line, context)
    announcement["folder"] = os.path.abspath(line.sections[0].folder)
    is_kept = line.keeps_its_layout and any(flag.places for flag in line.flags)
    announcement["keeps_its_layout"] = is_kept or line.has_own_mapping
    if tests := flag_tests(line, form, inherited, os.getcwd(), save):
        announcement["flag_tests"] = tests


def _with_our_stack_limit(nodes: Sequence[str]) -> list[str]:
    """Slurm takes a script's `ulimit -s` to the other nodes, and a remote shell does not."""
    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    if len(nodes) < 2 or 0 <= limit <= _USUAL_STACK_BYTES:
        return []
    return ["prlimit", f"--stack={limit if limit > 0 else 'unlimited'}:", "--"]


def _input_of_a_step(line: LauncherLine) -> str:
    """srun gives its input to every rank. Only a file can be read by them all."""
    if 0 in line.streams:
        return os.path.abspath(line.streams[0]) if line.streams[0] else "-"
    file = os.path.realpath("/proc/self/fd/0")
    return file if line.is_a_step and os.path.isfile(file) else "-"


def _variables_of_a_task(line: LauncherLine, rank: int) -> dict[str, str]:
    if not line.is_a_step or not line.nodes:
        return {}
    nodes = line.nodes[: line.ranks]
    used = list(dict.fromkeys(nodes))
    numbers = {
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": nodes[:rank].count(nodes[rank]),
        "SLURM_NODEID": used.index(nodes[rank]),
        **dict.fromkeys(["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"], line.ranks),
        **dict.fromkeys(["SLURM_NNODES", "SLURM_STEP_NUM_NODES"], len(used)),
    }
    return {name: str(number) for name, number in numbers.items()}


def _shown(line: LauncherLine, section: Section, context: ScriptContext) -> list[str]:
    variables = [f"{k}={v}" for k, v in _rank_variables(line, section, context).items()]
    return ["env", *variables, *section.program] if variables else section.program
