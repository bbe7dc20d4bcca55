"""Fills a folder like an MPI's prefix, with the commands that a script or a shell finds first."""

import json
import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from matrix.core.protocol.job import Wrappers
from matrix.core.protocol.launcher_line import LAUNCHER_NAMES
from matrix.runner.scripts.wrappers import (
    command_line,
    patterns_to_answer,
    patterns_to_translate,
    pkg_config_file,
)
from matrix.runner.tools import START_HERE, TOOLS_HERE, write_command, write_script

NOTES, WRAPPERS_FILE = "notes", "wrappers.json"
# With this, `containers/preloads/paths.c` lets a command of ours reach the real one.
REACH_THE_REAL = "export MPI_MATRIX_REAL=1\n"
_STAND_INS = TOOLS_HERE / "stand-ins"
# A script that was itself called `sudo` would be redirected to its caller.
_SCRIPTS = {"sudo": "without-root", "scontrol": "hostnames"}
_NEED_ROOT = ("apt", "apt-get", "yum", "dnf", "zypper")
# A site's own serve, where a cell has them.
_OF_A_SITE = ("module", "ml", "modulecmd", "lmod", "spack", "conda", "mamba", "micromamba")
_DO_NOTHING = ("activate", "deactivate", "hpcx_load", "hpcx_unload")


def write_commands(
    home: Path,
    commands: Mapping[str, list[str]],
    wrappers: Wrappers,
    variables: Mapping[str, str],
    note_compile: str = "",
) -> dict[str, str]:
    """Write all but the launchers, and return the variables that lead to them.

    The real commands are on the PATH of `variables`. `note_compile` is run after each compile.
    """
    (home / "bin").mkdir()
    search = variables["PATH"]
    found = {name: shutil.which(words[0], path=search) for name, words in commands.items()}
    real = {name: [path, *commands[name][1:]] for name, path in found.items() if path}
    (home / WRAPPERS_FILE).write_text(json.dumps([wrappers, real]))
    for name, words in real.items():
        if "-g" not in words:
            write_command(home / "bin" / name, words)
            continue
        is_a_wrapper = name in wrappers["names"]
        first = _wrapper_lines(home, name, wrappers) if is_a_wrapper else _library_line(wrappers)
        # MPICH's wrappers tell their version only if they are asked nothing else.
        version = f'[ "$*" = -v ] && exec {shlex.quote(words[0])} -v\n'
        compile_ = f'{shlex.join(words)} "$@"\nstatus=$?\n{note_compile}\nexit $status\n'
        write_script(home / "bin" / name, first + version + compile_)
    _write_stand_ins(home / "bin", search)
    _link_headers(home, wrappers)
    # A `cc` in some folder is the plain compiler, even on a Cray.
    names = [*(n for n in wrappers["names"] if n in real and n != "cc"), *LAUNCHER_NAMES]
    own = {
        "MPI_HOME": str(home),  # where CMake looks first
        "MODULESHOME": variables.get("MODULESHOME", str(home)),
        "LMOD_CMD": variables.get("LMOD_CMD", str(home / "bin/lmod")),
        "MPI_MATRIX_HOME": str(home),
        "MPI_MATRIX_PREFIX": os.path.realpath(wrappers["prefix"]),
        "MPI_MATRIX_REDIRECTED": ":".join(["", *names, "sudo", *_NEED_ROOT, ""]),
        "MPI_MATRIX_SOURCED": str(TOOLS_HERE / "sourced"),
    }
    if any(shutil.which(name, path=search) for name in ("pkg-config", "pkgconf")):
        folders = [_write_pkg_config_files(home, real, wrappers), variables.get("PKG_CONFIG_PATH")]
        own["PKG_CONFIG_PATH"] = ":".join(filter(None, folders))
    return own


def _wrapper_lines(home: Path, name: str, wrappers: Wrappers) -> str:
    def hand_over(action: str) -> str:
        return f'exec {shlex.join([*START_HERE, "wrapper", str(home), action, name])} "$@"'

    questions, flags = "|".join(patterns_to_answer(wrappers)), "|".join(patterns_to_translate())
    lines = f'case "$*" in {questions}) {hand_over("answer")};; esac\n'
    lines += f"for word; do case $word in {flags}) {hand_over('translate')};; esac; done\n"
    if name.startswith("mpii") or not name.startswith("mpi"):
        lines += f"printf 'vendor\\t{name}\\t\\n' >> {shlex.quote(str(home / NOTES))}\n"
    return REACH_THE_REAL + lines


def _library_line(wrappers: Wrappers) -> str:
    """Have a plain compiler's `-lmpi` find the library. Cargo, for one, asks for no run path."""
    if wrappers["is_foreign"] or wrappers["prefix"] == "/usr":
        return ""
    flags = shlex.join(f"{flag}{wrappers['prefix']}/lib" for flag in ("-L", "-Wl,-rpath,"))
    return f'case " $* " in *" -lmpi"*) set -- "$@" {flags};; esac\n'


def _write_stand_ins(folder: Path, search: str) -> None:
    lacking = [
        n for n in (*_OF_A_SITE, *_DO_NOTHING, "scontrol") if not shutil.which(n, path=search)
    ]
    for name in ("sudo", *_NEED_ROOT, *lacking):
        if name in _DO_NOTHING:  # it may be sourced, and so must not `exec`
            write_script(folder / name, "")
        elif name in (*_NEED_ROOT, *_OF_A_SITE):
            write_command(folder / name, [str(_STAND_INS / "packages"), name])
        else:
            write_command(folder / name, [str(_STAND_INS / _SCRIPTS[name])])


def _link_headers(home: Path, wrappers: Wrappers) -> None:
    """There is no `lib`, since scripts put that on LD_LIBRARY_PATH, where all tools would look."""
    prefix = Path(wrappers["prefix"])
    debians = prefix.glob(f"include/*/{wrappers['family']}")
    if found := next((e for e in (prefix / "include", *debians) if (e / "mpi.h").exists()), None):
        (home / "include").symlink_to(found)


def _write_pkg_config_files(home: Path, real: Mapping[str, list[str]], wrappers: Wrappers) -> str:
    """A build's own folder would also bring those of conda's OpenSSL, hwloc and more."""
    folder = home / "pkgconfig"
    folder.mkdir()
    for wrapper, packages in wrappers["packages"].items():
        if line := command_line(real[wrapper], wrappers) if wrapper in real else []:
            for name in packages:
                (folder / f"{name}.pc").write_text(pkg_config_file(name, line, wrappers))
    return str(folder)
