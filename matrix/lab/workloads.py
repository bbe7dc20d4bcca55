"""Turns a program or a script into a workload: how each rank is compiled and started."""

import base64
import itertools
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache

from matrix.core.model.contribution import (
    ALTERATIONS,
    FOREIGN_PROGRAMS,
    OBSERVER,
    PATHS,
    CellContext,
    Contribution,
    Preload,
)
from matrix.core.model.digest import digest
from matrix.core.model.host import Architecture
from matrix.core.model.image import Installation
from matrix.core.model.reproducer import Language, known_suffix
from matrix.core.model.tree import Tree
from matrix.core.paths import CONTAINERS
from matrix.core.protocol.archive import File, pack
from matrix.core.protocol.job import (
    BINARY,
    PROGRAM_FOLDER,
    OnCrash,
    Program,
    RankGroup,
    Script,
    ShellFacts,
    Workload,
    Wrappers,
)
from matrix.inputs.compilers import MAKEFILE, WRAPPER_NAMES, is_for_a_cray
from matrix.inputs.files import compiled_name, decode
from matrix.inputs.gathering.compiler import Role, in_compile_order, values_of, with_paths
from matrix.inputs.launches import shell_facts
from matrix.inputs.layouts import batch_of, launchers_of
from matrix.lab.tuning import default_variables, launcher_form, tuning_of
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.family import Family

# Emulation slows MPI_Init far more than other code, since each library is loaded and translated.
_MPI_START_SECONDS = 10
_OF_A_SCRIPT = (OBSERVER, ALTERATIONS.source)  # the preloads that its own commands get too
_LEAST_SECONDS_IN_ALL = 3600
_LAUNCHES_IN_ALL = 20
_MOST_SCRIPTS_READ, _MOST_BYTES_READ = 200, 64 * 1024
_PKG_CONFIG_NAMES = {"mpicc": ["mpi", "mpi-c"], "mpicxx": ["mpi-cxx"], "mpif90": ["mpi-fort"]}
_COMPILERS = {"gcc": ("cc", "gcc"), "g++": ("c++", "g++"), "gfortran": ("f95", "gfortran")}


@dataclass(frozen=True)
class Sources:
    """The files of a reproducer or a probe, with how to build and start them."""

    language: Language
    files: dict[str, File]
    main: str
    cflags: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    further: tuple[str, ...] = ()  # compiled with the main file
    build: str = ""  # a shell command, in place of our compile line
    tree: Tree = field(default_factory=Tree)  # the reproducer's, over which `files` are laid


