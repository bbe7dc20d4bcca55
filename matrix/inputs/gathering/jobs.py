"""Finds the project of a job script that lies in a subfolder, and where the job is submitted."""

import os
import re
import tempfile
from pathlib import Path

from matrix.core.model.reproducer import known_suffix
from matrix.core.protocol.batch import directives_in, schedulers_used_in
from matrix.inputs.files import decode, read_head
from matrix.inputs.gathering.mentions import mentions_in, mentions_in_shell
from matrix.inputs.gathering.sources import Mentions, Use
from matrix.inputs.shell import UNKNOWN

_LEVELS_UP = 3
_BUILD_FILES = ("Makefile", "makefile", "GNUmakefile", "CMakeLists.txt", "meson.build", "configure")
# From here on, `..` may only lead back.
_ENTERS_A_SUBFOLDER = re.compile(r"""\b(?:cd|pushd) +["']?(?:\$[^/\s]+/|\./)?\w""")
_FOLDER_ABOVE = re.compile(r"""(?m)^[^#\n]*?[ /="'](\.\.(?:/\.\.)*)/?(?![\w./])""")


def folders_of_job(script: Path, top: Path | None = None) -> tuple[Path, Path]:
    """Return the folder that the script may take files from, and the one in which it starts.

    A folder above counts only if it is plainly a project, and the script needs it. None lies
    above `top`.
    """
    own, text = script.parent, decode(read_head(script))
    if not (directives_in(text) or schedulers_used_in(text)):
        return own, own
    mentions = mentions_in_shell(text)
    names, builds_here = _paths_in(mentions), _build_files_in(own)
    start = _ENTERS_A_SUBFOLDER.split(text)[0]
    upward = _paths_in(mentions_in_shell(start)) | set(_FOLDER_ABOVE.findall(start))
    for file in builds_here if mentions.runs_build_tool else ():
        upward |= _paths_in(mentions_in(file.name, read_head(file)))
    above = [Path(os.path.normpath(own / name)) for name in upward if name.startswith(os.pardir)]
    downward = [name for name in names if not name.startswith(os.pardir)]
    for root in own.parents[:_LEVELS_UP]:
        if _holds_anything(root) or (top and not root.is_relative_to(top)):
            break
        reached = [path for path in above if path.is_relative_to(root) and os.path.exists(path)]
        if any(os.path.exists(path) and not path.is_relative_to(root) for path in above):
            continue
        there, here = ([n for n in downward if os.path.exists(f / n)] for f in (root, own))
        builds = _build_files_in(root)
        is_built_there = mentions.runs_build_tool and builds and not builds_here
        has_sources = any(map(known_suffix, [*there, *map(str, reached)]))
        if builds or has_sources or os.path.lexists(root / ".git"):
            if reached:
                return root, own
            if is_built_there or len(there) > len(here):
                return root, root
    return own, own


def _holds_anything(folder: Path) -> bool:
    return any(each.is_relative_to(folder) for each in (Path.home(), Path(tempfile.gettempdir())))


def _build_files_in(folder: Path) -> list[Path]:
    return [folder / name for name in _BUILD_FILES if os.path.isfile(folder / name)]


def _paths_in(mentions: Mentions) -> set[str]:
    """A variable that begins a path, such as SLURM_SUBMIT_DIR, is where the job starts."""
    read = (each.text for each in mentions.names if each.use in (Use.READ, Use.CODE))
    names = {os.path.normpath(text.removeprefix(f"{UNKNOWN}/")) for text in read}
    return {name for name in names - {os.curdir} if UNKNOWN not in name and name[0] != "/"}
