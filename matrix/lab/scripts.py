"""Gives a script or a command its part of a job: its compilers, its Python and its launcher."""

import itertools
from functools import lru_cache

from matrix.core.decoding import decode
from matrix.core.model.architecture import Architecture
from matrix.core.model.preload import FOREIGN_PROGRAMS, OBSERVER
from matrix.core.model.reproducer import Language
from matrix.core.model.tree import Tree
from matrix.core.protocol.job import RankGroup, Script, ShellFacts, Workload
from matrix.inputs.launches import shell_facts
from matrix.inputs.layouts import slurm_variables
from matrix.inputs.projects.scripts import runnable
from matrix.lab.inventory import tuning_of
from matrix.lab.launcher_lines import default_variables, launcher_form
from matrix.lab.workloads import WorkloadBuilder

_LEAST_SECONDS_IN_ALL = 3600
_LAUNCHES_IN_ALL = 20
_MOST_SCRIPTS_READ, _MOST_BYTES_READ = 200, 64 * 1024
_WRAPPERS = {
    Language.C: ("mpicc",),
    Language.CXX: ("mpicxx", "mpic++", "mpiCC"),
    Language.FORTRAN: ("mpif90", "mpifort", "mpif77"),
}
_COMPILERS = {"gcc": ("cc", "gcc"), "g++": ("c++", "g++"), "gfortran": ("f95", "gfortran")}


def workload_around_launches(builder: WorkloadBuilder) -> Workload:
    """Return what surrounds each rank that the script starts."""
    cell, total, foreign = builder.context.cell, builder.total, builder.context.layout.foreign
    group = RankGroup(
        count=cell.ranks,
        # A native program has `foreign.c`, and so can start one of the other architecture.
        start=[*total.rank_prefix, "env"] if foreign else list(total.rank_prefix),
        variables=total.variables | cell.variables,
        on_crash=builder.on_crash(foreign),
        preloads=[builder.preload(each, foreign) for each in total.preloads],
        starter=foreign.starter if foreign else "",
    )
    return builder.workload([group])


def script_of(builder: WorkloadBuilder) -> Script:
    context, prefix = builder.context, builder.installation.prefix
    cell, foreign = context.cell, context.layout.foreign
    preloads = [each for each in builder.total.preloads if each.source == OBSERVER]
    if foreign:
        preloads.append(FOREIGN_PROGRAMS)
    return Script(
        command=cell.command,
        shell=_shell_facts(cell.reproducer.files, cell.variant.source, cell.command),
        junit=cell.junit,
        timeout=cell.command_timeout
        or max(_LEAST_SECONDS_IN_ALL * builder.total.slowdown, _LAUNCHES_IN_ALL * builder.timeout),
        variables=slurm_variables(cell, context.layout) | _variables(builder, foreign),
        preloads=[builder.preload(each, None) for each in preloads],
        commands=_commands(builder, foreign),
        form=launcher_form(context, prefix),
        tuning=tuning_of(cell, prefix),
        defaults=default_variables(context),
        launcher=f"{prefix}/bin/mpiexec",
        launcher_args=list(cell.launcher_args),
        machine=foreign.machine if foreign else "",
    )


@lru_cache(maxsize=64)
def _shell_facts(tree: Tree, source: str, command: str) -> ShellFacts:
    names = itertools.islice((name for name in tree if name.endswith(".sh")), _MOST_SCRIPTS_READ)
    heads = {name: tree.head(name, _MOST_BYTES_READ) or b"" for name in names}
    others = {name: decode(head) for name, head in heads.items() if b"mpi" in head}
    if source:
        return shell_facts(source, decode(runnable(tree[source])), others)
    return shell_facts("bash", command, others)


def _variables(builder: WorkloadBuilder, foreign: Architecture | None) -> dict[str, str]:
    variables = builder.interpreter(foreign)[1]
    if foreign:
        variables["MPI_MATRIX_STARTER"] = f"/usr/bin/{foreign.starter}"
    else:
        # With the build's libraries on their path, the script's other tools would load them too.
        del variables["LD_LIBRARY_PATH"]
        variables["MPI4PY_LIBMPI"] = f"{builder.installation.prefix}/lib:"
    # A process with no launcher gets its settings from here.
    return variables | builder.total.variables | builder.context.cell.variables


def _commands(builder: WorkloadBuilder, foreign: Architecture | None) -> dict[str, list[str]]:
    """Every compiler gets `-g`, which changes no code, so that stacks have lines."""
    cell, toolchain = builder.context.cell, builder.installation.toolchain
    prefix, family = builder.prefix_for(foreign), builder.family
    flags = ["-g", *builder.total.cflags]
    # The wrappers of a conda build leave the run path to compilers that are conda's too.
    link_flags = [] if builder.context.host.isolates else family.link_flags(cell.build, prefix)
    commands: dict[str, list[str]] = {}
    for language, names in _WRAPPERS.items():
        wrapper = f"{prefix}/bin/{family.wrapper(language)}"
        commands |= {name: [wrapper, *flags, *link_flags, *toolchain.flags] for name in names}
    # CMake and Meson ask the wrapper for its flags, and then call the plain compiler.
    own = {"gcc": toolchain.cc, "g++": toolchain.cxx, "gfortran": toolchain.fc}
    for usual, names in _COMPILERS.items():
        compiler = f"{foreign.triple}-{usual}" if foreign else own[usual] or usual
        commands |= {name: [compiler, *flags] for name in names}
    python = [builder.interpreter(foreign)[0]]
    if foreign:
        python.insert(0, foreign.starter)
    return commands | {"python": python, "python3": python}
