"""Finds the build that a script means by `module load` or `spack load`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from matrix.core.model.build import Build, release_of
from matrix.core.model.cell import Cell
from matrix.inputs.builds import catalogue, select
from matrix.inputs.launches import Loaded
from matrix.inputs.layouts import modules_loaded_by
from matrix.platforms.families import FAMILIES

_TOOL = r"(?:gcc|gnu|intel|oneapi|nvhpc|cuda|rocm|pgi|aocc|llvm|clang|ucx)"
# A module's name, after any folders such as `mpi/`. `hdf5/1.14-openmpi` is no MPI.
_MODULE = re.compile(
    rf"(?:[a-z_-]+/|{_TOOL}[-_/]?\d[\d.]*/)*?(?:(?:mpi|gcc|gnu|intel|pgi)[-_])?"
    r"(?:(?P<openmpi>open-?mpi|ompi)"
    r"|(?P<mpich>mpich)|(?P<mvapich>mvapich)|(?P<intelmpi>impi|intel[-_/]?(?:oneapi-)?mpi))"
    r"(?P<series>\d)?(?![a-z\d])(?P<rest>.*)"
)
_VERSION = re.compile(r"(?<=[-/@_=v])\d{1,4}(?:\.\d{1,4}){0,2}")
# In `openmpi/gcc/64/4.1.5` and `openmpi/gcc-11.2/4.1.5`, only the last number is the MPI's.
_OTHER_NUMBERS = re.compile(rf"%.*|x86_64|(?<=/)64\b|{_TOOL}[-_]?\d[\d.]*|{_TOOL}/\d[\d.]*(?=/\d)")
_NOT_OURS = re.compile(r"(?:\w+/)?(?:cray-mpich|spectrum[-_]mpi|mpt|hmpt|hpcx|parastationmpi)\b.*")
# The Open MPI in each of EasyBuild's toolchains foss and gompi.
_TOOLCHAINS = {
    "2017b": "2.1.1",
    "2018a": "2.1.2",
    "2018b": "3.1.1",
    "2019a": "3.1.3",
    "2019b": "3.1.4",
    "2020a": "4.0.3",
    "2020b": "4.0.5",
    "2021a": "4.1.1",
    "2021b": "4.1.1",
    "2022a": "4.1.4",
    "2022b": "4.1.4",
    "2023a": "4.1.5",
    "2023b": "4.1.6",
    "2024a": "5.0.3",
    "2025a": "5.0.7",
    "2025b": "5.0.8",
}


@dataclass(frozen=True)
class Choice:
    build: Build | None  # none for an MPI of a family that we lack
    note: str
    is_exact: bool = True


def choices_for(loaded: Sequence[Loaded], builds: Sequence[Build]) -> list[Choice]:
    return [choice for each in loaded if (choice := _choice_for(each, builds))]


def module_warnings(cell: Cell) -> list[str]:
    """Return the notes that a cell keeps: its build only stands in for the one that is loaded."""
    choices = choices_for(modules_loaded_by(cell), catalogue())
    return [each.note for each in choices if not each.is_exact and each.build == cell.build]


def _choice_for(loaded: Loaded, builds: Sequence[Build]) -> Choice | None:
    name, loads = loaded.module.lower(), f"{loaded.place} loads {loaded.module}"
    if _NOT_OURS.fullmatch(name):
        return Choice(None, f"{loads}, of which we have no build; --mpi chooses among ours", False)
    if toolchain := re.fullmatch(r"(?:\w+/)?(?:foss|gompi)(?:/([\w.-]+))?", name):
        if toolchain[1] and toolchain[1] not in _TOOLCHAINS:
            build = select("openmpi", builds)[0]
            note = f"{loads}, whose Open MPI we do not know, so it runs on {build.id}"
            return Choice(build, f"{note}; --mpi chooses others", False)
        name = f"openmpi/{_TOOLCHAINS.get(toolchain[1], '')}"
    found = _MODULE.match(name)
    if not found:
        return None
    family = next(each for each in FAMILIES if found.groupdict().get(each))
    numbers = _VERSION.findall(_OTHER_NUMBERS.sub("", found["rest"]))
    # A number beyond the family's releases, as in `openmpi/rocky-8/4.1.5`, is the last choice.
    newest = select(family, builds)[0].release[0]
    version = min(numbers, key=lambda n: release_of(n)[0] > newest, default=found["series"] or "")
    build, is_exact = _release(family, version, builds)
    if is_exact:
        return Choice(build, f"{loads}, so it runs on {build.id}; --mpi chooses others")
    lacks = f"{loads}, but the catalogue has no {FAMILIES[family].title} {version}"
    return Choice(
        build, f"{lacks}, so it runs on the nearest, {build.id}; --mpi chooses others", False
    )


def _release(family: str, version: str, builds: Sequence[Build]) -> tuple[Build, bool]:
    """Return the newest release that `4.1` means and True, or else the nearest and False."""
    if not version:
        return select(family, builds)[0], True
    wanted = release_of(version)[: version.count(".") + 1]
    prebuilt = [b for b in builds if b.family == family and not (b.rolls or b.is_from_source)]
    prebuilt = [each for each in prebuilt if not each.is_own_install]
    if same := [each for each in prebuilt if each.release[: len(wanted)] == wanted]:
        return max(same, key=lambda each: (each.release, not each.suffix)), True

    def distance(build: Build) -> tuple[object, ...]:
        first = next(at for at, part in enumerate(wanted) if build.release[at] != part)
        step = build.release[first] - wanted[first]
        later = [part if step > 0 else -part for part in build.release[first + 1 :]]
        return -first, abs(step), step < 0, later, bool(build.suffix)

    return min(prebuilt, key=distance), False