@dataclass(frozen=True)
class WorkloadBuilder:
    context: CellContext
    total: Contribution
    installation: Installation

    @property
    def family(self) -> Family:
        return FAMILIES[self.context.cell.build.family]

    @property
    def timeout(self) -> float:
        cell = self.context.cell
        timeout = cell.options.timeout or cell.timeout * self.total.slowdown
        if self.total.node_slowdown > 1:
            timeout += _MPI_START_SECONDS
        return timeout * self.total.node_slowdown

    def reproducer(self) -> Workload:
        cell = self.context.cell
        tree, main = cell.reproducer.files, cell.variant.source
        if cell.reproducer.build:
            names = {name for name in tree if tree.entries[name].is_file} - {*cell.reproducer.data}
            files = {n: _runnable(tree.file(n)) for n in sorted(names) if tree.head(n, 2) == b"#!"}
        else:
            main = compiled_name(main)
            files = {} if main == cell.variant.source else {main: tree.file(cell.variant.source)}
        sources = Sources(
            cell.language,
            files,
            main,
            cflags=self.total.cflags + with_paths(cell.cflags, cell.reproducer.flag_paths),
            args=cell.args,
            variables=self.total.variables | cell.variables,
            further=cell.reproducer.sources,
            build=cell.reproducer.build,
            tree=tree,
        )
        return self.workload(self.groups(sources))

    def workload(self, groups: list[RankGroup]) -> Workload:
        cell, data = self.context.cell, list(self.context.cell.reproducer.data)
        workload = Workload(groups=groups, data=data, timeout=self.timeout, cue=self.total.cue)
        if cell.stdin:
            content = cell.input.content if cell.input else cell.reproducer.files[cell.stdin]
            workload["stdin"], workload["input"] = cell.stdin, base64.b64encode(content).decode()
        return workload

    def watcher(self) -> Program:
        names = ("watch.c", "tracer.h", "memory.h", "output.h")
        files = {name: our_file(f"helpers/{name}") for name in names}
        return self.program(
            files, "watch.c", [self._plain_compiler(None), "-O", "watch.c", "-o", BINARY]
        )

    def groups(self, sources: Sources) -> list[RankGroup]:
        runs = itertools.groupby(self.context.layout.architectures)
        return [self._group(sources, architecture, len(list(run))) for architecture, run in runs]

    def prefix_for(self, architecture: Architecture | None) -> str:
        return architecture.root if architecture else self.installation.prefix

    def _group(self, sources: Sources, architecture: Architecture | None, count: int) -> RankGroup:
        start = [f"{PROGRAM_FOLDER}/{BINARY}"]
        variables: dict[str, str] = {}
        if sources.language is Language.PYTHON:
            check = [self.installation.toolchain.python, "-I", "-m", "py_compile", sources.main]
            program = self.program(sources.files, sources.main, check, sources.tree)
            python, variables = self.interpreter(architecture)
            start = [python, "-m", "mpi4py", f"{PROGRAM_FOLDER}/{sources.main}"]
        elif sources.build:
            command = self._build_command(sources, architecture)
            # It may leave more than the one file that we would keep.
            program = self.program(sources.files, sources.main, command, sources.tree, False)
        else:
            command = self._compile_command(sources, architecture)
            program = self.program(sources.files, sources.main, command, sources.tree)
        if architecture:
            start.insert(0, architecture.starter)
        variables |= self.family.variables_for(architecture, self.context.layout)
        return RankGroup(
            count=count,
            program=program,
            start=[*self.total.rank_prefix, *start, *sources.args],
            variables=variables | sources.variables,
            on_crash=self.on_crash(architecture),
            preloads=[self.preload(each, architecture) for each in self.total.preloads],
            starter=architecture.starter if architecture else "",
        )

    def on_crash(self, architecture: Architecture | None) -> OnCrash:
        if self.total.hides_stacks:
            return "nothing"
        return "core" if architecture and architecture.emulated else "trace"

    def _plain_compiler(self, architecture: Architecture | None) -> str:
        if architecture:
            return f"{architecture.triple}-gcc"
        return self.installation.toolchain.cc or f"{self.installation.prefix}/bin/mpicc"

    def preload(self, preload: Preload, architecture: Architecture | None) -> Program:
        if preload.folder:
            return self._preload_for_this_mpi(preload)
        names = (preload.source, "next.h", *preload.headers)
        files = {name: our_file(f"preloads/{name}") for name in names}
        # An own install has no compiler but its wrapper, which would link the MPI in.
        command = [self._plain_compiler(architecture), "-O", "-shared", "-fPIC", "-Wl,--as-needed"]
        command += [preload.source, *preload.cflags, "-ldl", "-o", BINARY]
        if preload.uses_mpi:
            prefix = self.prefix_for(architecture)
            command[0] = f"{prefix}/bin/{self.family.wrapper(Language.C)}"
            command += self.family.link_flags(self.context.cell.build, prefix)
        return self.program(files, preload.source, command)

    def _preload_for_this_mpi(self, preload: Preload) -> Program:
        paths = sorted(each for each in (CONTAINERS / preload.folder).iterdir() if each.is_file())
        files = {each.name: our_file(f"{preload.folder}/{each.name}") for each in paths}
        wrapper = f"{self.installation.prefix}/bin/{self.family.wrapper(Language.C)}"
        command = [self.installation.toolchain.python, "-I", "build.py", BINARY, wrapper]
        return self.program(files, preload.source, command)

    def _compile_command(self, sources: Sources, architecture: Architecture | None) -> list[str]:
        prefix = self.prefix_for(architecture)
        command = [f"{prefix}/bin/{self.family.wrapper(sources.language)}", "-g"]
        # The linker wants libraries last.
        command += [*_inputs_and_flags(sources), "-o", BINARY]
        command += self.family.link_flags(self.context.cell.build, prefix)
        command += self.installation.toolchain.flags
        if sources.language is Language.C:
            command.append("-lm")
        return command

    def _build_command(self, sources: Sources, architecture: Architecture | None) -> list[str]:
        prefix, script = self.prefix_for(architecture), sources.build
        languages = {"MPICC": Language.C, "MPICXX": Language.CXX, "MPIFC": Language.FORTRAN}
        given = {k: f"{prefix}/bin/{self.family.wrapper(each)}" for k, each in languages.items()}
        given |= dict.fromkeys(
            ["CFLAGS", "CXXFLAGS", "FFLAGS"],
            shlex.join(["-g", *sources.cflags, *self.installation.toolchain.flags]),
        )
        given["LDFLAGS"] = shlex.join(
            [
                *self.family.link_flags(self.context.cell.build, prefix),
                *self.installation.toolchain.flags,
            ]
        )
        if architecture:
            script = f'PATH={prefix}/bin:"$PATH"; {script}'
        return ["env", *(f"{k}={v}" for k, v in given.items()), "sh", "-ec", script]

    def interpreter(self, architecture: Architecture | None) -> tuple[str, dict[str, str]]:
        """Return the Python that ranks of this architecture run, and its variables."""
        # numpy would start a thread for each core in every rank.
        variables = {"OPENBLAS_NUM_THREADS": "1"}
        if architecture:
            variables["PYTHONPATH"] = f"{architecture.root}/python"
            return f"{architecture.root}/usr/bin/python3", variables
        variables["PYTHONPATH"] = self.installation.toolchain.python_packages
        variables["LD_LIBRARY_PATH"] = f"{self.installation.prefix}/lib"
        return self.installation.toolchain.python, variables

    def program(
        self,
        files: dict[str, File],
        main: str,
        command: list[str],
        tree: Tree | None = None,
        reusable: bool = True,
    ) -> Program:
        content = {n: (f.content, f.attributes.mode, f.attributes.link) for n, f in files.items()}
        beneath = [tree.digest] if tree else []
        program = Program(
            key=digest(
                self.installation.key, self.installation.variables, content, command, *beneath
            ),
            source=main,
            archive=pack(files),
            names=list(dict.fromkeys([*(tree or ()), *files])),
            compile=command,
            reusable=reusable,
        )
        if tree:
            program["tree"] = tree.digest
        return program


