"""The probes of a cell, and what they must prove of its build."""

import re
from collections.abc import Sequence
from dataclasses import replace

from matrix.core.errors import BrokenError
from matrix.core.model.build import Build, Debian, FromSource, upstream_version
from matrix.core.model.contribution import CellContext, Contribution, ProbeStep, fold
from matrix.core.model.digest import digest
from matrix.core.model.image import X86_LEVEL, Installation
from matrix.core.model.reproducer import Language
from matrix.core.protocol.archive import File
from matrix.core.protocol.job import Claim, Library, Probe, Workload
from matrix.lab.workloads import Sources, WorkloadBuilder, our_file
from matrix.platforms.distribution import distribution_of
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.source import RECIPES

_PROBE_SECONDS, _SECONDS_A_NODE = 120, 10
_PROBES = {Language.CXX: "probe.cpp", Language.FORTRAN: "probe.F90", Language.PYTHON: "probe.py"}
_SWAPS_THE_LIBRARY = re.compile(r"LD_\w+|MPI4PY_\w+")


def probes_for(builder: WorkloadBuilder, surroundings: str) -> list[Probe]:
    """`surroundings` is a digest of all, besides the probe itself, that a proof depends on."""
    cell, total = builder.context.cell, builder.total
    ranks = builder.context.layout.ranks
    size = Claim(says=f"the world's size is {ranks}", fact="size", match=[f"^{ranks}$"])
    pattern = builder.family.library_pattern(cell.build)
    library = Claim(says=f"the library is {cell.build.id}", fact="library", match=[pattern])

    def probe(
        sources: Sources, claims: list[Claim], cue: str | None = None, survey: Sequence[str] = ()
    ) -> Probe:
        further_nodes = len(builder.context.layout.node_names[2:])
        timeout = (_PROBE_SECONDS + _SECONDS_A_NODE * further_nodes) * total.node_slowdown
        workload = Workload(groups=builder.groups(sources), data=[], timeout=timeout, cue=cue)
        key = digest(surroundings, workload, claims, survey)
        return Probe(key=key, workload=workload, claims=claims, survey=list(survey))

    claims = [size, library, *_library_place(builder), *total.claims]
    probes = [probe(_c_probe(builder), claims, total.probe_cue, total.survey)]
    if _uses_python(builder.context):
        claims = [size, library, *_library_place(builder)]
        probes.append(probe(_language_probe(builder, Language.PYTHON), claims))
    elif cell.language in _PROBES:
        probes.append(probe(_language_probe(builder, cell.language), [size]))
    return probes


def library_of(builder: WorkloadBuilder) -> Library:
    """Return what each launch must prove again, since the user's own build may link another MPI."""
    build, architectures = builder.context.cell.build, builder.context.layout.architectures
    folders = sorted({builder.prefix_for(each) for each in (None, *architectures)})
    return Library(
        name=build.id,
        version=builder.family.library_pattern(build),
        folders=folders if _library_place(builder) else [],
    )


def _uses_python(context: CellContext) -> bool:
    """A script with packages may start Python ranks though its folder has no Python file."""
    cell = context.cell
    if Language.PYTHON not in cell.build.languages:
        return False
    if Language.PYTHON in cell.languages:
        return True
    has_packages = bool(cell.pip or cell.conda)
    return cell.language is Language.SHELL and has_packages and not context.layout.foreign


def _c_probe(builder: WorkloadBuilder) -> Sources:
    total = builder.total
    return Sources(
        Language.C,
        {"probe.c": our_file("probes/probe.c"), "steps.h": _steps_header(total.probe_steps)},
        "probe.c",
        cflags=(*total.cflags, "-ldl"),
        variables=_variables(builder, total.variables),
    )


def _language_probe(builder: WorkloadBuilder, language: Language) -> Sources:
    cell = builder.context.cell
    name = _PROBES[language]
    has_module = language is Language.FORTRAN and "mpi" in cell.build.fortran
    # With Soft-RoCE or qemu, an MPI that is left to itself may pick a way on which it cannot start.
    layout = builder.context.layout
    needs_them = builder.total.checker or layout.verbs_device or layout.foreign
    return Sources(
        language,
        {name: our_file(f"probes/{name}")},
        name,
        cflags=("-DUSE_MODULE",) if has_module else (),
        variables=_variables(builder, builder.total.variables if needs_them else {}),
    )


