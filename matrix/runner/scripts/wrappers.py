"""What a script's `mpicc` does beyond compiling: it answers questions, and takes Intel's flags."""

import shlex
import subprocess
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from matrix.core.protocol.job import Wrappers

_WHOLE_LINE = ("-show", "--show", "-compile[-_]info", "-link[-_]info")
_SHOWME = ("-showme", "--showme")
_PARTS = ("compile", "link", "incdirs", "libdirs", "libs")
_ONLY_FOR_LINKING = ("-L", "-l", "-Wl,", "-Xlinker")
# A pattern -> GCC's words for it. GCC takes none of these, or takes it for something else.
_INTEL_FLAGS = {
    **dict.fromkeys(["-qopenmp", "-openmp", "-fiopenmp"], "-fopenmp"),
    "-qopenmp-simd": "-fopenmp-simd",
    "-fpp": "-cpp",
    "-r8": "-fdefault-real-8 -fdefault-double-8",
    "-i8": "-fdefault-integer-8",
    "-module": "-J",
    # These tune the code or the compiler's messages, or choose among Intel's own tools.
    **dict.fromkeys(["-x[A-Z]*", "-xhost", "-xcore-*", "-ax[A-Z]*", "-ip", "-ipo", "-no-ipo"], ""),
    **dict.fromkeys(["-qopt-*", "-vec-report*", "-diag-*", "-traceback", "-no-prec-*"], ""),
    **dict.fromkeys(["-fp-model", "-fp-model=*", "-static-intel", "-shared-intel", "-mt_mpi"], ""),
    **dict.fromkeys(["-cc=ic[cx]", "-cxx=icp[cx]", "-fc=ifort", "-fc=ifx"], ""),
}


def patterns_to_answer(wrappers: Wrappers) -> list[str]:
    """Return the questions that the real wrapper would refuse, or answer wrongly beside our flags.

    Projects tell Open MPI from MPICH by a bare `--showme`, so MPICH goes on refusing that.
    """
    parts = [f"{flag}:{part}" for flag in _SHOWME for part in (*_PARTS, "version")]
    if wrappers["show_flag"] == "-show":
        return [*parts, *(_WHOLE_LINE if wrappers["is_foreign"] else ())]
    return [*_WHOLE_LINE, *_SHOWME, *(parts if wrappers["is_foreign"] else ())]


def patterns_to_translate() -> list[str]:
    return list(_INTEL_FLAGS)


def command_line(command: Sequence[str], wrappers: Wrappers) -> list[str]:
    """Return the compiler and all the flags that a wrapper of ours gives it."""
    real, *our_flags = command
    if wrappers["is_foreign"]:  # see `foreign-wrappers.sh`
        _, compiler, _, *flags = shlex.split(Path(real).read_text().splitlines()[-1])
        return [compiler, *flags, *our_flags]
    shown = subprocess.run([real, wrappers["show_flag"]], capture_output=True, text=True)
    return [*shlex.split(shown.stdout), *our_flags] if shown.returncode == 0 else []


def part_of(line: Sequence[str], part: str) -> list[str]:
    """Return what `--showme:PART` asks for."""
    flags = line[1:]
    if part == "link":
        return [flag for flag in flags if not flag.startswith(("-I", "-D"))]
    if part == "compile":
        pairs = zip(line, flags, strict=False)
        return [
            f for before, f in pairs if before != "-Xlinker" and not f.startswith(_ONLY_FOR_LINKING)
        ]
    start = {"incdirs": "-I", "libdirs": "-L", "libs": "-l"}[part]
    return list(dict.fromkeys(flag[2:] for flag in flags if flag.startswith(start)))


def for_gcc(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the words with Intel's flags translated, and the flags that GCC has nothing for."""
    translated, dropped, waiting = [], [], list(reversed(words))
    while waiting:
        word = waiting.pop()
        instead = next((to for each, to in _INTEL_FLAGS.items() if fnmatchcase(word, each)), None)
        if word == "-fp-model" and waiting:
            word += f" {waiting.pop()}"
        translated += [word] if instead is None else instead.split()
        if instead == "":
            dropped.append(word)
    return translated, dropped


def pkg_config_file(name: str, line: Sequence[str], wrappers: Wrappers) -> str:
    variables = {"prefix": wrappers["prefix"]}
    for variable, part in {"includedir": "incdirs", "libdir": "libdirs"}.items():
        variables[variable] = next(iter(part_of(line, part)), "")
    # pkg-config drops a repeated `-Xlinker`.
    libraries = shlex.join(part_of(line, "link")).replace("-Xlinker ", "-Wl,")
    return "".join(f"{variable}={value}\n" for variable, value in variables.items()) + (
        f"Name: {name}\nDescription: The cell's MPI\nVersion: {wrappers['version']}\n"
        f"Cflags: {shlex.join(part_of(line, 'compile'))}\nLibs: {libraries}\n"
    )
