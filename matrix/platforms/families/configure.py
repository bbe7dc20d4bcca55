"""The arguments with which an MPI's source is configured."""

import re
import shlex

from matrix.core.model.build import Build, FromSource
from matrix.platforms.families import FAMILIES

_COMPILER_FLAGS = re.compile(r"(?:C|CXX|F|FC|F90)FLAGS")


def lenient_arguments(build: Build, source: FromSource) -> tuple[str, ...]:
    """Return what an old release needs, except the options that the user has set themselves."""
    family = FAMILIES[build.family]
    own = {_name_of(argument) for argument in source.configure}
    arguments = [each for each in family.options_for_old_source(build) if _name_of(each) not in own]
    # Release 10 of gcc and gfortran began to refuse both habits.
    if build.release < family.strict_c_since:
        arguments.append("CFLAGS=-fcommon")
    if build.release < family.strict_fortran_since:
        # MPICH2 has another name for the second variable, and later refuses that one.
        modern = "F90FLAGS" if build.family == "mpich" and build.release < (1, 3) else "FCFLAGS"
        arguments += [f"{name}=-fallow-argument-mismatch" for name in ("FFLAGS", modern)]
    return tuple(arguments)


def configure_arguments(build: Build, source: FromSource) -> list[str]:
    """Return our arguments and then the user's, so that theirs have the last word.

    `configure` keeps only the last value of a variable, so compiler flags are joined.
    """
    debugging = FAMILIES[build.family].debug_configure if source.debug else ()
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