@cache
def our_file(name: str) -> File:
    return File((CONTAINERS / name).read_bytes())


def _runnable(file: File) -> File:
    """Return a script as Linux can run it, whatever Windows or an archive did to it."""
    content = file.content
    if content.partition(b"\n")[0].endswith(b"\r"):
        content = content.replace(b"\r\n", b"\n")
    return File(content, replace(file.attributes, mode=0o755))


def _inputs_and_flags(sources: Sources) -> list[str]:
    names, flags = [*sources.further, sources.main], list(sources.cflags)
    contents = (
        sources.tree.with_files({name: f.content for name, f in sources.files.items()})
        if sources.files
        else sources.tree
    )
    if sources.language is Language.FORTRAN:
        inputs = values_of(flags, Role.INPUT)
        named = [
            each for each in inputs if known_suffix(each) and os.path.normpath(each) in contents
        ]
        flags = [flag for flag in flags if flag not in named]
        names = in_compile_order(
            list(dict.fromkeys([*map(os.path.normpath, named), *names])), contents
        )
    return [*_in_own_languages(names, sources.language), *_with_run_path(flags, contents)]


def _with_run_path(flags: list[str], files: Tree) -> list[str]:
    """Return flags with which the binary finds the shared libraries that came along with it."""
    libraries = [name for name in files if re.search(r"\.so[.\d]*$", name)]
    words = []
    for flag in flags:
        if os.path.normpath(flag) in libraries:
            # Named by its path, it would be looked for from the working folder.
            words += [f"-L./{os.path.dirname(flag)}", f"-l:{os.path.basename(flag)}"]
        else:
            words.append(flag)
    folders = dict.fromkeys(map(os.path.dirname, libraries))
    return [*words, *(f"-Wl,-rpath,$ORIGIN/{folder}" for folder in folders)]


