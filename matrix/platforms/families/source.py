"""How the families that we build from source are found, downloaded and configured."""

import re
import shlex
from abc import ABC, abstractmethod

from matrix.core.model.build import Build, FromSource, release_of
from matrix.platforms.families.mpich import GFORKER, Mpich
from matrix.platforms.families.openmpi import OpenMpi

_COMPILER_FLAGS = re.compile(r"(?:C|CXX|F|FC|F90)FLAGS")


class Recipe(ABC):
    version_file: tuple[str, str]  # the file with a tree's version, and its pattern
    cross_configure: tuple[str, ...]
    # What turns on its symbols and its own checks, and a pattern for the probe's fact about those.
    debug_configure: tuple[str, ...]
    debug_fact: tuple[str, str]
    # The first releases that need no leniency from the compilers of C and of Fortran.
    strict_c_since: tuple[int, ...]
    strict_fortran_since: tuple[int, ...]
    parallel_make_since: tuple[int, ...] = ()

    @abstractmethod
    def options_for_old_source(self, build: Build) -> tuple[str, ...]:
        """Return the options of `configure` that leave out parts which no longer build or run."""

    @abstractmethod
    def debian_libraries(self, build: Build) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the packages that Debian's source is compiled on, and options that pick them."""

    @abstractmethod
    def download_address(self, version: str) -> str: ...


class _OpenMpiRecipe(Recipe):
    version_file = ("VERSION", r"^major=(\d+)\s+minor=(\d+)\s+release=(\d+)")
    cross_configure = ("--disable-mpi-fortran",)
    debug_configure = ("--enable-debug", "CFLAGS=-g -O0")
    debug_fact = ("guarded_objects", "^yes$")
    strict_c_since = strict_fortran_since = (4, 0, 4)

    def options_for_old_source(self, build: Build) -> tuple[str, ...]:
        # VampirTrace, a profiler in C++ that no cell uses.
        return ("--enable-contrib-no-build=vt",) if (1, 3) <= build.release < (2,) else ()

    def debian_libraries(self, build: Build) -> tuple[tuple[str, ...], tuple[str, ...]]:
        packages = ("libevent-dev", "libhwloc-dev", "libpmix-dev", "zlib1g-dev")
        external = ("--with-libevent=external", "--with-hwloc=external")
        return packages, (*external, "--with-pmix=/usr/lib/{triple}/pmix2", "--disable-oshmem")

    def download_address(self, version: str) -> str:
        release = release_of(version)
        major, minor, *_ = release
        # A series' first release has its ".0" from 1.10 on.
        name = version if release >= (1, 10) else re.sub(r"^(\d+\.\d+)\.0$", r"\1", version)
        series = f"https://download.open-mpi.org/release/open-mpi/v{major}.{minor}"
        return f"{series}/openmpi-{name}.tar.bz2"


class _MpichRecipe(Recipe):
    version_file = ("maint/version.m4", r"MPICH_VERSION_m4\],\s*\[([\w.]+)\]")
    cross_configure = ("--disable-fortran",)
    debug_configure = ("--enable-g=most", "--enable-fast=O0", "--disable-static")
    debug_fact = ("library", "configure:.* --enable-g=(?!no)")
    strict_c_since = (3, 4)
    strict_fortran_since = (4, 1)
    parallel_make_since = (1, 5)

    def options_for_old_source(self, build: Build) -> tuple[str, ...]:
        # Its launcher would be MPD, which needs Python 2 and daemons.
        return (GFORKER,) if build.release < (1, 3) else ()

    def debian_libraries(self, build: Build) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return (("libucx-dev",), ()) if "ucx" in build.device else ((), ())

    def download_address(self, version: str) -> str:
        release = release_of(version)
        # A series' first release has its ".0" from 4.2 on.
        name = version if release >= (4, 2) else re.sub(r"^(\d+\.\d+)\.0$", r"\1", version)
        project = "mpich2" if release < (3,) else "mpich"
        return f"https://www.mpich.org/static/downloads/{name}/{project}-{name}.tar.gz"


RECIPES = {OpenMpi.name: _OpenMpiRecipe(), Mpich.name: _MpichRecipe()}


def lenient_arguments(build: Build, source: FromSource) -> tuple[str, ...]:
    """Return what an old release needs, except the options that the user has set themselves."""
    recipe = RECIPES[build.family]
    own = {_name_of(argument) for argument in source.configure}
    arguments = [each for each in recipe.options_for_old_source(build) if _name_of(each) not in own]
    # Release 10 of gcc and gfortran began to refuse both habits.
    if build.release < recipe.strict_c_since:
        arguments.append("CFLAGS=-fcommon")
    if build.release < recipe.strict_fortran_since:
        # MPICH2 has another name for the second variable, and later refuses that one.
        modern = "F90FLAGS" if build.family == "mpich" and build.release < (1, 3) else "FCFLAGS"
        arguments += [f"{name}=-fallow-argument-mismatch" for name in ("FFLAGS", modern)]
    return tuple(arguments)


def configure_arguments(build: Build, source: FromSource) -> list[str]:
    """Return our arguments and then the user's, so that theirs have the last word.

    `configure` keeps only the last value of a variable, so compiler flags are joined.
    """
    debugging = RECIPES[build.family].debug_configure if source.debug else ()
    arguments: list[str] = []
    place_of: dict[str, int] = {}
    for argument in (*source.lenient, *debugging, *source.configure):
        name, _, value = argument.partition("=")
        if name in place_of:
            arguments[place_of[name]] += f" {value}"
            continue
        if _COMPILER_FLAGS.fullmatch(name):
            place_of[name] = len(arguments)
        arguments.append(argument)
    return arguments


def configure_line(build: Build, source: FromSource) -> str:
    return shlex.join(["./configure", *configure_arguments(build, source)])


def _name_of(argument: str) -> str:
    return argument.partition("=")[0]
