"""Words our own command so that it starts from the user's shell, as the paths in it do."""

import importlib.machinery
import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

NAME = "mpi-matrix"
# uv, and so our Makefile, and tox put us on the PATH of this one process.
_SET_BY_RUNNERS = ("UV", "TOX_ENV_DIR")
_program = [NAME]


def our_command(*words: str) -> str:
    """Return the command with these words, quoted for a shell."""
    program, *rest = _program
    if os.path.isabs(program):
        program = path_from(os.getcwd(), program)
    start = f"~/{shlex.quote(program[2:])}" if program.startswith("~/") else shlex.quote(program)
    return " ".join([start, *map(shlex.quote, [*rest, *words])])


def note_how_we_were_started() -> None:
    """Call this at the start of the command line's process. Elsewhere, our plain name is used."""
    script = os.path.abspath(sys.argv[0])
    if os.path.basename(script) == "__main__.py":
        script = os.path.join(sysconfig.get_path("scripts"), NAME)
        if not (os.path.exists(script) and _is_the_installed_package()):
            _program[:] = [sys.executable, "-m", "matrix"]
            return
    found = shutil.which(NAME)
    is_found = found and os.path.realpath(found) == os.path.realpath(script)
    _program[:] = [NAME if is_found and not _path_is_lent(found or "") else script]


def path_from(folder: str, path: str) -> str:
    """Return the way to an absolute path: down from the folder, else from home, else as it is."""
    if Path(path).is_relative_to(folder):
        near = os.path.relpath(path, folder)
        return near if os.sep in near or near == os.curdir else f"./{near}"
    home = os.path.expanduser("~")
    return f"~/{os.path.relpath(path, home)}" if Path(path).is_relative_to(home) else path


def _is_the_installed_package() -> bool:
    """`python -m` looks in the current folder first, and the installed script does not."""
    others = sys.path if sys.flags.safe_path else sys.path[1:]
    spec = importlib.machinery.PathFinder.find_spec("matrix", others)
    return bool(spec and spec.origin and Path(spec.origin).parent == Path(__file__).parents[1])


def _path_is_lent(script: str) -> bool:
    """Return whether a tool has put this script's environment on PATH, and not the user."""
    if Path(script).parent != Path(sysconfig.get_path("scripts")):
        return False
    is_activated = "VIRTUAL_ENV_PROMPT" in os.environ or "VIRTUAL_ENV" not in os.environ
    return not is_activated or any(name in os.environ for name in _SET_BY_RUNNERS)