def _in_own_languages(sources: Sequence[str], language: Language) -> list[str]:
    """Return the names with the flags that keep g++ from taking C for C++."""
    words: list[str] = []
    for source in sources:
        if language is Language.CXX and source.endswith(".c"):
            words += ["-x", "c", source, "-x", "none"]
        else:
            words.append(source)
    return words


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
    preloads = [each for each in builder.total.preloads if each.source in _OF_A_SCRIPT]
    preloads.append(PATHS)
    if foreign:
        preloads.append(FOREIGN_PROGRAMS)
    script = Script(
        command=cell.command,
        shell=_shell_facts(cell.reproducer.files, cell.variant.source, cell.command),
        junit=cell.junit,
        timeout=cell.command_timeout
        or max(_LEAST_SECONDS_IN_ALL * builder.total.slowdown, _LAUNCHES_IN_ALL * builder.timeout),
        variables=variables_of(builder, foreign),
        preloads=[builder.preload(each, None) for each in preloads],
        commands=commands_of(builder, foreign),
        wrappers=wrappers_of(builder, foreign),
        form=launcher_form(context, prefix),
        tuning=tuning_of(cell, prefix),
        defaults=default_variables(context),
        launchers=launchers_of(cell),
        launcher=f"{prefix}/bin/mpiexec",
        launcher_args=list(cell.launcher_args),
        machine=foreign.machine if foreign else "",
    )
    if batch := batch_of(cell, context.layout):
        script["batch"] = batch
    return script


@lru_cache(maxsize=64)
def _shell_facts(tree: Tree, source: str, command: str) -> ShellFacts:
    names = itertools.islice((name for name in tree if name.endswith(".sh")), _MOST_SCRIPTS_READ)
    heads = {name: tree.head(name, _MOST_BYTES_READ) or b"" for name in names}
    others = {name: decode(head) for name, head in heads.items() if b"mpi" in head}
    if source:
        return shell_facts(source, decode(tree[source]), others)
    return shell_facts("bash", command, others)


def variables_of(builder: WorkloadBuilder, foreign: Architecture | None) -> dict[str, str]:
    variables = builder.interpreter(foreign)[1]
    if foreign:
        variables["MPI_MATRIX_STARTER"] = f"/usr/bin/{foreign.starter}"
    else:
        # With the build's libraries on their path, the script's other tools would load them too.
        del variables["LD_LIBRARY_PATH"]
        variables["MPI4PY_LIBMPI"] = f"{builder.installation.prefix}/lib:"
    # A process with no launcher gets its settings from here.
    return variables | builder.total.variables | builder.context.cell.variables


def commands_of(builder: WorkloadBuilder, foreign: Architecture | None) -> dict[str, list[str]]:
    """Every compiler gets `-g`, which changes no code, so that stacks have lines."""
    cell, toolchain = builder.context.cell, builder.installation.toolchain
    prefix, family = builder.prefix_for(foreign), builder.family
    flags = ["-g", *builder.total.cflags]
    link_flags = family.link_flags(cell.build, prefix)
    commands: dict[str, list[str]] = {}
    for language, names in WRAPPER_NAMES.items():
        wrapper = f"{prefix}/bin/{family.wrapper(language)}"
        commands |= {name: [wrapper, *flags, *link_flags, *toolchain.flags] for name in names}
    # CMake and Meson ask the wrapper for its flags, and then call the plain compiler.
    own = {"gcc": toolchain.cc, "g++": toolchain.cxx, "gfortran": toolchain.fc}
    for usual, names in _COMPILERS.items():
        compiler = f"{foreign.triple}-{usual}" if foreign else own[usual] or usual
        commands |= {name: [compiler, *flags] for name in names}
    if _is_for_a_cray(cell.reproducer.files, cell.variant.source, cell.command):
        commands["cc"] = commands["mpicc"]
    python = [builder.interpreter(foreign)[0]]
    if foreign:
        python.insert(0, foreign.starter)
    return commands | {"python": python, "python3": python}


def wrappers_of(builder: WorkloadBuilder, foreign: Architecture | None) -> Wrappers:
    cell, family = builder.context.cell, builder.family
    names = list(itertools.chain(*WRAPPER_NAMES.values()))
    if _is_for_a_cray(cell.reproducer.files, cell.variant.source, cell.command):
        names.append("cc")
    own = family.pkg_config_names
    return Wrappers(
        names=names,
        family=family.name,
        version=cell.build.version,
        prefix=builder.prefix_for(foreign),
        show_flag=family.show_flag,
        is_foreign=bool(foreign),
        packages={name: usual + own.get(name, []) for name, usual in _PKG_CONFIG_NAMES.items()},
    )


@lru_cache(maxsize=64)
def _is_for_a_cray(tree: Tree, source: str, command: str) -> bool:
    if not command:
        return False
    names = (n for n in tree if n != source and (n.endswith(".sh") or MAKEFILE.fullmatch(n)))
    read = itertools.islice(names, _MOST_SCRIPTS_READ)
    others = (decode(tree.head(name, _MOST_BYTES_READ) or b"") for name in read)
    return is_for_a_cray(decode(tree[source]) if source else command, others)
