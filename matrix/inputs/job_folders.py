"""Finds the project of a job script that lies in a subfolder, and where the job is submitted."""

import os
import re
import tempfile
from pathlib import Path

from matrix.core.model.reproducer import known_suffix
from matrix.core.protocol.batch import directives_in, schedulers_used_in
from matrix.inputs.files import decode, is_public, read_head
from matrix.inputs.gathering.mentions import BUILD_FILE, HEADER, mentions_in, mentions_in_shell
from matrix.inputs.gathering.sources import Mentions, Use
from matrix.inputs.job_programs import build_before, is_compiled, launched_by
from matrix.inputs.shell import UNKNOWN

_LEVELS_UP = 3
_BUILD_FILES = ("Makefile", "makefile", "GNUmakefile", "CMakeLists.txt", "meson.build", "configure")
# From here on, `..` may only lead back.
_ENTERS_A_SUBFOLDER = re.compile(r"""\b(?:cd|pushd) +["']?(?:\$[^/\s]+/|\./)?\w""")
_FOLDER_ABOVE = re.compile(r"""(?m)^[^#\n]*?[ /="'](\.\.(?:/\.\.)*)/?(?![\w./])""")
_PRODUCT = re.compile(r"(?:.*/)?a\.out|.*\.(?:o|a|so|mod|exe|x)")
# The words before a program that a build file makes, or else the colon of its rule.
_MAKES = (
    r"(?mi)(?:-o\s+|executable\s*\(\W*|^\w*(?:target|exe|prog|bin|app)\w*[ \t]*[:?+]?=.*?)"
    r"(?<![\w.-]){0}(?![\w.-])|^(?:\S*/)?{0}[ \t]*:(?!=)"
)
_IN_ANY_BUILD = {"all", "clean", "check", "test", "install", "run", "default", "a.out"}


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
        upward |= _paths_in(mentions_in(file.name, read_head(file)), Use.CODE)
    above = [Path(os.path.normpath(own / name)) for name in upward if name.startswith(os.pardir)]
    downward = [name for name in names if not name.startswith(os.pardir)]
    here = _inputs_in(own, downward)
    stays = (
        any(known_suffix(n) or HEADER.fullmatch(n) or BUILD_FILE.fullmatch(n) for n in here)
        or (mentions.runs_build_tool and builds_here)
        or build_before(text, own, os.curdir)
    )
    for root in own.parents[:_LEVELS_UP]:
        if _holds_anything(root) or (not root.is_relative_to(top) if top else is_public(root)):
            break
        reached = [path for path in above if path.is_relative_to(root) and os.path.exists(path)]
        if any(os.path.exists(path) and not path.is_relative_to(root) for path in above):
            continue
        there, builds = _inputs_in(root, downward), _build_files_in(root)
        has_sources = any(map(known_suffix, [*there, *map(str, reached)]))
        if builds or has_sources or os.path.lexists(root / ".git"):
            below = os.path.relpath(own, root)
            programs, _ = launched_by(text, root, below)
            launches_above = any(not each.startswith(f"{below}/") for each in programs)
            if reached or (launches_above and build_before(text, root, below)):
                return root, own
            is_built_there = (mentions.runs_build_tool and builds) or (
                here <= there and build_before(text, root, os.curdir)
            )
            if not stays and (is_built_there or len(there) > len(here)):
                return root, root
    return own, own


def is_project_of(script: Path, root: Path) -> bool:
    """Say whether a folder is a checkout, or builds every program that the job launches."""
    if root == script.parent or os.path.lexists(root / ".git"):
        return True
    text, starts = decode(read_head(script)), (os.curdir, os.path.relpath(script.parent, root))
    names = {os.path.basename(each) for s in starts for each in launched_by(text, root, s)[0]}
    build = "\n".join(decode(read_head(file)) for file in _build_files_in(root))
    return bool(names - _IN_ANY_BUILD) and all(
        re.search(_MAKES.format(re.escape(name)), build) for name in names
    )


def _inputs_in(folder: Path, names: list[str]) -> set[str]:
    """Return the names that a folder has, but for what a build made."""
    found = {n for n in names if os.path.exists(folder / n) and not _PRODUCT.fullmatch(n)}
    return {name for name in found if not is_compiled(folder / name)}


def _holds_anything(folder: Path) -> bool:
    return any(each.is_relative_to(folder) for each in (Path.home(), Path(tempfile.gettempdir())))


def _build_files_in(folder: Path) -> list[Path]:
    return [folder / name for name in _BUILD_FILES if os.path.isfile(folder / name)]


def _paths_in(mentions: Mentions, also: Use = Use.READ) -> set[str]:
    """A variable that begins a path, such as SLURM_SUBMIT_DIR, is where the job starts.

    What a script mentions as code is only guessed from a stem.
    """
    read = (each.text for each in mentions.names if each.use in (Use.READ, also))
    names = {os.path.normpath(text.removeprefix(f"{UNKNOWN}/")) for text in read}
    return {name for name in names - {os.curdir} if UNKNOWN not in name and name[0] != "/"}