def _variables(builder: WorkloadBuilder, contributed: dict[str, str]) -> dict[str, str]:
    """Add those of the user's variables that change what is proved.

    Their others stay out of a probe, since one of them may be the very thing that breaks the MPI.
    """
    variables = dict(contributed)
    for name, value in builder.context.cell.variables.items():
        proved = name in contributed or name in builder.family.proved_parameters
        if proved or _SWAPS_THE_LIBRARY.fullmatch(name):
            variables[name] = value
    return variables


def _steps_header(steps: tuple[ProbeStep, ...]) -> File:
    calls = " ".join(f"report_{step.name}(rank, size);" for step in steps)
    return File("\n".join([*(step.code for step in steps), f"#define STEPS {calls}\n"]).encode())


def _library_place(builder: WorkloadBuilder) -> list[Claim]:
    if builder.context.cell.build.is_from_source:  # it may be linked statically
        return []
    folders = map(builder.prefix_for, builder.context.layout.architectures)
    says = "the library is loaded from that build's folder"
    return [Claim(says=says, fact="library_file", match=[f"^{re.escape(f)}/" for f in folders])]


def contribution_of_build(build: Build) -> Contribution:
    return fold([_of_distribution(build), _of_debugging(build)])


def contribution_of_installation(build: Build, installation: Installation) -> Contribution:
    """Return the claims that only the image knows."""
    return fold([_of_rolling_release(build, installation), _of_processor_level(installation)])


def _of_processor_level(installation: Installation) -> Contribution:
    """On an older processor such packages die of SIGILL, which would look like the MPI's crash."""
    found = re.search(rf"^{X86_LEVEL}=([2-9])=", "\n".join(installation.packages), re.MULTILINE)
    if not found:
        return Contribution()
    says = f"the processor has x86-64-v{found[1]}, which these versions of conda's packages need"
    claim = Claim(says=says, fact="x86_64_level", match=[f"^[{found[1]}-9]$"])
    return Contribution(probe_steps=(ProbeStep.shipped("level"),), claims=(claim,))


def _of_rolling_release(build: Build, installation: Installation) -> Contribution:
    if not build.rolls:
        return Contribution()
    version = _installed_version(build, installation)
    today = replace(build, version=upstream_version(version))
    pattern = FAMILIES[build.family].library_pattern(today)
    says = f"the library is that of {distribution_of(build).title}'s package {version}"
    return Contribution(claims=(Claim(says=says, fact="library", match=[pattern]),))


def _installed_version(build: Build, installation: Installation) -> str:
    assert isinstance(build.origin, Debian)
    wanted = build.origin.packages[0]
    for package in installation.packages:
        name, _, version = package.partition("=")
        if name == wanted:
            return version
    raise BrokenError(f"the image of {build.id} does not say which {wanted} it has")


def _of_distribution(build: Build) -> Contribution:
    distribution = distribution_of(build)
    if not build.distribution or distribution.rolls:
        return Contribution()
    says = f"the ranks have the C library of {distribution.title}"
    claim = Claim(says=says, fact="glibc", match=[f"^{re.escape(distribution.glibc)}$"])
    return Contribution(probe_steps=(ProbeStep.shipped("distribution"),), claims=(claim,))


def _of_debugging(build: Build) -> Contribution:
    if not isinstance(build.origin, FromSource) or not build.origin.debug:
        return Contribution()
    fact, pattern = RECIPES[build.family].debug_fact
    says = "a debugger finds the library's source lines"
    claims = (
        Claim(says=says, fact="library_source", match=["^/"]),
        Claim(says="the library's own checks are on", fact=fact, match=[pattern]),
    )
    return Contribution(probe_steps=(ProbeStep.shipped("debug"),), claims=claims)
